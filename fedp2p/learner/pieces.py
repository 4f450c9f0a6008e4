"""One vector for a text that is read in several pieces."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from fedp2p.learner.encoder.tokens import Tokens, batches_by_length

PASS_TOKENS = 2048  # one text can hold many times a batch's tokens


def pieces_of(rows: Sequence[Tokens], max_tokens: int) -> list[Tokens]:
    """A row of one piece is given itself, since a view of it would take as much memory again."""
    return [
        row[start : start + max_tokens] if len(row) > max_tokens else row
        for row in rows
        for start in range(0, len(row), max_tokens)
    ]


def pool_pieces(
    rows: Sequence[Tokens], max_tokens: int, pooling: str, pool: Callable[[Sequence[Tokens]], Tensor]
) -> Tensor:
    """`pool` gives a vector for each piece. A row's pieces all have `max_tokens`, except its last."""
    if all(len(row) <= max_tokens for row in rows):
        return pool(rows)
    pieces = pieces_of(rows, max_tokens)
    lengths = [len(piece) for piece in pieces]
    batches = list(batches_by_length(lengths, PASS_TOKENS))
    vectors = torch.cat([pool([pieces[place] for place in batch]) for batch in batches])
    vectors = vectors[torch.from_numpy(np.argsort(np.concatenate(batches)))]
    counts = [-(-len(row) // max_tokens) for row in rows]
    by_row = zip(torch.split(vectors, counts), torch.split(vectors.new_tensor(lengths), counts), strict=True)
    return torch.stack([combine(own, tokens, pooling) for own, tokens in by_row])


def combine(vectors: Tensor, tokens: Tensor, pooling: str) -> Tensor:
    """One text's vector, from its pieces' vectors and lengths."""
    if pooling == "max":
        return vectors.amax(0)
    if pooling == "minmax":
        lows, highs = vectors.chunk(2, dim=1)
        return torch.cat([lows.amin(0), highs.amax(0)])
    return (vectors * tokens[:, None]).sum(0) / tokens.sum()

"""A text of any length as overlapping pieces of tokens, and the pieces' outputs as one text's again."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice, pairwise

import numpy as np
from tokenizers import Regex, normalizers, pre_tokenizers

from fedp2p.learner.encoder.tokenizer import FolderTokenizer
from fedp2p.learner.encoder.tokens import TextReader, Tokens, batches_by_length
from fedp2p.model import Floats
from fedp2p.tasks.entities.tagged import Tagged
from fedp2p.tasks.entities.tags import Numbers

MARGIN_SHARE = 10  # a tenth of a piece at either end is only there as context
Run = Callable[[list[Tokens]], Floats]  # the tags' chances for some pieces, end to end: (tokens, tags)


@dataclass(frozen=True, eq=False)
class Cut:
    text: str
    pieces: list[Tokens]
    own: list[slice]  # of each piece; together these are the text's tokens
    firsts: Numbers  # those of the text's tokens that begin a word
    words: Numbers  # (words, 2), in characters


def part_at_punctuation(tokenizer: FolderTokenizer) -> None:
    """SentencePiece has tokens such as "2016.", inside which no entity could end. WordPiece can't read a
    word that touches a strange symbol, and joins those on both sides of a control character."""
    backend = tokenizer.backend
    if marks_words(tokenizer):
        spaced = normalizers.Replace(Regex(r"\p{Cc}"), " ")
        backend.normalizer = normalizers.Sequence([spaced, *filter(None, [backend.normalizer])])
        apart = pre_tokenizers.Split(Regex(r"\p{S}|\x{FE0F}"), "isolated")
        backend.pre_tokenizer = pre_tokenizers.Sequence([*filter(None, [backend.pre_tokenizer]), apart])
    elif "Metaspace" in str(backend.pre_tokenizer):
        apart = pre_tokenizers.Split(Regex(r"▁?[^\w▁]"), "isolated")
        backend.pre_tokenizer = pre_tokenizers.Sequence([backend.pre_tokenizer, apart])


def marks_words(tokenizer: FolderTokenizer) -> bool:
    """Whether a token shows that it goes on with a word, as WordPiece's do."""
    return bool(getattr(tokenizer.backend.model, "continuing_subword_prefix", None))


def aggregation_for(tokenizer: FolderTokenizer) -> str:
    """The strategy under which the stock pipeline has the same words."""
    return "first" if marks_words(tokenizer) else "simple"


def cut(reader: TextReader, text: str) -> Cut:
    encoding = reader.tokenizer.backend.encode(text, add_special_tokens=False)
    ids, offsets = encoding.ids, np.array(encoding.offsets, np.intp).reshape(-1, 2)
    begins = np.ones(len(ids), bool)
    if marks_words(reader.tokenizer):
        begins[1:] = np.diff(np.array(encoding.word_ids)) != 0
    firsts = np.flatnonzero(begins)
    ends = np.maximum.reduceat(offsets[:, 1], firsts) if ids else firsts
    pieces, own = [], []
    for start, stop, margin in _stretches(len(ids), reader.room):
        before = min(start, margin)
        pieces.append(
            np.array(reader.opening + ids[start - before : stop + margin] + reader.closing, np.int32)
        )
        own.append(slice(first := len(reader.opening) + before, first + stop - start))
    return Cut(text, pieces, own, firsts, np.column_stack([offsets[firsts, 0], ends]))


def _stretches(tokens: int, room: int) -> list[tuple[int, int, int]]:
    margin = room // MARGIN_SHARE
    count = 1 if tokens <= room else -(-tokens // (room - 2 * margin))
    edges = [place * tokens // count for place in range(count + 1)]
    return [(start, stop, margin) for start, stop in pairwise(edges)]


def tagged(
    cuts: Sequence[Cut], batch_tokens: int, run: Run, each: Callable[..., Iterable[Floats]] = map
) -> list[Tagged]:
    """A word has the chances of its first token. `each` may be the `map` of a pool of threads."""
    pieces = list(chain.from_iterable(one.pieces for one in cuts))
    batches = list(batches_by_length([len(piece) for piece in pieces], batch_tokens))
    outputs = each(run, ([pieces[place] for place in batch] for batch in batches))
    by_piece: dict[int, Floats] = {}
    for batch, output in zip(batches, outputs, strict=True):
        ends = np.cumsum([len(pieces[place]) for place in batch])
        by_piece |= zip(batch.tolist(), np.split(output, ends[:-1]), strict=True)
    in_order, texts = map(by_piece.pop, range(len(pieces))), []
    for one in cuts:
        parts = zip(islice(in_order, len(one.pieces)), one.own, strict=True)
        texts.append(
            Tagged(one.text, one.words, np.concatenate([part[own] for part, own in parts])[one.firsts])
        )
    return texts

"""Open an encoder on the fast path where that is sound, and else on the general one."""

from pathlib import Path

import torch

from fedp2p.learner.encoder.fast import FastEncoder
from fedp2p.learner.encoder.interface import Encoder
from fedp2p.learner.encoder.tokens import TextReader
from fedp2p.learner.stock.recorded import SENTENCES, record_of, vectors_agree
from fedp2p.learner.stock.verdict import fast_path_agrees, fast_path_covers


def open_encoder(
    folder: Path, digest: str, cache_folder: Path | None, device: torch.device, *, bfloat16: bool
) -> Encoder:
    if fast_path_covers(folder):
        fast, record = FastEncoder(folder, cache_folder, device, bfloat16), record_of(folder, digest)
        if (record and _reproduces(fast, record)) or fast_path_agrees(folder, digest, cache_folder):
            return fast
    from fedp2p.learner.stock.general import GeneralEncoder  # imports transformers, which takes seconds

    return GeneralEncoder(folder, cache_folder, device, bfloat16)


def _reproduces(fast: FastEncoder, record: list[list[float]]) -> bool:
    rows = list(map(TextReader(fast.tokenizer, fast.architecture.max_tokens).tokens, SENTENCES))
    theirs = torch.tensor(record)
    ours = fast.pool(fast.pretrained.tensors, rows, "mean")[:, : theirs.shape[1]].cpu()
    return vectors_agree(ours, theirs)

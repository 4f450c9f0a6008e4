"""Open an encoder on the fast path where that is sound, and else on the general one."""

from pathlib import Path

import torch

from fedp2p.learner.encoder.fast import FastEncoder
from fedp2p.learner.encoder.interface import Encoder
from fedp2p.learner.stock.verdict import fast_path_agrees, fast_path_covers


def open_encoder(
    folder: Path, digest: str, cache_folder: Path | None, device: torch.device, *, bfloat16: bool
) -> Encoder:
    if fast_path_covers(folder) and fast_path_agrees(folder, digest, cache_folder):
        return FastEncoder(folder, cache_folder, device, bfloat16)
    from fedp2p.learner.stock.general import GeneralEncoder  # imports transformers, which takes seconds

    return GeneralEncoder(folder, cache_folder, device, bfloat16)

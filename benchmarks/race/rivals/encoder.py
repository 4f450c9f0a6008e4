"""How every other system runs the encoder."""

from pathlib import Path

import torch

BFLOAT16 = bool({"avx512_bf16", "amx_bf16"} & set(Path("/proc/cpuinfo").read_text().split()))  # as fedp2p
ATTENTION = "eager" if BFLOAT16 else "sdpa"  # the quicker of the two
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}  # it is slow on a CPU


def precision() -> torch.autocast:
    return torch.autocast("cpu", torch.bfloat16, enabled=BFLOAT16)

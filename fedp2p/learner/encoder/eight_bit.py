"""Matrix products on 8-bit integers, for frozen layers. Each token and each output has its own scale."""

import torch
from torch import Tensor

from fedp2p.learner.encoder.weights import Weights

LARGEST = 127
LEAST_WIDTH = 256  # below it, rounding the inputs takes about as long as the product saves
MOST_ERROR = 0.25  # of the spread between texts' vectors


def quantized(weights: Weights, parts: list[str]) -> Weights:
    """For each dense part X, "X.integers" and "X.scales"."""
    added = {}
    for part in parts:
        added[f"{part}.integers"], added[f"{part}.scales"] = _rounded(weights[f"{part}.weight"])
    return added


def linear(inputs: Tensor, weights: Weights, part: str) -> Tensor:
    integers, scales = _rounded(inputs)
    sums = torch._int_mm(integers, weights[f"{part}.integers"].T)
    return torch.addcmul(weights[f"{part}.bias"], sums * scales, weights[f"{part}.scales"].T)


def close_enough(rounded: Tensor, exact: Tensor) -> bool:
    """Some encoders have a few huge states, beside which the others round to nothing."""
    return bool((rounded - exact).norm() <= MOST_ERROR * (exact - exact.mean(dim=0)).norm())


def _rounded(rows: Tensor) -> tuple[Tensor, Tensor]:
    scales = rows.abs().amax(dim=1, keepdim=True).clamp(min=1e-12) / LARGEST
    return (rows / scales).round_().to(torch.int8), scales

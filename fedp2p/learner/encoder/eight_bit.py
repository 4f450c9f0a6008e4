"""Matrix products on 8-bit integers, for frozen matrices. Each token and each output has its own scale.

Gradients pass back through a matrix in the same way. Adapters stay in float32. Rounding and scaling take as
long as the products, so they work in place where they can.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fedp2p.learner.encoder.weights import ADAPTER_SCALE, Weights

LARGEST = 127
LEAST_WIDTH = 256  # below it, rounding the inputs takes about as long as the product saves
MOST_ERROR = 0.25  # of the spread between texts' vectors
ROUNDER = 1.5 * 2**23  # added to a small float32, it leaves the nearest integer in the lowest bits

Rounded = tuple[Tensor, Tensor]  # integers, and a scale for each of their rows


def quantized(weights: Weights, parts: list[str], *, backward: bool = False) -> Weights:
    """For each dense part X, "X.integers" and "X.scales". Gradients need those of its transpose, "X.T"."""
    added = {}
    for part in parts:
        matrix = weights[f"{part}.weight"]
        added[f"{part}.integers"], added[f"{part}.scales"] = _rounded(matrix)
        if backward:
            added[f"{part}.T.integers"], added[f"{part}.T.scales"] = _rounded(matrix.T.contiguous())
    return added


def linear(inputs: Tensor, weights: Weights, parts: Sequence[str]) -> Sequence[Tensor]:
    """Each part's outputs, with its adapter if it has one."""
    adapters = [weights.get(f"{part}.{side}") for part in parts for side in "AB"]
    outputs: Sequence[Tensor] = _Linear.apply(inputs, weights, parts, *adapters)  # type: ignore[no-untyped-call]
    return outputs


def close_enough(rounded: Tensor, exact: Tensor) -> bool:
    """Some encoders have a few huge states, beside which the others round to nothing."""
    return bool((rounded - exact).norm() <= MOST_ERROR * (exact - exact.mean(dim=0)).norm())


class _Linear(torch.autograd.Function):
    """An adapter's thin products are several times quicker with their rank as the first dimension."""

    @staticmethod
    def forward(
        context: Any, inputs: Tensor, weights: Weights, parts: Sequence[str], *adapters: Tensor | None
    ) -> tuple[Tensor, ...]:
        rounded, outputs, narrows = _rounded(inputs), [], []
        for part, a, b in zip(parts, adapters[::2], adapters[1::2], strict=True):
            outputs.append(_product(rounded, weights, part, weights[f"{part}.bias"]))
            if a is not None and b is not None:
                narrows.append(ADAPTER_SCALE * (a @ inputs.T))  # (rank, tokens)
                outputs[-1].addmm_(narrows[-1].T, b.T)
        context.weights, context.parts = weights, parts
        context.save_for_backward(inputs, *narrows)
        return tuple(outputs)

    @staticmethod
    def backward(context: Any, *of_outputs: Tensor) -> tuple[Tensor | None, ...]:
        """Every part that a gradient reaches has an adapter."""
        (inputs, *narrows), weights = context.saved_tensors, context.weights
        of_inputs, of_adapters = None, []
        for part, narrow, gradient in zip(context.parts, narrows, of_outputs, strict=True):
            a, b = weights[f"{part}.A"], weights[f"{part}.B"]
            of_narrow = ADAPTER_SCALE * (b.T.contiguous() @ gradient.T)  # (rank, tokens)
            of_adapters += [of_narrow @ inputs if a.requires_grad else None, (narrow @ gradient).T]
            if context.needs_input_grad[0]:
                of_inputs = _product(_rounded(gradient), weights, f"{part}.T", of_inputs)
                of_inputs.addmm_(of_narrow.T, a)
        return of_inputs, None, None, *of_adapters


def _product(inputs: Rounded, weights: Weights, part: str, added: Tensor | None) -> Tensor:
    (integers, scales), matrix = inputs, weights[f"{part}.integers"]
    outputs = scales.new_empty(len(integers), len(matrix))
    outputs.copy_(torch._int_mm(integers, matrix.T, out=outputs.view(torch.int32)))
    outputs.mul_(weights[f"{part}.scales"].T)
    return outputs.mul_(scales) if added is None else torch.addcmul(added, outputs, scales, out=outputs)


def _rounded(rows: Tensor) -> Rounded:
    largest = torch.maximum(rows.amax(dim=1, keepdim=True), -rows.amin(dim=1, keepdim=True))
    scales = largest.clamp_(min=1e-20) / LARGEST
    rounders = rows.new_full(rows.shape[1:], ROUNDER)  # with a single one, addcmul is not vectorised
    return torch.addcmul(rounders, rows, scales.reciprocal()).view(torch.int32).to(torch.int8), scales

"""An ONNX graph with its encoder's matrices and word table in 8 bits.

ONNX Runtime's own quantizer gives a whole batch one scale, so a text's scores would depend on the texts
that it happens to be batched with. Here each token has its own scale, as each output has.

A few dimensions of a LayerNorm's output are far larger than the rest, which would round coarsely beside them.
So part of their size is moved into the matrix, as in SmoothQuant (Xiao et al., 2023). Their sizes are
measured on fixed sentences, and so tell nothing of anybody's rows.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from fedp2p.export.onnx.runner import INPUTS, open_session
from fedp2p.model import Floats

NORM = "LayerNormalization"
LARGEST = 127
SMOOTHING = 0.6  # the power of a dimension's size that moves into the matrix
LEAST_TABLE_ROWS = 1024  # tables of positions are too small to matter
CONSTANTS: dict[str, NDArray[np.generic]] = {
    "eight_bits.last_axis": np.array([-1], np.int64),
    "eight_bits.tiny": np.array(1e-12, np.float32),
    "eight_bits.step": np.array(1 / LARGEST, np.float32),
    "eight_bits.zero": np.array(128, np.uint8),  # processors multiply unsigned inputs by signed weights
}


def round_to_eight_bits(model: ModelProto, scope: str, trial: Mapping[str, NDArray[np.int64]]) -> None:
    """Changes the nodes whose names begin with `scope`. `trial` is an input of the graph."""
    graph = model.graph
    rewriting = _Rewriting(graph, _smoothing(model, scope, trial))
    for node in graph.node:
        if not (node.name.startswith(scope) and rewriting.replaced(node)):
            rewriting.nodes.append(node)
    read = {name for node in rewriting.nodes for name in node.input}
    tensors = [tensor for name, tensor in rewriting.tensors.items() if name in read]
    graph.CopyFrom(helper.make_graph(rewriting.nodes, graph.name, graph.input, graph.output, tensors))


def _smoothing(model: ModelProto, scope: str, trial: Mapping[str, NDArray[np.int64]]) -> dict[str, Floats]:
    """For each LayerNorm's output, what its dimensions are divided by."""
    graph = model.graph
    norms = [one.output[0] for one in graph.node if one.op_type == NORM and one.name.startswith(scope)]
    if not norms:
        return {}
    graph.output.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in norms)
    session = open_session(model.SerializeToString())
    del graph.output[-len(norms) :]
    factors = {}
    for name, states in zip(norms, session.run(norms, trial), strict=True):
        sizes = np.abs(states).reshape(-1, states.shape[-1]).max(axis=0) + np.float32(1e-12)
        factors[name] = np.maximum(sizes / np.median(sizes), 1) ** SMOOTHING
    return factors


class _Rewriting:
    def __init__(self, graph: GraphProto, smoothing: dict[str, Floats]) -> None:
        self._smoothing = smoothing
        self.nodes: list[NodeProto] = []
        self.tensors = {tensor.name: tensor for tensor in graph.initializer}
        self._rounded_inputs: dict[str, tuple[str, str]] = {}  # query, key and value share theirs
        for name, value in CONSTANTS.items():
            self._store(name, value)
        # ONNX Runtime scales a product as it writes it, but only by a product of scales that is no constant.
        self._one = self._add("ReduceMax", self._add("Cast", INPUTS[1], to=TensorProto.FLOAT), keepdims=0)

    def replaced(self, node: NodeProto) -> bool:
        options = {one.name: helper.get_attribute_value(one) for one in node.attribute}
        if node.op_type == "Gather" and not options.get("axis"):
            table = self._matrix(node.input[0])
            if table is not None and len(table) >= LEAST_TABLE_ROWS:
                self._look_up(node, table)
                return True
        plain = not options.get("transA") and options.get("alpha", 1) == options.get("beta", 1) == 1
        if node.op_type in ("Gemm", "MatMul") and plain:
            matrix = self._matrix(node.input[1])
            if matrix is not None:
                self._multiply(node, matrix.T if options.get("transB") else matrix)
                return True
        return False

    def _look_up(self, node: NodeProto, table: Floats) -> None:
        name, ids = node.input
        integers, scales = _rounded(table, np.abs(table).max(axis=1, keepdims=True))
        rows = self._add("Gather", self._store(f"{name}.integers", integers), ids)
        scale = self._add("Gather", self._store(f"{name}.scales", scales), ids)
        self._add("Mul", self._add("Cast", rows, to=TensorProto.FLOAT), scale)
        self.nodes[-1].output[0] = node.output[0]

    def _multiply(self, node: NodeProto, matrix: Floats) -> None:
        inputs, _, *bias = node.input
        if inputs in self._smoothing:
            matrix = matrix * self._smoothing[inputs][:, None]
        integers, scales = _rounded(matrix, _bounds(matrix))
        if inputs not in self._rounded_inputs:
            self._rounded_inputs[inputs] = self._round(inputs)
        rounded, largest = self._rounded_inputs[inputs]
        weights = self._store(f"{node.name}.integers", integers)
        sums = self._add("MatMulInteger", rounded, weights, "eight_bits.zero")
        by_output = self._add("Mul", self._one, self._store(f"{node.name}.scales", scales / LARGEST))
        outputs = self._add("Mul", self._add("Cast", sums, to=TensorProto.FLOAT), by_output)
        outputs = self._add("Mul", outputs, largest)
        if bias:
            self._add("Add", outputs, *bias)
        self.nodes[-1].output[0] = node.output[0]

    def _round(self, inputs: str) -> tuple[str, str]:
        """The tokens as integers, and each one's largest value."""
        if inputs in self._smoothing:
            inputs = self._add("Mul", inputs, self._store(f"{inputs}.smoothing", 1 / self._smoothing[inputs]))
        largest = self._add("ReduceMax", self._add("Abs", inputs), "eight_bits.last_axis")
        largest = self._add("Add", largest, "eight_bits.tiny")
        shares = self._add("Div", inputs, largest)
        return self._add("QuantizeLinear", shares, "eight_bits.step", "eight_bits.zero"), largest

    def _matrix(self, name: str) -> Floats | None:
        tensor = self.tensors.get(name)
        fits = tensor is not None and len(tensor.dims) == 2 and tensor.data_type == TensorProto.FLOAT
        return numpy_helper.to_array(self.tensors[name]) if fits else None

    def _store(self, name: str, value: NDArray[np.generic]) -> str:
        self.tensors[name] = numpy_helper.from_array(value, name)
        return name

    def _add(self, operator: str, *inputs: str, **options: int) -> str:
        output = f"eight_bits.{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], output, **options))  # type: ignore[arg-type]
        return output


def _bounds(matrix: Floats) -> Floats:
    """For each column, the largest weight or sum of two neighbours.

    x86 processors without VNNI add two neighbours' products in 16 bits. Bounded so, those never overflow.
    """
    pairs = np.add.reduceat(matrix, np.arange(0, len(matrix), 2))
    return np.asarray(np.maximum(np.abs(matrix).max(axis=0), np.abs(pairs).max(axis=0)))


def _rounded(matrix: Floats, bounds: Floats) -> tuple[NDArray[np.int8], Floats]:
    scales = (np.maximum(bounds, 1e-12) / LARGEST).astype(np.float32)
    return np.rint(matrix / scales).astype(np.int8), scales

"""The frozen pass on torch, ONNX Runtime and OpenVINO: its time on one core, and its error.

    python -m benchmarks.runtimes DATA_DIR

OpenVINO takes part if it can be imported. Install it with `pip install --no-deps openvino`, which leaves out
its telemetry. The runtimes take each batch in turn, so that a neighbour's load falls on all alike. Graphs
take it in smaller parts, as in an export, which is quicker for them. The error is a share of the spread
between the texts' vectors.
"""

import os
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from random import Random
from types import SimpleNamespace

import numpy as np
import onnx
import torch

from benchmarks.records import OUT, case_parser
from fedp2p.config.plan import draft
from fedp2p.data.reading import Reading, read_dataset
from fedp2p.export.onnx import graph
from fedp2p.export.onnx.eight_bits import round_to_eight_bits
from fedp2p.export.onnx.runner import BATCH_TOKENS as GRAPH_TOKENS
from fedp2p.export.onnx.runner import open_session, padded
from fedp2p.learner.batching import BATCH_TOKENS
from fedp2p.learner.device import tune_process
from fedp2p.learner.encoder import pretrained
from fedp2p.learner.encoder.standardizer import SENTENCES
from fedp2p.learner.encoder.tokens import Tokens, batches_by_length, in_batches
from fedp2p.model import Floats
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.network import ClassifierNetwork

BATCHES = 12
GRAPHS = ("float32", "8 bits, a scale a token", "8 bits, a scale a batch", "8 bits, fixed scales")
Pass = Callable[[list[Tokens]], Floats]


def graphs(network: ClassifierNetwork) -> dict[str, Path]:
    """Of the encoder alone. They are kept for later runs."""
    files = [OUT / f"frozen-pass-{number}.onnx" for number in range(len(GRAPHS))]
    if not files[-1].exists():
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        from onnxruntime import quantization

        OUT.mkdir(exist_ok=True)
        trial = padded([network.reader.tokens(text) for text in SENTENCES])
        model = graph.trace(network, Classifier.blank(network.body.shape, ("a", "b")))
        nodes = [node for node in model.graph.node if node.name.startswith(graph.ENCODER_SCOPE)]
        model.graph.output[0].name = nodes[-1].output[0]
        model.graph.output[0].type.tensor_type.ClearField("shape")
        model.graph.output[0].type.tensor_type.shape.dim.add()
        model.graph.output[0].type.tensor_type.shape.dim.add()
        onnx.save(model, files[0])
        round_to_eight_bits(model, graph.ENCODER_SCOPE, trial)
        onnx.save(model, files[1])
        options = {"per_channel": True, "op_types_to_quantize": ["MatMul", "Gemm"]}
        quantization.quantize_dynamic(files[0], files[2], **options)
        feed = iter([trial])
        quantization.quantize_static(
            files[0],
            files[3],
            SimpleNamespace(get_next=lambda: next(feed, None)),
            activation_type=quantization.QuantType.QUInt8,
            nodes_to_quantize=[node.name for node in nodes if node.op_type == "Gemm"],
            extra_options={"OpTypesToExcludeOutputQuantization": ["Gemm"]},
            **options,
        )
    return dict(zip(GRAPHS, files, strict=True))


def on_torch(network: ClassifierNetwork, narrow: bool) -> Pass:
    weights = network.pretrained.tensors
    if narrow:
        with network.quickest_frozen_work():
            weights = network.encoder.pretrained.mixed

    def run(rows: list[Tokens]) -> Floats:
        with torch.no_grad(), network.frozen.precision() if narrow else torch.no_grad():
            return network.encoder.pool(weights, rows, "mean").float().numpy()

    return run


def on_onnx_runtime(file: Path) -> Pass:
    session = open_session(str(file))
    return partial(in_batches, max_tokens=GRAPH_TOKENS, run=lambda rows: session.run(None, padded(rows))[0])


def on_openvino(file: Path) -> Pass:
    """In bfloat16 for float32, where the processor has it."""
    import openvino

    compiled = openvino.Core().compile_model(file, "CPU", {"INFERENCE_NUM_THREADS": 1})
    return partial(in_batches, max_tokens=GRAPH_TOKENS, run=lambda rows: compiled(padded(rows))[0])


def main() -> None:
    arguments = case_parser(__doc__, []).parse_args()
    tune_process()
    torch.set_num_threads(1)
    plan = draft({"pooling": "mean", "tune": "head"})
    network = ClassifierNetwork(plan, pretrained.locate(plan.model), None, torch.device("cpu"))
    texts = Random(0).sample(read_dataset([arguments.data / "banking-train.csv"], Reading()).texts, 2000)
    rows = [network.reader.tokens(text) for text in texts]
    every = list(batches_by_length([len(row) for row in rows], BATCH_TOKENS["cpu"]))
    middles = [every[len(every) * (2 * part + 1) // (2 * BATCHES)] for part in range(BATCHES)]
    batches = [[rows[at] for at in positions] for positions in middles]

    files = graphs(network)
    openers = {f"torch, {name}": (on_torch, network, name == "narrow") for name in ("float32", "narrow")}
    openers |= {f"ONNX Runtime, {name}": (on_onnx_runtime, files[name]) for name in GRAPHS[1:]}
    if find_spec("openvino"):
        openers |= {f"OpenVINO, {name}": (on_openvino, files[name]) for name in (GRAPHS[0], GRAPHS[-1])}
    passes, opening_s = {}, {}
    for name, (opener, *given) in openers.items():
        began = time.process_time()
        passes[name] = opener(*given)
        passes[name](batches[0][:8])
        opening_s[name] = time.process_time() - began

    seconds, vectors = dict.fromkeys(passes, 0.0), {name: [] for name in passes}
    for batch in batches:
        for name, run in passes.items():
            began = time.process_time()
            vectors[name].append(run(batch))
            seconds[name] += time.process_time() - began
    tokens, exact = sum(len(row) for batch in batches for row in batch), np.vstack(vectors["torch, float32"])
    for name in passes:
        error = np.linalg.norm(np.vstack(vectors[name]) - exact) / np.linalg.norm(exact - exact.mean(axis=0))
        print(
            f"{name}: {seconds[name] / tokens * 1e6:.0f} µs a token, after {opening_s[name]:.1f} s to open; "
            f"an error of {error:.1%}"
        )


if __name__ == "__main__":
    main()

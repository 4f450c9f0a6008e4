"""Runs an exported graph on ONNX Runtime. Imports no torch."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedp2p.export.manifest import Manifest
from fedp2p.learner.encoder.tokens import TextReader, Tokens, in_batches
from fedp2p.machine.resources import cores
from fedp2p.model import Floats
from fedp2p.tasks.entities.pieces import cut, tagged
from fedp2p.tasks.entities.tagged import Tagged

INPUTS, OUTPUT = ("input_ids", "attention_mask"), "scores"
BATCH_TOKENS = 192  # a larger batch has more padding, and no longer fits the processor's cache


class OnnxRunner:
    """Each core takes a batch of its own. Threads that share one batch wait for each other at every step."""

    def __init__(
        self, graph: str | bytes, reader: TextReader, manifest: Manifest, threads: int | None = None
    ) -> None:
        """`graph` is a file's path, or its content."""
        self._reader, self._manifest, self._threads = reader, manifest, threads or cores()
        self._session = open_session(graph)

    def probabilities(self, texts: Sequence[str]) -> Floats:
        rows = [self._reader.tokens(text) for text in texts]
        lengths = [len(row) for row in rows]
        share = sum(lengths) // self._threads + max(lengths) // 2  # with room, so that few rows are left over
        batch_tokens = min(share, BATCH_TOKENS) if self._manifest.pieces == 1 else 0  # that is, one text
        with ThreadPoolExecutor(self._threads) as pool:  # a lasting pool would hang in a forked web worker
            return in_batches(rows, batch_tokens, self._run, pool.map if len(rows) > 1 else map)

    def tagged(self, texts: Sequence[str]) -> list[Tagged]:
        def run(pieces: list[Tokens]) -> Floats:
            inputs = padded(pieces)
            return np.asarray(self._session.run([OUTPUT], inputs)[0][inputs[INPUTS[1]] > 0])

        with ThreadPoolExecutor(self._threads) as pool:
            return tagged([cut(self._reader, text) for text in texts], BATCH_TOKENS, run, pool.map)

    def _run(self, rows: list[Tokens]) -> Floats:
        if self._manifest.pieces > 1:  # then the graph takes the pieces of one text
            limit = self._manifest.max_tokens
            rows = np.split(rows[0], range(limit, len(rows[0]), limit))
        return np.asarray(self._session.run([OUTPUT], padded(rows))[0])


def open_session(graph: str | bytes) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before the import, or its official builds call their maker
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # its errors are raised as well as logged
    options.enable_mem_pattern = False  # it would keep a plan for every shape of batch
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def padded(rows: Sequence[Tokens]) -> dict[str, NDArray[np.int64]]:
    """The graph's inputs."""
    lengths = np.array([len(row) for row in rows])
    real = np.arange(lengths.max()) < lengths[:, None]
    ids = np.zeros(real.shape, np.int64)
    ids[real] = np.concatenate(rows)
    return dict(zip(INPUTS, (ids, real.astype(np.int64)), strict=True))

"""Runs an exported graph on ONNX Runtime. Imports no torch."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedp2p.algorithms.model import Floats
from fedp2p.learner.encoder.tokens import TextReader, Tokens, batches_by_length
from fedp2p.learner.export.manifest import Manifest
from fedp2p.machine.resources import cores

INPUTS, OUTPUT = ("input_ids", "attention_mask"), "scores"
BATCH_TOKENS = 512  # a larger batch no longer fits the processor's cache


class OnnxRunner:
    def __init__(
        self, graph: str | bytes, reader: TextReader, manifest: Manifest, threads: int | None = None
    ) -> None:
        """`graph` is a file's path, or its content."""
        self._reader, self._manifest = reader, manifest
        self._session = open_session(graph, threads)

    def probabilities(self, texts: Sequence[str]) -> Floats:
        rows, limit = [self._reader.tokens(text) for text in texts], self._manifest.max_tokens
        if self._manifest.pieces > 1:
            return np.concatenate([self._run(np.split(row, range(limit, len(row), limit))) for row in rows])
        probabilities = np.empty((len(rows), len(self._manifest.labels)), np.float32)
        for positions in batches_by_length([len(row) for row in rows], BATCH_TOKENS):
            probabilities[positions] = self._run([rows[position] for position in positions])
        return probabilities

    def _run(self, rows: Sequence[Tokens]) -> Floats:
        return np.asarray(self._session.run([OUTPUT], padded(rows))[0])


def open_session(graph: str | bytes, threads: int | None = None) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before the import, or its official builds call their maker
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or cores()
    options.log_severity_level = 4  # its errors are raised as well as logged
    options.enable_mem_pattern = False  # it would keep a plan for every shape of batch
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or idle threads hold a core
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def padded(rows: Sequence[Tokens]) -> dict[str, NDArray[np.int64]]:
    """The graph's inputs."""
    lengths = np.array([len(row) for row in rows])
    real = np.arange(lengths.max()) < lengths[:, None]
    ids = np.zeros(real.shape, np.int64)
    ids[real] = np.concatenate(rows)
    return dict(zip(INPUTS, (ids, real.astype(np.int64)), strict=True))

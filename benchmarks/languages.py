"""Which encoder should read texts that aren't English? Macro-F1 of a solved head, by cross-validation.

    python -m benchmarks.languages TRAINING_FILE... [--models A,B] [--max-length N] [--pieces N]

Give training files only. Each fifth of one is scored by ridge regression on the frozen vectors of the rest.
"""

import argparse
import time
from collections import Counter
from pathlib import Path

import numpy as np
import torch

from fedp2p.cli.flags.parser import add_options
from fedp2p.config.plan import DEFAULT_MODEL
from fedp2p.daemon.planning.completion import new_plan
from fedp2p.data.reading import Reading, read_dataset
from fedp2p.learner.backbone import Backbone
from fedp2p.learner.encoder import pretrained
from fedp2p.learner.encoder.tokens import batches_by_length
from fedp2p.learner.pieces import PASS_TOKENS
from fedp2p.options.plan import PLAN
from fedp2p.options.table import only

MODELS = (
    DEFAULT_MODEL,
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "ibm-granite/granite-embedding-107m-multilingual",
    "ibm-granite/granite-embedding-97m-multilingual-r2",
)
SETTINGS = ("max_length", "pieces", "pooling")
FOLDS = 5
PENALTIES = (0.1, 0.3, 1, 3)  # for each row, on standardized vectors


def frozen_vectors(backbone: Backbone, texts: list[str]) -> np.ndarray:
    tokens = list(map(backbone.reader.tokens, texts))
    batches = list(batches_by_length(list(map(len, tokens)), PASS_TOKENS))
    with torch.no_grad():
        vectors = torch.cat([backbone.pretrained_vectors([tokens[row] for row in one]) for one in batches])
    return vectors.double().numpy()[np.argsort(np.concatenate(batches))]


def cross_validated(vectors: np.ndarray, truth: np.ndarray, penalty: float) -> np.ndarray:
    vectors = (vectors - vectors.mean(0)) / vectors.std(0)
    folds = np.random.default_rng(0).permutation(len(truth)) % FOLDS
    targets, answers = np.eye(truth.max() + 1)[truth], np.empty_like(truth)
    for fold in range(FOLDS):
        known, wanted = vectors[folds != fold], targets[folds != fold]
        gram = known.T @ known + penalty * len(known) * np.eye(known.shape[1])
        head = np.linalg.solve(gram, known.T @ (wanted - wanted.mean(0)))
        answers[folds == fold] = (vectors[folds == fold] @ head).argmax(1)
    return answers


def scores(truth: np.ndarray, answers: np.ndarray) -> tuple[float, float]:
    """Macro-F1 and accuracy."""
    hits = np.bincount(truth[truth == answers], minlength=truth.max() + 1)
    both = np.bincount(truth) + np.bincount(answers, minlength=truth.max() + 1)
    return 100 * np.mean(2 * hits / both), 100 * np.mean(truth == answers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--models", default=",".join(MODELS))
    add_options(parser, only(PLAN, SETTINGS))
    arguments = parser.parse_args()
    flags = {"tune": "head", **only(vars(arguments), SETTINGS)}
    torch.set_num_threads(1)
    for model in arguments.models.split(","):
        folder = pretrained.locate(model)
        backbone = Backbone(new_plan({"model": model, **flags}, folder), folder, None, torch.device("cpu"))
        for file in arguments.files:
            rows, began = read_dataset([file], Reading()), time.process_time()
            vectors = frozen_vectors(backbone, rows.texts)
            seconds, truth = time.process_time() - began, np.unique(rows.labels, return_inverse=True)[1]
            f1, accuracy = max(scores(truth, cross_validated(vectors, truth, one)) for one in PENALTIES)
            majority = 100 * max(Counter(rows.labels).values()) / len(truth)
            print(
                f"{model} on {file.stem}: macro-F1 {f1:.1f}, accuracy {accuracy:.1f} "
                f"(majority {majority:.1f}), {seconds:.0f} CPU seconds",
                flush=True,
            )


if __name__ == "__main__":
    main()

"""Whether scores can be trusted, on Banking77 with five skewed peers.

    python -m benchmarks.decisions DATA_DIR [CASE...]

DATA_DIR holds banking-train.csv, banking-test.csv and emotion-test.csv. The cases are:
  scores          calibration, routing by thresholds from validation rows, and tweets as strange texts
  private-scores  the same under --epsilon 3
  new-intents     the rows of 15 intents that were left out of training
  changed-labels  how many of one member's changed labels `fedp2p review` puts first
"""

import csv
import io
import json
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

import fedp2p
from benchmarks.federations import trained
from benchmarks.records import case_parser, measured
from fedp2p.data.dataset import Dataset
from fedp2p.data.partition import Split, partition
from fedp2p.data.reading import Reading, read_dataset
from fedp2p.tasks.classifier.scores.routing import calibration_error

SKEWED = Split(peers=5, kind="dirichlet", alpha=0.1)
LEFT_OUT = 15
CHANGED_SHARE, REVIEWED_SHARE = 0.05, 0.1
NONSENSE = ["asdf qwer zxcv", "lorem ipsum dolor sit amet", "8472 1093 55", "????", "xjq vkz wpf"]


def rows_of(data: Path, name: str) -> Dataset:
    return read_dataset([data / f"{name}.csv"], Reading())


def answered(folder: Path, *text_lists: list[str]) -> list[tuple[np.ndarray, np.ndarray]]:
    """The labels and scores of each list's texts."""
    model = fedp2p.load(folder / "peer1")
    answers = [model.predict(texts) for texts in text_lists]
    return [
        (np.array([one.label for one in part]), np.array([one.score for one in part])) for part in answers
    ]


def auroc(higher: np.ndarray, lower: np.ndarray) -> float:
    return float(np.mean((np.sign(higher[:, None] - lower) + 1) / 2))


def scores(data: Path, name: str, **plan: Any) -> dict[str, Any]:
    test, tweets = rows_of(data, "banking-test"), rows_of(data, "emotion-test")
    folder, status = trained(name, partition(rows_of(data, "banking-train"), SKEWED, 0), **plan)
    (labels, own), (_, strange), (_, nonsense) = answered(folder, test.texts, tweets.texts, NONSENSE)
    right = labels == test.labels
    assert status.metrics is not None
    return {
        "accuracy": right.mean(),
        "calibration_error": calibration_error(own, right),
        "routes": [
            {
                "target": route.target,
                "score": route.score,
                "validation_share": route.share,
                "test_share": (own >= route.score).mean(),
                "test_accuracy": right[own >= route.score].mean(),
            }
            for route in status.metrics.routing
        ],
        "tweets_auroc": auroc(own, strange),
        "tweets_median_score": np.median(strange),
        "nonsense_highest_score": nonsense.max(),
    }


def new_intents(data: Path, name: str) -> dict[str, Any]:
    train, test = rows_of(data, "banking-train"), rows_of(data, "banking-test")
    unseen = Random(0).sample(sorted(set(train.labels)), LEFT_OUT)
    kept = train.select([row for row, label in enumerate(train.labels) if label not in unseen])
    folder, _ = trained(name, partition(kept, SKEWED, 0))
    ((_, own),), is_new = answered(folder, test.texts), np.isin(test.labels, unseen)
    return {"auroc": auroc(own[~is_new], own[is_new])}


def changed_labels(data: Path, name: str) -> dict[str, Any]:
    """Each changed row gets another of its member's own labels."""
    first, *others = partition(rows_of(data, "banking-train"), SKEWED, 0)
    random, labels, choices = Random(0), list(first.labels), set(first.labels)
    changed = random.sample(range(len(labels)), round(CHANGED_SHARE * len(labels)))
    for row in changed:
        labels[row] = random.choice(sorted(choices - {labels[row]}))
    folder, _ = trained(name, [replace(first, labels=labels), *others])
    reviewed = int(REVIEWED_SHARE * len(labels))
    words = ["review", "--data", folder / "shard1.csv", "--state-dir", folder / "peer1", "--top", reviewed]
    listing = subprocess.check_output([sys.executable, "-m", "fedp2p", *map(str, words)], text=True)
    listed = {row["text"].strip() for row in list(csv.DictReader(io.StringIO(listing)))[:reviewed]}
    found = sum(first.texts[row].strip() in listed for row in changed)
    return {"rows": len(labels), "changed": len(changed), "found": found, "share": found / len(changed)}


CASES = {
    "scores": scores,
    "private-scores": partial(scores, epsilon=3.0),
    "new-intents": new_intents,
    "changed-labels": changed_labels,
}


def main() -> None:
    arguments = case_parser(__doc__, CASES).parse_args()
    for name in arguments.cases:
        result = measured("decisions", name, partial(CASES[name], arguments.data, name))
        print(name, json.dumps(result, indent=1), flush=True)


if __name__ == "__main__":
    main()

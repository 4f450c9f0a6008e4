"""Rounds of labelling the rows that `fedp2p suggest` lists, beside other ways to choose them.

    python -m benchmarks.suggest.gain DATA_DIR [CASE...]

DATA_DIR holds the training files that the cases name, and banking-test.csv. The case `test` scores on that
file. The others hold back a quarter of a training file, and the rule was chosen on such rows.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.records import case_parser, measured
from benchmarks.suggest.member import rows_of, scored, trained_on
from fedp2p.data.dataset import Dataset
from fedp2p.serving.predictor import Predictor
from fedp2p.serving.suggestions import suggestions
from fedp2p.tasks.classifier.scores.metrics import Metrics

SEEDS = range(3)


@dataclass(frozen=True)
class Case:
    file: str
    rounds: int = 10
    listed: int = 40
    first_rows: int = 5  # of each label
    test: str = ""
    junk: int = 0  # tweets among the texts, which get no label


CASES = {
    "banking": Case("banking-train.csv", listed=100),
    "banking-junk": Case("banking-train.csv", rounds=3, listed=100, first_rows=30, junk=500),
    "depression": Case("depression-train.csv"),
    "emotion": Case("emotion-train.csv"),
    "nlu": Case("tags-train.jsonl", first_rows=2),
    "test": Case("banking-train.csv", listed=100, test="banking-test.csv"),
}

# Each takes the model, the texts on offer, the labelled ones and a count. It gives places among the first.
Rule = Callable[[Predictor, list[str], list[str], int], list[int]]


def least_sure(model: Predictor, texts: list[str], labelled: list[str], count: int) -> list[int]:
    """What sorting the output of `fedp2p predict` gives."""
    return np.argsort([answer.score for answer in model.predict(texts)], kind="stable")[:count].tolist()


def suggested(model: Predictor, texts: list[str], labelled: list[str], count: int) -> list[int]:
    return [place for place, _ in suggestions(model, range(len(texts)), texts.__getitem__, labelled, count)]


RULES: dict[str, Rule | None] = {"random": None, "lowest scores": least_sure, "suggest": suggested}


def pool_and_scored_rows(data: Path, case: Case, random: np.random.Generator) -> tuple[Dataset, Dataset]:
    rows = rows_of(data / case.file)
    order = random.permutation(len(rows.texts)).tolist()
    if case.test:
        return rows.select(order), rows_of(data / case.test)
    return rows.select(order[len(order) // 4 :]), rows.select(order[: len(order) // 4])


def labelling(data: Path, case: Case, rule: Rule | None, seed: int) -> dict[str, float]:
    """Accuracy or micro-F1, and macro-F1, before the first round and after the last."""
    random = np.random.default_rng(seed)
    pool, test = pool_and_scored_rows(data, case, random)
    texts = pool.texts + (rows_of(data / "emotion-train.csv").texts[: case.junk] if case.junk else [])
    asked, counts = [], Counter[str]()
    for row, tags in enumerate(pool.tags()):
        if any(counts[tag] < case.first_rows for tag in tags):
            asked.append(row)
            counts.update(tags)

    def trained() -> Predictor:
        return trained_on(pool.select([row for row in asked if row < len(pool.texts)]), seed)

    first = scored(trained(), test)
    for _ in range(case.rounds):
        left = np.setdiff1d(np.arange(len(texts)), asked)
        if rule is None:
            asked += random.choice(left, case.listed, replace=False).tolist()
        else:
            offered, labelled = ([texts[row] for row in rows] for rows in (left, asked))
            asked += left[rule(trained(), offered, labelled, case.listed)].tolist()
    last, junk = scored(model := trained(), test), sum(row >= len(pool.texts) for row in asked)
    return {
        **dict(zip(("first", "first_f1"), both(first), strict=True)),
        **dict(zip(("last", "last_f1"), both(last), strict=True)),
        "majority": last.majority_accuracy,
        "majority_f1": last.majority_macro_f1,
        "own_validation": both(model.about.metrics)[0],
        "junk": junk / (case.rounds * case.listed),
    }


def both(metrics: Metrics) -> tuple[float, float]:
    return metrics.micro_f1 or metrics.accuracy, metrics.macro_f1


def main() -> None:
    arguments = case_parser(__doc__, CASES).parse_args()
    torch.set_num_threads(1)
    for name in arguments.cases:
        for way, rule in RULES.items():
            run = partial(labelling, arguments.data, CASES[name], rule)
            runs = [measured("suggest", f"{name} {way} {seed}", partial(run, seed)) for seed in SEEDS]
            means = [f"{key} {100 * np.mean([one[key] for one in runs]):.1f}" for key in runs[0]]
            each = [round(100 * one["last"], 1) for one in runs]
            print(f"{name}, {way}: {', '.join(means)}; by seed {each}", flush=True)


if __name__ == "__main__":
    main()

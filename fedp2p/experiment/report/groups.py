"""Cells that differ only in their seed, taken together."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from statistics import mean, stdev

import numpy as np

from fedp2p.config.option import as_key
from fedp2p.experiment.definition import TomlTable
from fedp2p.experiment.grid import Grid
from fedp2p.experiment.job import Cell, Result
from fedp2p.tasks.classifier.scores.metrics import LISTED_CONFUSIONS, mistakes_in

KIND_WORDS = {
    "federation": "federated",
    "pooled": "pooled",
    "alone": "each peer alone",
    "majority": "majority",
}
FIGURES: dict[str, Callable[[Result], float | None]] = {
    "accuracy": lambda result: result.test.accuracy if result.test else None,
    "macro_f1": lambda result: result.test.macro_f1 if result.test else None,
    "validation_macro_f1": lambda result: result.validation.macro_f1 if result.validation else None,
    "validation_loss": lambda result: result.validation.loss if result.validation else None,
    "served_round": lambda result: result.validation.round if result.validation else None,
    "rounds": lambda result: result.curve[-1].round if result.curve else None,
    "seconds": lambda result: result.seconds if result.test else None,
    "megabytes": lambda result: result.megabytes,
    "micro_f1": lambda result: result.test.micro_f1 if result.test else None,
}


@dataclass(frozen=True)
class Spread:
    mean: float
    deviation: float | None  # the sample's standard deviation; None for one seed


@dataclass(frozen=True, eq=False)
class CellGroup:
    kind: str
    varied: TomlTable
    runs: list[tuple[Cell, Result]]

    @property
    def name(self) -> str:
        return describe(self.kind, self.varied)

    @property
    def finished(self) -> list[Result]:
        return [result for _, result in self.runs if result.test]

    @property
    def errors(self) -> list[tuple[int, str]]:
        """By seed."""
        return [(cell.plan.seed, result.error or "") for cell, result in self.runs if result.test is None]

    @property
    def fallbacks(self) -> int:
        """The seeds that tuned a model, and served the solved head of round 1 after all."""
        return sum(
            cell.plan.start == "solved" and result.validation.round == 1 < result.curve[-1].round
            for cell, result in self.runs
            if result.validation and result.curve
        )

    @property
    def confusion(self) -> list[list[int]]:
        total: list[list[int]] = np.sum(
            [one.test.confusion for one in self.finished if one.test], axis=0
        ).tolist()
        return total

    @property
    def commonest_confusions(self) -> list[tuple[tuple[str, str], int]]:
        total = Counter[tuple[str, str]]()
        for score in [one.test for one in self.finished if one.test]:
            listed = mistakes_in(np.array(score.confusion)).tolist() if score.confusion else score.mistakes
            for truth, answer, rows in listed:
                total[score.labels[truth], score.labels[answer]] += rows
        return total.most_common(LISTED_CONFUSIONS)

    def spread(self, figure: str) -> Spread | None:
        values = [value for result in self.finished if (value := FIGURES[figure](result)) is not None]
        return Spread(mean(values), stdev(values) if len(values) > 1 else None) if values else None


def groups_of(grid: Grid, results: dict[Cell, Result]) -> list[CellGroup]:
    groups: dict[object, CellGroup] = {}
    for settings, cell in grid.cells:
        varied = {key: settings[key] for key in grid.varied if key in settings}
        group = groups.setdefault((cell.kind, *varied.items()), CellGroup(cell.kind, varied, []))
        group.runs.append((cell, results[cell]))
    return list(groups.values())


def best_of(groups: list[CellGroup]) -> list[CellGroup]:
    """The federations with the highest mean macro-F1, as the report rounds it. None, if all are level."""
    spreads = [(group, group.spread("macro_f1")) for group in groups if group.kind == "federation"]
    scores = [(group, round(spread.mean, 3)) for group, spread in spreads if spread]
    highest = max((score for _, score in scores), default=0)
    best = [group for group, score in scores if score == highest]
    return best if len(best) < len(scores) else []


def describe(kind: str, settings: TomlTable) -> str:
    return ", ".join([KIND_WORDS[kind], *(f"{as_key(key)} {value}" for key, value in settings.items())])

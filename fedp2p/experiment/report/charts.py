"""Charts as data URLs of SVG images, so that the report needs no other file.

Each panel is an image of a phone's width, and the legend is the page's own text, so both stay legible.
"""

import base64
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from fedp2p.experiment.report.groups import CellGroup, describe
from fedp2p.tasks.classifier.scores.metrics import Metrics

STYLE = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "fedp2p", "font.size": 10}
PANEL_INCHES = (3.8, 2.9)
MOST_LINES = 20
COLOURS = 10
STROKES = {"federation": "solid", "pooled": "dashed", "alone": "dotted"}


@dataclass(frozen=True)
class Line:
    name: str
    colour: str
    stroke: str  # as both matplotlib and CSS call it
    crosses: bool  # in place of dots, once the colours have run out

    @classmethod
    def numbered(cls, number: int, name: str, kind: str) -> "Line":
        return cls(name, to_hex(f"C{number % COLOURS}"), STROKES[kind], number >= COLOURS)

    @property
    def style(self) -> dict[str, Any]:
        return {"color": self.colour, "linestyle": self.stroke, "marker": "x" if self.crosses else "."}


@dataclass(frozen=True)
class Chart:
    panels: dict[str, str]  # what each shows, and its URL
    lines: list[Line]


def learning_curves(groups: Sequence[CellGroup]) -> Chart | None:
    """Each line is the mean over seeds, against the share of the run, since runs differ in length."""

    def draw(axes: Axes, figure: str, unit: float) -> None:
        for group, line in zip(shown, lines, strict=True):
            curves = [result.curve for result in group.finished if result.curve]
            shares = _shares(curves[0])
            values = [np.interp(shares, _shares(one), [getattr(at, figure) for at in one]) for one in curves]
            axes.plot(shares, unit * np.mean(values, axis=0), **line.style)
        axes.set(xlabel="share of the rounds")

    shown = [group for group in groups if any(result.curve for result in group.finished)][:MOST_LINES]
    lines = [Line.numbered(number, group.name, group.kind) for number, group in enumerate(shown)]
    return _chart(draw, lines, {"validation macro-F1": ("macro_f1", 100), "validation loss": ("loss", 1)})


def against_peers(groups: Sequence[CellGroup]) -> Chart | None:
    def draw(axes: Axes, figure: str, unit: float) -> None:
        for line in lines:
            points = sorted(series[line.name], key=lambda group: group.varied["peers"])
            spreads = [spread for group in points if (spread := group.spread(figure))]
            axes.errorbar(
                [group.varied["peers"] for group in points],
                [unit * spread.mean for spread in spreads],
                [unit * (spread.deviation or 0) for spread in spreads],
                capsize=3,
                **line.style,
            )
        axes.set(
            xlabel="peers", xticks=sorted({one.varied["peers"] for row in series.values() for one in row})
        )
        if figure == "seconds":
            axes.set_ylim(0)

    series: dict[str, list[CellGroup]] = {}
    for group in groups:
        if "peers" in group.varied and group.finished:
            others = {key: value for key, value in group.varied.items() if key != "peers"}
            series.setdefault(describe(group.kind, others), []).append(group)
    lines = [Line.numbered(number, name, series[name][0].kind) for number, name in enumerate(series)]
    del lines[MOST_LINES:]
    return _chart(draw, lines, {"macro-F1": ("macro_f1", 100), "seconds": ("seconds", 1)})


def _shares(curve: Sequence[Metrics]) -> list[float]:
    return [point.round / max(1, curve[-1].round) for point in curve]


def _chart(
    draw: Callable[[Axes, str, float], None], lines: list[Line], panels: dict[str, tuple[str, float]]
) -> Chart | None:
    def url(title: str) -> str:
        with rc_context(STYLE):  # type: ignore[arg-type]
            figure = Figure(figsize=PANEL_INCHES, layout="constrained")
            axes = figure.subplots()
            draw(axes, *panels[title])
            axes.set_ylabel(title)
            axes.grid(alpha=0.3)
            figure.savefig(image := io.BytesIO(), format="svg", metadata={"Date": None})
        return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"

    return Chart({title: url(title) for title in panels}, lines) if lines else None

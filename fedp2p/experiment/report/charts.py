"""Charts as data URLs of SVG images, so that the report needs no other file."""

import base64
import io
from collections.abc import Callable, Sequence
from textwrap import fill

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedp2p.algorithms.metrics import Metrics
from fedp2p.experiment.report.groups import Group, describe

STYLE = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "fedp2p", "font.size": 9}
MOST_LINES = 20
LEGEND_CHARS = 110
DASHES = {"federation": "-", "pooled": "--", "alone": ":"}


def learning_curves(groups: Sequence[Group]) -> str | None:
    """Each line is the mean over seeds, against the share of the run, since runs differ in length."""

    def draw(scores: Axes, losses: Axes) -> None:
        for number, group in enumerate(shown):
            curves = [result.curve for result in group.finished if result.curve]
            shares = _shares(curves[0])
            for axes, figure, unit in [(scores, "macro_f1", 100), (losses, "loss", 1)]:
                values = [
                    np.interp(shares, _shares(one), [getattr(at, figure) for at in one]) for one in curves
                ]
                style = ".x"[number // 10] + DASHES[group.kind]  # there are ten colours
                axes.plot(shares, unit * np.mean(values, axis=0), style, label=fill(group.name, LEGEND_CHARS))
        scores.set(xlabel="share of the rounds", ylabel="validation macro-F1")
        losses.set(xlabel="share of the rounds", ylabel="validation loss")

    shown = [group for group in groups if any(result.curve for result in group.finished)][:MOST_LINES]
    return _chart(draw, len(shown)) if shown else None


def against_peers(groups: Sequence[Group]) -> str | None:
    def draw(scores: Axes, times: Axes) -> None:
        for name, line in list(lines.items())[:MOST_LINES]:
            line = sorted(line, key=lambda group: group.varied["peers"])
            for axes, figure, unit in [(scores, "macro_f1", 100), (times, "seconds", 1)]:
                spreads = [spread for group in line if (spread := group.spread(figure))]
                axes.errorbar(
                    [group.varied["peers"] for group in line],
                    [unit * spread.mean for spread in spreads],
                    [unit * (spread.deviation or 0) for spread in spreads],
                    fmt=f"o{DASHES[line[0].kind]}",
                    capsize=3,
                    label=fill(name, LEGEND_CHARS),
                )
        counts = sorted({group.varied["peers"] for line in lines.values() for group in line})
        scores.set(xlabel="peers", ylabel="macro-F1", xticks=counts)
        times.set(xlabel="peers", ylabel="seconds", xticks=counts, ylim=0)

    lines: dict[str, list[Group]] = {}
    for group in groups:
        if "peers" in group.varied and group.finished:
            others = {key: value for key, value in group.varied.items() if key != "peers"}
            lines.setdefault(describe(group.kind, others), []).append(group)
    return _chart(draw, min(len(lines), MOST_LINES)) if lines else None


def _shares(curve: Sequence[Metrics]) -> list[float]:
    return [point.round / max(1, curve[-1].round) for point in curve]


def _chart(draw: Callable[[Axes, Axes], None], lines: int) -> str:
    with rc_context(STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(9, 3 + 0.2 * lines), layout="constrained")
        left, right = figure.subplots(1, 2)
        draw(left, right)
        for axes in (left, right):
            axes.grid(alpha=0.3)
        figure.legend(*left.get_legend_handles_labels(), loc="outside lower center", frameon=False)
        figure.savefig(image := io.BytesIO(), format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"

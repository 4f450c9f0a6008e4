"""The report as one page that needs no other file."""

import base64
import io
from pathlib import Path

from jinja2 import Environment, StrictUndefined
from matplotlib import rc_context
from matplotlib.figure import Figure

from fedp2p.leaks.figures import CURVE, FALSE_ALARMS
from fedp2p.leaks.report import MEANING, LeakFinding, LeakReport, auc_words, found_words


def page_of(report: LeakReport) -> str:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"auc": auc_words, "found": found_words, "plot": _plot}
    template = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(report=report, meaning=MEANING)


def _plot(finding: LeakFinding) -> str:
    """As a data URL."""
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "fedp2p", "font.size": 10}):
        figure = Figure(figsize=(3.8, 2.9), layout="constrained")
        axes = figure.subplots()
        axes.plot(*zip(*finding.curve, strict=True), label="this attack")
        axes.plot(CURVE, CURVE, color="grey", linestyle="dashed", label="chance")
        axes.axvline(FALSE_ALARMS, color="grey", linewidth=0.6)
        axes.set(xscale="log", xlabel="false alarms", ylabel="rows found", ylim=(0, 1.02))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter("{x:.0%}")
        axes.legend()
        figure.savefig(image := io.BytesIO(), format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"

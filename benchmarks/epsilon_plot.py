"""Draws docs/epsilon.png from the private cases of `benchmarks.quality`, running any that are missing.

python -m benchmarks.epsilon_plot DATA_DIR
"""

import sys
from pathlib import Path

from matplotlib import pyplot

from benchmarks.quality import results

BUDGETS = [1, 3, 8]
PLOT = Path(__file__).parents[1] / "docs" / "epsilon.png"


def main() -> None:
    runs = [results(Path(sys.argv[1]), f"epsilon-{epsilon}")[0] for epsilon in BUDGETS]
    figure, axis = pyplot.subplots(figsize=(5.5, 3.4), layout="constrained")
    for score, name, colour in [("accuracy", "accuracy", "C0"), ("macro_f1", "macro-F1", "C1")]:
        axis.plot(BUDGETS, [100 * run[score] for run in runs], "o-", color=colour, label=name)
        axis.axhline(
            100 * runs[0][f"majority_{score}"], color=colour, linestyle=":", label=f"majority {name}"
        )
    axis.set(
        xlabel="ε (δ = 1e-5)",
        ylabel="% on the depression test file",
        xticks=BUDGETS,
        title="Ten private peers",
    )
    axis.legend(loc="center right")
    figure.savefig(PLOT, dpi=90)


if __name__ == "__main__":
    main()

import numpy as np
import pytest

from fedp2p.leaks.figures import figures_of
from fedp2p.leaks.report import too_few


def test_figures_are_those_of_two_known_gaussians():
    random = np.random.default_rng(0)
    figures = figures_of(random.normal(2, 1, 20_000), random.normal(0, 1, 20_000))
    assert figures.auc == pytest.approx(0.921, abs=0.005) and figures.found == pytest.approx(0.372, abs=0.02)


@pytest.mark.parametrize("rows", [60, 1000])
def test_ranges_hold_the_truth_about_19_times_in_20(rows):
    random = np.random.default_rng(0)
    each = [figures_of(random.normal(1, 1, rows), random.normal(0, 1, rows)) for _ in range(200)]
    assert np.mean([one.auc_range[0] <= 0.760 <= one.auc_range[1] for one in each]) > 0.9
    assert np.mean([one.found_range[0] <= 0.092 <= one.found_range[1] for one in each]) > 0.9


def test_scores_that_are_all_alike_find_nothing():
    figures = figures_of(np.zeros(200), np.zeros(200))
    assert (figures.auc, figures.found) == (0.5, 0)


def test_too_few_rows_give_no_figure():
    some, fewer = (figures_of(np.arange(500.0), np.arange(float(rows))) for rows in (49, 19))
    assert some.auc and some.found is None and "takes 50 outside" in too_few(some)
    assert fewer.auc is None and "Too few rows for a figure" in too_few(fewer)

import numpy as np
import pytest

from fedp2p.tasks.classifier import ridge, scatter

WIDTH, LABELS = 48, 6


def estimates(rows):
    """The exact sums, and the estimate before and after each refinement."""
    random = np.random.default_rng(0)
    truth = np.arange(rows) % LABELS
    mixing = np.linalg.qr(random.normal(size=(WIDTH, WIDTH)))[0] * np.geomspace(2, 0.2, WIDTH)
    features = (
        random.normal(size=(rows, WIDTH)) + 0.4 * random.normal(size=(LABELS, WIDTH))[truth]
    ) @ mixing.T
    exact = ridge.unpack(ridge.statistics([(features, truth)], WIDTH, LABELS), WIDTH, LABELS)
    squares, triangle = exact.gram.diagonal(), ridge.triangle_of(exact.gram)
    deviation = scatter.noise_deviation(squares, rows)
    noisy = ridge.square_of(scatter.with_noise(triangle, random.normal(size=triangle.size), deviation))
    axes, none = (
        scatter.strong_axes(ridge.Sums(exact.counts, exact.by_label, noisy), deviation),
        np.zeros((0, WIDTH)),
    )
    each = [scatter.Estimate(exact.counts, exact.by_label, squares, none, axes, none, none)]
    for most in scatter.probes_allowed(rows, rows, WIDTH, WIDTH):
        asking = each[-1].asking(each[-1].next_probes(exact.counts, exact.by_label, most))
        each.append(asking.answered(asking.unanswered @ exact.gram))
    return exact, each


def test_refinements_bring_the_head_close_to_the_exact_one_and_agree_with_their_products():
    exact, (first, *_, last) = estimates(1000)
    wanted = ridge.regress(exact).weights
    before, after = (np.linalg.norm(ridge.regress(one.sums()).weights - wanted) for one in (first, last))
    assert after < 0.4 * before and after < 0.2 * np.linalg.norm(wanted)
    np.testing.assert_allclose(last.probes @ last.sums().gram, last.products, atol=0.2)


@pytest.mark.parametrize("rows", [2, 383, 384, 600, 9_000, 10**6])
@pytest.mark.parametrize("width", [384, 1920])
def test_the_probes_are_few_for_the_rows_and_never_add_up_to_the_matrix(rows, width):
    allowed = scatter.probes_allowed(rows, rows, 384, width)
    assert sum(allowed) <= min(rows / 16, width / 2) and bool(allowed) == (rows >= 384)
    assert sum(scatter.probes_allowed(rows, 135, 384, width)) <= 13


def test_the_noise_has_its_deviation_in_every_direction():
    random, triangle = np.random.default_rng(0), np.zeros(4 * 5 // 2)
    noises = np.array(
        [ridge.square_of(scatter.with_noise(triangle, random.normal(size=10), 3)) for _ in range(3000)]
    )
    for direction in (np.eye(4)[2], np.full(4, 0.5)):
        assert (noises @ direction @ direction).std() == pytest.approx(3, rel=0.05)

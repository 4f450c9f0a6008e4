"""Tallies of more labels than a confusion matrix is kept for."""

from collections import Counter
from functools import partial

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedp2p.config.plan import FEW_LABELS, MAX_LABELS
from fedp2p.privacy.fixed_point import Wide
from fedp2p.protocol.sums.robust import plausible_tallies
from fedp2p.tasks.classifier.scores import metrics, pair_sketch
from fedp2p.tasks.classifier.scores.metrics import (
    Metrics,
    Scoresheet,
    metrics_from,
    rows_in,
    tally,
    tally_size,
)

SOME = FEW_LABELS + 1


def names(count):
    return tuple(f"label {k}" for k in range(count))


def answering(answers, labels=SOME):
    probabilities = np.full((len(answers), labels), 0.5 / labels, np.float32)
    probabilities[np.arange(len(answers)), answers] += 0.5
    return probabilities


def tally_of(rows, labels=SOME):
    truth, answers = np.array(rows, int).reshape(-1, 2).T
    return tally(answering(answers, labels), truth)


def random_pairs(random, count):
    """All different, and some with very many rows."""
    truth, step = np.divmod(
        random.choice(MAX_LABELS * (MAX_LABELS - 1), count, replace=False), MAX_LABELS - 1
    )
    return np.column_stack([truth, (truth + 1 + step) % MAX_LABELS, random.zipf(2, count).clip(1, 10**6)])


def as_counts(pairs):
    return {(truth, answer): rows for truth, answer, rows in pairs.tolist()}


def sketches(pairs):
    return [
        pair_sketch.sketch(part) for part in np.array_split(pairs, -(-len(pairs) // pair_sketch.MAX_PAIRS))
    ]


LABEL = st.integers(0, 3) | st.integers(0, SOME - 1)


@settings(derandomize=True, database=None, deadline=None, max_examples=30)
@given(st.lists(st.lists(st.tuples(LABEL, LABEL), max_size=40), min_size=1, max_size=3).filter(any))
def test_the_members_tallies_give_the_scores_of_the_full_matrix(members):
    total = Wide().decode(sum(Wide().encode(tally_of(rows)) for rows in members))
    linear = metrics_from(total, names(SOME), 0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(metrics, "FEW_LABELS", SOME)
        full = metrics_from(tally_of([row for rows in members for row in rows]), names(SOME), 0)
    assert len(full.confusion) == SOME and linear.loss == pytest.approx(full.loss, abs=1e-4)
    assert linear == msgspec.structs.replace(full, confusion=(), loss=linear.loss)


def test_a_tally_grows_with_the_labels_and_not_with_their_square():
    assert tally_size(MAX_LABELS) - tally_size(1000) == 3 * 1000
    assert tally_of([(1999, 0)], MAX_LABELS).size == tally_size(MAX_LABELS) < MAX_LABELS**2 / 30


def test_nine_full_sketches_are_read_back_exactly():
    pairs = random_pairs(np.random.default_rng(0), 9 * pair_sketch.MAX_PAIRS)
    assert as_counts(pair_sketch.pairs_in(sum(sketches(pairs)), MAX_LABELS)) == as_counts(pairs)


def test_a_sketch_that_is_too_full_gives_only_pairs_that_occurred():
    pairs = random_pairs(np.random.default_rng(0), 30_000)
    found = as_counts(pair_sketch.pairs_in(sum(sketches(pairs)), MAX_LABELS))
    assert 1000 < len(found) < len(pairs) and found.items() <= as_counts(pairs).items()


def test_a_member_with_too_many_confusions_keeps_its_commonest():
    scattered = [(truth, answer) for truth in range(50) for answer in range(50, 100)]
    scores = metrics_from(tally_of(scattered + [(200, 199)] * 2), names(SOME), 0)
    assert scores.commonest_confusions[0] == metrics.Confusion("label 200", "label 199", 2)
    assert scores.rows == 2502 > pair_sketch.MAX_PAIRS


def test_a_senseless_tally_gives_metrics_that_members_accept():
    counts = np.random.default_rng(0).integers(-3, 9, tally_size(SOME)).astype(float)
    scores = metrics_from(counts, names(SOME), 0)
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(scores), type=Metrics) == scores


def test_a_tally_that_claims_too_many_rows_is_left_out():
    honest, swollen = tally_of([(0, 0), (1, 2)]), tally_of([(1, 2)] * 50)
    in_the_sketch = np.concatenate([honest[: 3 * SOME], swollen[3 * SOME :]])
    kept = plausible_tallies(
        np.array([[honest], [swollen], [in_the_sketch]]), [2, 2, 2], partial(rows_in, labels=SOME)
    )
    assert kept.tolist() == honest.tolist()


def test_rows_are_scored_alike_in_blocks(monkeypatch):
    monkeypatch.setattr(metrics, "BLOCK_PROBABILITIES", 7 * SOME)
    truth, answers = np.random.default_rng(0).integers(0, 4, (2, 50))
    sheet = Scoresheet(names(SOME), truth)
    for block in sheet.blocks():
        sheet.add(answering(answers[block]))
    assert len(sheet.blocks()) == 8
    np.testing.assert_allclose(sheet.tally(), tally(answering(answers), truth))
    wrong = Counter((f"label {t}", f"label {a}") for t, a in zip(truth, answers, strict=True) if t != a)
    assert {(one.true, one.predicted): one.rows for one in sheet.metrics(0).commonest_confusions} == wrong

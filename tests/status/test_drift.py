import numpy as np
import pytest

from fedp2p.status import drift
from fedp2p.status.drift import DriftWatch, are_harder
from fedp2p.tasks.classifier.scores.profile import ScoreProfile


def scores(count, new_share=0.0, seed=0):
    """Most usual texts score nearly 1, and new ones about a half."""
    random = np.random.default_rng(seed)
    usual, new = random.beta(3, 0.25, count), random.beta(3, 2.5, count)
    return np.where(random.random(count) < new_share, new, usual)


def validated(rows=1000):
    return DriftWatch(ScoreProfile.of(scores(rows, seed=99)))


def flags(watch, stream, strange=False):
    return [watch.note(score, strange) or watch.drifted for score in np.asarray(stream).tolist()]


@pytest.mark.parametrize("seed", range(5))
def test_a_fifth_of_new_texts_is_flagged_and_the_flag_comes_down_when_they_stop(seed):
    watch = validated()
    raised = flags(watch, scores(5000, 0.2, seed))
    assert all(raised[300:]) and not any(raised[:10])
    report = watch.report()
    assert report.recent.low_scoring > 1.5 * report.validation.low_scoring and report.recent.texts == 300
    assert not any(flags(watch, scores(2000, seed=seed))[1000:])


@pytest.mark.parametrize("rows", [0, 10, 60, 1000])
def test_a_long_usual_stream_raises_no_flag_and_later_drift_does(rows):
    watch = validated(rows)
    assert not any(flags(watch, scores(30_000)))
    report = watch.report()
    assert report.baseline == ("validation" if rows == 1000 else "first")
    assert (report.validation.texts if rows else report.validation) == (rows or None)
    assert flags(watch, scores(1000, 0.2))[-1]


def test_with_no_validation_rows_strange_texts_are_drift_and_never_become_the_baseline():
    watch = DriftWatch(None)
    assert all(flags(watch, [0.1] * 2 * drift.FIRST_TEXTS, strange=True)[30:])
    assert watch.report().baseline is None
    flags(watch, scores(2 * drift.FIRST_TEXTS))
    assert not watch.drifted and watch.report().first.strange == 0


def test_a_model_that_was_sure_of_every_row_may_doubt_a_few_texts():
    watch = DriftWatch(ScoreProfile.of([0.9999] * 1000))
    assert not any(flags(watch, ([0.95] * 49 + [0.3]) * 100))
    assert flags(watch, [0.3] * 30)[-1]


def test_texts_with_nothing_to_label_are_usual_if_many_rows_were_so():
    watch = DriftWatch(ScoreProfile.of([0.0, 0.99] * 500))
    assert not any(flags(watch, [0.0, 0.99] * 2000))
    assert flags(watch, [0.0, 0.0, 0.0, 0.99] * 75)[-1]


def test_a_member_is_harder_only_if_enough_of_its_rows_show_it():
    shared = ScoreProfile.of(scores(1000))
    own = [ScoreProfile.of(scores(*one, seed=1)) for one in [(200, 0.2), (200, 0), (20, 1)]]
    assert [are_harder(one, shared) for one in own] == [True, False, False]

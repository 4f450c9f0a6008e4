import numpy as np
import pytest

from fedp2p.answers import Answer, Asking, Candidate, Predictions, answers_for

LABELS = ("billing", "delivery", "returns")


def answer(row, thresholds=None, text="a text", **asking):
    thresholds = thresholds and np.array(thresholds, np.float32)
    scores = Predictions("1-abcdef", LABELS, np.array([row], np.float32), thresholds)
    return answers_for([text], scores, Asking(**asking))[0]


@pytest.mark.parametrize(("least", "label"), [(None, "delivery"), (0.625, "delivery"), (0.626, None)])
def test_a_label_needs_the_minimum_score(least, label):
    assert answer([0.25, 0.625, 0.125], min_score=least) == Answer(label, 0.625, "1-abcdef")


def test_the_top_labels_are_listed_even_below_the_minimum():
    given = answer([0.25, 0.625, 0.125], top_k=2, min_score=0.9)
    assert (given.label, given.top) == (None, (Candidate("delivery", 0.625), Candidate("billing", 0.25)))
    assert len(answer([0.25, 0.625, 0.125], top_k=10).top) == 3


def test_a_text_whose_scores_were_all_lowered_is_strange():
    assert answer([0.125, 0.5, 0]) == Answer("delivery", 0.5, "1-abcdef", strange=True)
    assert not answer([0.3, 0.35, 0.35]).strange  # the model is only unsure
    assert not answer([0.125, 0.5, 0], [0.25] * 3).strange  # tags' scores needn't add up


def test_blank_texts_keep_their_places_and_get_no_label():
    scores = Predictions("1-abcdef", LABELS, np.eye(3, dtype=np.float32)[1:])
    answers = answers_for(["", "one", "\ufeff \t\n\u3000", "two"], scores, Asking(top_k=1))
    assert [one.label for one in answers] == [None, "delivery", None, "returns"]
    assert answers[0] == Answer(None, 0.0, "1-abcdef", top=())


def test_each_tag_has_its_own_threshold():
    row, thresholds = [0.25, 0.75, 0.5], [0.25, 0.875, 0.375]
    assert answer(row, thresholds) == Answer("returns", 0.5, "1-abcdef", labels=("returns", "billing"))
    assert answer(row, thresholds, min_score=0.3).labels == ("returns",)
    assert answer(row, thresholds, min_score=0.6) == Answer(None, 0.75, "1-abcdef", labels=())
    assert answer(row, thresholds, text=" ").labels == ()

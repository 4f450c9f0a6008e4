import sys

import msgspec
import numpy as np
import pandas
import pytest

from fedp2p.errors import BadInput, Failure
from fedp2p.export.manifest import About
from fedp2p.serving.predictor import BATCH_TEXTS, Predictor
from fedp2p.tasks.classifier.scores.calibration import Calibration

LABELS = ("returns", "billing", "delivery")  # an export's need not be sorted
SCORES = {"usual": [0.125, 0.625, 0.25], "strange": [0.1875, 0.0625, 0], "rounded": [0.6, 0.3, 0.1]}


def model(multi_label=False):
    about = About(version="1-abcdef", labels=LABELS, calibration=Calibration(multi_label=multi_label))
    return Predictor(about, lambda texts: np.array([SCORES[text] for text in texts], np.float32))


def test_probabilities_add_up_to_one_in_the_order_of_the_classes():
    texts = ["usual", "strange", None, "rounded"] * BATCH_TEXTS
    rows, classes = model().predict_proba(texts), model().classes_
    assert classes.tolist() == ["billing", "delivery", "returns"]
    assert rows[-4:-1].tolist() == [[0.625, 0.25, 0.125], [0.3125, 0.25, 0.4375], [1 / 3] * 3]
    assert np.abs(rows.sum(axis=1) - 1).max() < 1e-12
    assert classes[rows[:2].argmax(axis=1)].tolist() == [one.label for one in model().predict(texts[:2])]
    assert model().predict_proba([]).shape == (0, 3)


def test_each_tag_keeps_its_own_probability():
    assert model(True).predict_proba(["strange", " "]).tolist() == [[0.0625, 0, 0.1875], [0, 0, 0]]


@pytest.mark.parametrize("column", [np.array, pandas.Series, pandas.Index, iter])
def test_any_column_of_texts_will_do(column):
    texts = ["usual", "strange"]
    assert np.array_equal(model().predict_proba(column(texts)), model().predict_proba(texts))
    assert model().predict(column(texts)) == model().predict(texts)


@pytest.mark.parametrize(
    "texts", ["usual", None, np.array([["usual"]]), pandas.DataFrame({"usual": ["usual"]})]
)
def test_what_is_no_column_is_refused(texts):
    with pytest.raises(BadInput, match="a list or one column"):
        model().predict_proba(texts)


def test_answers_are_a_list_that_becomes_a_table_beside_its_texts(monkeypatch):
    texts = pandas.Series(["strange", None, "usual"], index=[7, 3, 5], name="text")
    answers = model().predict(texts, top_k=2, min_score=0.5)
    assert isinstance(answers, list) and msgspec.json.encode(answers) == msgspec.json.encode(list(answers))
    table = texts.to_frame().join(answers.to_pandas())
    assert table.loc[5].tolist() == [
        *("usual", "billing", 0.625, False, "1-abcdef"),
        *("billing", 0.625, "delivery", 0.25),
    ]
    assert table.label.isna().tolist() == [True, True, False] and table.strange[7]
    assert model(True).predict(["usual", ""]).to_dict()["labels"] == [["billing"], []]
    assert list(model().predict([]).to_pandas()) == ["label", "score", "strange", "model"]
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(Failure, match="pip install pandas"):
        answers.to_pandas()


@pytest.mark.parametrize("texts", [[], [None], ["usual", ""]])
def test_every_batch_has_the_same_columns(texts):
    ranked = [f"{name}_{rank}" for rank in (1, 2, 3) for name in ("label", "score")]
    assert list(model(True).predict(texts, top_k=9).to_pandas())[4:] == ["labels", *ranked]

import builtins
import os
import re
import stat
from unittest.mock import MagicMock

import numpy as np
import pytest

from fedp2p.config.plan import Plan
from fedp2p.errors import Failure
from fedp2p.export.card import card_text
from fedp2p.export.folder import export
from fedp2p.export.manifest import ModelCard
from fedp2p.export.onnx import eight_bits, graph
from fedp2p.export.onnx.folder import TrialTexts, export_onnx
from fedp2p.export.onnx.runner import open_session
from fedp2p.export.usage import stock_usage
from fedp2p.learner import backbone as classifier
from fedp2p.serving.exports import open_export
from fedp2p.serving.machine import Machine
from fedp2p.tasks.classifier.scores import metrics
from fedp2p.tasks.classifier.scores.calibration import Calibration

CARD = ModelCard("some/encoder", "clinics")
TEXTS = ["rain again", "We talked about golf for hours.", "Cake!", "", "soup and snow " * 40]
STOCK_PLANS = [
    *(
        (family, {"tune": tune})
        for family in ("distilbert", "bert", "roberta")
        for tune in ("head", "lora", "full")
    ),
    ("distilbert", {"hidden": (8,), "activation": "relu"}),
    ("bert", {"hidden": (8,), "activation": "tanh", "strategy": "fedavg"}),
    ("bert", {"pooling": "mean"}),
    ("bert", {"pooling": "mean", "wide": 100, "prompt": "soup: "}),
    ("roberta", {"pooling": "mean", "wide": 8, "tune": "full"}),
    ("distilbert", {"pooling": "first", "wide": 100}),
    ("bert", {"prompt": "query: "}),
    ("mpnet", {"prompt": "query: "}),
    ("bert", {"tags": True}),
    ("distilbert", {"tags": True}),
    ("bert", {"pooling": "mean", "tags": True}),
    ("bert", {"pooling": "mean", "wide": 8, "tags": True}),
]


def calibrated(model, multi_label=False):
    """With a temperature, and with a distance that makes some of the texts strange."""
    width, random = model.shape.width, np.random.default_rng(2)
    main = np.linalg.qr(random.normal(size=(width, 2)))[0].T
    model = model.with_outlier_basis(
        np.vstack([model.feature_scaling[0], np.ones(width), main]).astype(np.float32)
    )
    if multi_label:
        tags = Calibration(multi_label=True, sharpness=0.5, shift=-1.0, thresholds=(0.2, 0.5, 0.7))
        return model.with_calibration(tags)
    return model.with_calibration(Calibration(sharpness=0.5, usual_distance=0.05, far_distance=1.0))


def by_the_card(folder):
    script = {"folder": str(folder)}
    exec(re.search(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[1], script)
    return script["classify"]


def loaded(folder):
    return open_export(folder, Machine(device="cpu")).scores(TEXTS).probabilities


@pytest.mark.parametrize(("family", "plan"), STOCK_PLANS, ids=str)
def test_the_stock_pipeline_gives_our_probabilities(family, plan, worker, trained, tmp_path, monkeypatch):
    plan, tags = {name: one for name, one in plan.items() if name != "tags"}, "tags" in plan
    model = calibrated(trained(worker(family, max_length=32, **plan), plan.get("wide", 0)), tags)
    monkeypatch.setattr(classifier, "has_fast_bfloat16", lambda _: True)  # which predictions must not use
    learner = worker(family, max_length=32, **plan)
    assert export(learner.backbone, model, tmp_path, CARD) is None
    answers = by_the_card(tmp_path)(TEXTS, top_k=None, truncation=True)
    theirs = [
        [{a["label"]: a["score"] for a in answer}[label] for label in model.labels] for answer in answers
    ]
    ours = learner.predict(model, TEXTS)
    familiarity = 1 if tags else ours.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(theirs, ours / familiarity, atol=0.001)
    assert tags or (familiarity.min() < 0.95 and "can't lower" in (tmp_path / "README.md").read_text())
    np.testing.assert_allclose(loaded(tmp_path), ours, atol=0.001)


@pytest.mark.parametrize(
    ("family", "plan"),
    [
        ("mpnet", {"pooling": "mean", "wide": 8}),
        ("bert", {"pooling": "minmax", "hidden": (8, 6), "activation": "gelu"}),
        ("roberta", {"pieces": 2}),
        ("mpnet", {"pooling": "minmax", "pieces": 8}),
        ("modernbert", {"pooling": "mean", "pieces": 3, "prompt": "query: "}),
        ("modernbert", {"tune": "head"}),
        ("deberta-v2", {"pooling": "max", "pieces": 2}),
        ("deberta-v2", {"tune": "full"}),
        ("albert", {}),
    ],
    ids=str,
)
def test_other_classifiers_load_with_the_code_in_their_card(family, plan, worker, trained, tmp_path):
    learner = worker(family, max_length=32, **plan)
    model = calibrated(trained(learner, plan.get("wide", 0)), multi_label=family == "roberta")
    assert "head.safetensors" in export(learner.backbone, model, tmp_path, CARD)
    classify, ours = by_the_card(tmp_path), learner.predict(model, TEXTS)
    np.testing.assert_allclose([list(classify(text).values()) for text in TEXTS], ours, atol=0.005)
    np.testing.assert_allclose(loaded(tmp_path), ours, atol=0.005)


def as_onnx(learner, model, folder, bits, texts=TEXTS):
    trial = TrialTexts(texts, lambda texts: learner.predict(model, texts))
    return export_onnx(learner.backbone, model, folder, CARD, trial, bits)


@pytest.mark.parametrize(
    ("family", "plan"),
    [
        ("distilbert", {"hidden": (8,)}),
        ("roberta", {"pooling": "minmax", "pieces": 3}),
        ("mpnet", {"pooling": "mean", "wide": 8, "prompt": "query: "}),
        ("modernbert", {"pooling": "mean"}),
    ],
    ids=str,
)
def test_an_onnx_graph_gives_our_scores(family, plan, worker, trained, tmp_path):
    learner = worker(family, max_length=32, **plan)
    model = calibrated(trained(learner, plan.get("wide", 0)), multi_label=family == "roberta")
    (agreement,) = as_onnx(learner, model, tmp_path, bits=32)
    classify, ours = by_the_card(tmp_path), learner.predict(model, TEXTS)
    np.testing.assert_allclose([list(classify(text).values()) for text in TEXTS], ours, atol=0.001)
    np.testing.assert_allclose(loaded(tmp_path), ours, atol=0.001)
    assert agreement.same_answers == 1 and agreement.largest_difference < 0.001


def test_eight_bits_are_kept_only_if_they_agree(worker, trained, tmp_path, monkeypatch):
    monkeypatch.setattr(eight_bits, "LARGEST", 1)  # so coarse that answers change
    learner = worker("bert", max_length=32)
    model = trained(learner)
    coarse, whole = as_onnx(learner, model, tmp_path, bits=None)
    assert (coarse.bits, whole.bits) == (8, 32) and coarse.mean_difference > 0.02
    np.testing.assert_allclose(loaded(tmp_path), learner.predict(model, TEXTS), atol=0.001)
    assert "In 32 bits" in (tmp_path / "README.md").read_text()


def test_no_two_neighbouring_weights_can_overflow_sixteen_bits():
    matrix = np.random.default_rng(0).normal(size=(64, 50)).astype(np.float32)
    integers, _ = eight_bits._rounded(matrix, eight_bits._bounds(matrix))
    assert 255 * 126 <= 255 * np.abs(integers.astype(int).reshape(32, 2, -1).sum(axis=1)).max() < 2**15


def test_a_graph_that_computes_something_else_is_refused(worker, trained, tmp_path, monkeypatch):
    forward = graph._Whole.forward
    monkeypatch.setattr(graph._Whole, "forward", lambda *inputs: forward(*inputs) ** 0.1)
    learner = worker("bert", max_length=32)
    with pytest.raises(Failure, match="computes something else"):
        as_onnx(learner, trained(learner), tmp_path, bits=None)
    assert not (tmp_path / "model.onnx").exists()


@pytest.mark.parametrize("umask", [0o022, 0o077])
def test_every_file_follows_the_umask(umask, worker, trained, tmp_path):
    learner = worker("bert", pooling="max")
    model, before = trained(learner), os.umask(umask)
    try:
        export(learner.backbone, model, tmp_path, CARD)
    finally:
        os.umask(before)
    assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()} == {0o666 & ~umask}


def test_the_card_states_scores_and_keeps_names_as_text():
    labels = ("<script>x</script>", "[link](http://example.invalid)\n# heading")
    scores = metrics.metrics_from(np.array([6.0, 1, 1, 2, 3]), labels, 9)
    card = ModelCard(
        "some/encoder", "`a`|b", scores, "At ε = 3.", ("A note.",), "3-9f2c1a", 9, ("north", *labels)
    )
    text = card_text(card, Plan(), labels, stock_usage(Calibration()))
    assert "version 3-9f2c1a. It was trained on the rows of north, " in text
    assert "80.0%" in text
    assert "At ε = 3." in text and "- A note." in text
    assert not any(markup in text for markup in ("<script", "](", "\n# heading", "`a`"))


@pytest.mark.parametrize("pooling", ["mean", "max"])
def test_a_plan_that_allows_a_wide_head_exports_a_narrow_one_too(pooling, worker, trained, tmp_path):
    learner = worker("bert", max_length=32, pooling=pooling, wide=8)
    model = trained(learner)
    assert (export(learner.backbone, model, tmp_path, CARD) is None) == (pooling == "mean")
    answer = by_the_card(tmp_path)(TEXTS[0])
    best = answer[0]["score"] if pooling == "mean" else max(answer.values())
    assert best == pytest.approx(learner.predict(model, TEXTS[:1]).max(), abs=0.001)


def test_onnx_runtime_is_told_to_send_nothing_before_it_is_imported(monkeypatch):
    """With a stand-in for the library, so that a failure here sends nothing either."""
    seen, real_import = [], builtins.__import__

    def watched(name, *rest):
        if name != "onnxruntime":
            return real_import(name, *rest)
        seen.append(os.environ.get("ORT_DISABLE_TELEMETRY"))
        return MagicMock()

    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "0")
    monkeypatch.setattr(builtins, "__import__", watched)
    open_session(b"")
    assert seen == ["1"]

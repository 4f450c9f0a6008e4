import os
import re
import stat

import numpy as np
import pytest
import transformers

from fedp2p.algorithms import metrics
from fedp2p.config.plan import Plan
from fedp2p.learner import classifier
from fedp2p.learner.export.card import card_text
from fedp2p.learner.settings import ModelCard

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
]


@pytest.mark.parametrize(("family", "plan"), STOCK_PLANS, ids=str)
def test_the_stock_pipeline_gives_our_probabilities(family, plan, worker, trained, tmp_path, monkeypatch):
    model = trained(worker(family, max_length=32, **plan), plan.get("wide", 0))
    monkeypatch.setattr(classifier, "has_fast_bfloat16", lambda _: True)  # which predictions must not use
    learner = worker(family, max_length=32, **plan)
    assert learner.export(model, tmp_path, CARD) is None
    answers = transformers.pipeline("text-classification", str(tmp_path), device="cpu")(
        TEXTS, top_k=None, truncation=True
    )
    theirs = [
        [{a["label"]: a["score"] for a in answer}[label] for label in model.labels] for answer in answers
    ]
    np.testing.assert_allclose(theirs, learner.predict(model, TEXTS), atol=0.001)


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
    model = trained(learner, plan.get("wide", 0))
    assert "head.safetensors" in learner.export(model, tmp_path, CARD)
    script = {"folder": str(tmp_path)}
    exec(re.search(r"```python\n(.*?)```", (tmp_path / "README.md").read_text(), re.DOTALL)[1], script)
    theirs = [[script["classify"](text)[label] for label in model.labels] for text in TEXTS]
    np.testing.assert_allclose(theirs, learner.predict(model, TEXTS), atol=0.005)


@pytest.mark.parametrize("umask", [0o022, 0o077])
def test_every_file_follows_the_umask(umask, worker, trained, tmp_path):
    learner = worker("bert", pooling="max")
    model, before = trained(learner), os.umask(umask)
    try:
        learner.export(model, tmp_path, CARD)
    finally:
        os.umask(before)
    assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()} == {0o666 & ~umask}


def test_the_card_states_scores_and_keeps_names_as_text():
    labels = ("<script>x</script>", "[link](http://example.invalid)\n# heading")
    scores = metrics.metrics_from(np.array([6.0, 1, 1, 2, 3]), labels, 9)
    text = card_text(
        ModelCard("some/encoder", "`a`|b", scores, "At ε = 3.", ("A note.",)), Plan(), labels, stock=True
    )
    assert "80.0%" in text
    assert "At ε = 3." in text and "- A note." in text
    assert not any(markup in text for markup in ("<script", "](", "\n# heading", "`a`"))


@pytest.mark.parametrize("pooling", ["mean", "max"])
def test_a_plan_that_allows_a_wide_head_exports_a_narrow_one_too(pooling, worker, trained, tmp_path):
    learner = worker("bert", max_length=32, pooling=pooling, wide=8)
    model = trained(learner)
    assert (learner.export(model, tmp_path, CARD) is None) == (pooling == "mean")
    script = {"folder": str(tmp_path)}
    exec(re.search(r"```python\n(.*?)```", (tmp_path / "README.md").read_text(), re.DOTALL)[1], script)
    answer = script["classify"](TEXTS[0])
    best = answer[0]["score"] if pooling == "mean" else max(answer.values())
    assert best == pytest.approx(learner.predict(model, TEXTS[:1]).max(), abs=0.001)

from pathlib import Path

import pytest

from fedp2p.config.plan import DEFAULT_MODEL, DEFAULT_WIDE
from fedp2p.daemon.planning.completion import Choice
from fedp2p.data.dataset import Dataset
from fedp2p.experiment.definition import Definition
from fedp2p.experiment.demo import Demo, _shared_options, peer_flags
from fedp2p.experiment.grid import completed, expand
from fedp2p.learner.encoder import pretrained
from fedp2p.learner.encoder.declared import CARD_PROMPTS
from fedp2p.options.plug_ins import PlanOptions
from tests.cli.peer_flags import configured


def reading(plan):
    return plan.model, plan.pooling, plan.max_length, plan.prompt, plan.wide


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], (DEFAULT_MODEL, "mean", 128, "topic: ", DEFAULT_WIDE)),
        (
            ["--pooling=first", "--max-length=256", "--prompt=", "--wide=0"],
            (DEFAULT_MODEL, "first", 256, "", 0),
        ),
        (["--model=old/bert"], ("old/bert", "first", 256, "", DEFAULT_WIDE)),
    ],
)
def test_flags_win_over_what_the_encoder_declares_and_that_over_the_defaults(flags, expected, fetched):
    assert reading(Choice.of(configured(*flags)[1].plan_flags).plan) == expected


@pytest.mark.parametrize(
    ("flags", "prompt"),
    [
        (["--model=old/bert"], "query: "),
        (["--model=old/bert", "--prompt="], ""),
        (["--model=old/bert", "--task=entities"], ""),
        (["--model=third/bert"], ""),
    ],
)
def test_a_prompt_from_a_models_card_goes_with_its_weights(flags, prompt, fetched, monkeypatch):
    monkeypatch.setitem(CARD_PROMPTS, "old", "query: ")
    assert Choice.of(configured(*flags)[1].plan_flags).plan.prompt == prompt


def test_an_experiments_cells_are_completed_alike_and_only_at_the_end(fetched):
    definition = Definition(grid={"prompt": ["", "q: "], "wide": 64}, baselines=("majority",))
    grids = expand(definition, Path())
    assert not fetched
    (grid,) = completed(grids)
    assert [reading(cell.plan) for _, cell in grid.cells if cell.kind == "federation"] == [
        (DEFAULT_MODEL, "mean", 128, prompt, 64) for prompt in ("", "q: ")
    ]


@pytest.mark.parametrize(
    "flags",
    [
        {"prompt": "", "epsilon": 3.0},
        {"hidden": (8, 4), "rate": 1e-5, "prompt": '"\\\x7f\n\U0001f600'},
        {"task": "tags", "labels": ("late, damaged", 'say "when"')},
    ],
)
def test_a_demos_peers_get_its_very_plan(flags, fetched, tmp_path):
    demo = Demo(wanted=PlanOptions(flags), shards=[Dataset(["a text"], ["a label"])], folder=tmp_path)
    options = _shared_options(demo, pretrained.locate(DEFAULT_MODEL))
    plan, settings = configured(*peer_flags(options, tmp_path / "peer.toml"))
    assert plan == Choice.of(flags).plan and "hidden" in settings.plan_flags
    assert settings.reading.annotates == (("all",) if plan.multi_label else None)

"""A user's code in the learner: what it may do, and how its faults are told."""

from pathlib import Path

import numpy as np
import pytest
import torch

from fedp2p.config.plan import Plan
from fedp2p.errors import BadInput
from fedp2p.privacy.fixed_point import Wide
from fedp2p.strategies.learner import Turn
from fedp2p.tasks.file.learner import split_rows
from fedp2p.tasks.file.outline import DeclaredScore
from fedp2p.tasks.file.rows import packed, unpacked
from fedp2p.tasks.file.scores import TaskScores, as_digits, scores_from
from fedp2p.tasks.file.task import FileTask
from tests.tasks.file.files import LINE, changed, points, prepared, worker_of

LAYER = "nn.Linear(1, 1)"
SQUARES = "(module(points[:, :1])[:, 0] - points[:, 1]).square()"
COUNTER = """class Counter(nn.Linear):
    def __init__(self):
        super().__init__(1, 1)
        self.register_buffer("calls", torch.zeros(()))
    def forward(self, x):
        self.calls += 1
        return super().forward(x)
"""
NORM = """def norm():
    layer = nn.BatchNorm1d(1)
    layer.running_mean += 3
    return layer
"""


def blank(worker):
    return FileTask(Plan(task="own"), worker.outline()).blank(worker.shape(), (), 0)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("from torch import nn", "import no_such_thing", "own.py fails on line 2: ModuleNotFoundError"),
        ("from torch import nn", "raise SystemExit", "own.py fails on line 2: SystemExit"),
        ("Line(TorchTask)", "Line", "one subclass of TorchTask"),
        ("def rows", "def lines", "Line must define rows"),
        ("0.3, 10", "-1, 10", "wrong attribute.*rate"),
        ('"lower"', '"less"', "wrong attribute.*better"),
        ('Score("rmse"', 'Score("loss"', '"loss" is taken'),
        (LAYER, "nn.Linear(1)", r"^own.py, line 8: module\(\) raised TypeError: .*out_features"),
        (f"nn.Sequential({LAYER})", "3", "line 7: .*torch.nn.Module, not int"),
        (LAYER, f"{LAYER}.requires_grad_(False)", "line 7: .*nothing would train"),
        (LAYER, "nn.LazyLinear(1)", "line 7: .*lazy"),
        (LAYER, f"nn.BatchNorm1d(1), {LAYER}", r"line 7: .*new BatchNorm1d \(0\).*GroupNorm"),
        (LAYER, "Counter()", r"line 7: .*buffer that changes as it runs \(0.calls\)"),
        ("rate, epochs", "lr, epochs", "Line has lr, which fedp2p does not read: name it rate"),
        (
            "def rows(self, path):",
            "def rows(self, path):\n        self.mean = torch.ones(1)",
            r"rows\(\) sets mean",
        ),
        ("map(float,", "map(int,", r"^own.py, line 10: rows\(\) raised ValueError"),
        ("map(float,", "map(set,", "line 9: .*a row with a set"),
        (".splitlines()", ".splitlines()[:0]", "line 9: .*no rows"),
        ("torch.tensor(rows)", "{}[rows[0]]", r"^own.py, line 12: loss\(\) raised KeyError"),
        ("torch.tensor(rows)", "exit(rows)", r"line 12: loss\(\) raised SystemExit"),
        (".square()", ".square()[:, None]", "line 11: .*one loss for each row"),
        (".square()", ".detach()", "line 11: .*no gradient"),
        (".square()", ".square() / 0", "line 11: .*loss that is not finite"),
        (".square()", ".mul(0).sqrt()", "line 11: .*gradient that is not finite"),
        (".square()", ".square() * 1e30", "too large to add up"),
        ('{"rmse":', '{"mse":', r"line 14: measure\(\) must give a dict"),
        ("rows)}", "rows).mean()}", "line 14: .*not as their mean"),
        ("rows)}", "rows) / 0}", "line 14: .*value for rmse that is not finite"),
        ("rows)}", "rows), 1: int(str(rows))}", r"^own.py, line 15: measure\(\) raised ValueError"),
    ],
)
def test_a_fault_is_told_with_its_line_and_without_a_row(old, new, message, tmp_path):
    with pytest.raises(BadInput, match=message) as raised:
        worker_of(changed(LINE, old, new) + COUNTER).read([points(tmp_path / "rows")])
    assert "-0.5" not in str(raised.value) and "\n" not in str(raised.value)


def test_a_loader_may_not_fit_a_frozen_tensor(tmp_path):
    source = changed(
        LINE,
        LAYER,
        f"FROZEN, {LAYER}",
        "def rows(self, path):",
        "def rows(self, path):\n        FROZEN.bias.data += 1",
    )
    with pytest.raises(BadInput, match=r"rows\(\) sets 0.bias"):
        worker_of(f"{source}\nFROZEN = {LAYER}.requires_grad_(False)\n").read([points(tmp_path / "rows")])


def test_rows_that_were_scaled_by_their_own_file_get_a_warning(tmp_path):
    file, table = tmp_path / "rows", np.random.default_rng(0).normal(size=(60, 2))
    for rows, warned in (
        (table, 0),
        (np.resize([[1.0], [-1.0]], (60, 2)), 0),
        ((table - table.mean(0)) / table.std(0), 1),
    ):
        np.savetxt(file, rows)
        assert len(worker_of(LINE).read([file]).as_dataset().warnings) == warned


def test_a_validation_row_that_fails_does_so_at_the_start(tmp_path):
    file = points(tmp_path / "rows", 300)
    rows = worker_of(LINE).read([file]).as_dataset()
    last = unpacked(rows.texts[split_rows(rows)[1].max()], "cpu")
    with pytest.raises(BadInput, match="not finite"):
        worker_of(changed(LINE, "rows)}", f"rows) / ({last!r} not in rows)}}")).read([file])


def test_a_fault_in_one_row_stands_until_the_model_changes(tmp_path):
    worker = worker_of(changed(LINE, "torch.tensor(rows)", "torch.tensor(rows) / (max(rows)[0] < 0.4)"))
    holdings, model, one_row = prepared(worker, points(tmp_path / "rows")), blank(worker), Turn(0, 0, 1)
    worker.gradient(model, one_row)
    for turn in (Turn(0, 0, holdings.training_rows), one_row):
        with pytest.raises(BadInput, match="not finite"):
            worker.gradient(model, turn)
    assert worker.gradient(model.with_values(model.values + 1), one_row).any()


@pytest.mark.parametrize("loss", [SQUARES, f"{SQUARES}.mean()"])
def test_the_gradient_is_the_mean_over_rows_however_they_are_batched(loss, tmp_path):
    worker = worker_of(changed(LINE, SQUARES, loss, "self.loss(module, rows)}", "torch.ones(1)}"))
    rows = [packed((x, 0.0)) for x in np.linspace(1, 4, 25).tolist()]
    holdings, (weight, bias) = worker.prepare(rows, [""] * 25), worker.initial_values()
    xs = np.array([unpacked(row, "cpu")[0] for row in worker._training])
    assert holdings.training_rows == len(xs) and len(xs) % 5
    expected = [np.mean(2 * (weight * xs + bias) * xs), np.mean(2 * (weight * xs + bias))]
    assert worker.gradient(blank(worker), Turn(0, 0, len(xs))) == pytest.approx(expected, rel=1e-4)


def test_dropout_follows_the_turn_and_is_off_for_scores_and_a_pretrained_norm_keeps_its_statistics(tmp_path):
    plain, dropping = (
        worker_of(changed(LINE, LAYER, f"norm(), nn.Dropout({share}), {LAYER}") + NORM) for share in (0, 0.5)
    )
    for worker in (plain, dropping):
        prepared(worker, points(tmp_path / "rows"))
    model, turn = blank(plain), Turn(1, 0, 20)
    assert np.array_equal(dropping.gradient(model, turn), dropping.gradient(model, turn))
    assert not np.allclose(dropping.gradient(model, turn), plain.gradient(model, turn))
    assert np.array_equal(dropping.score(model), plain.score(model))
    assert plain.program.module[0].running_mean.item() == 3


def test_the_digest_covers_what_is_frozen_and_declared_but_no_initial_value():
    frozen = changed(LINE, LAYER, f"{LAYER}.requires_grad_(False), {LAYER}")
    assert list(worker_of(frozen).outline().layout) == ["1.weight", "1.bias"]
    assert worker_of(frozen).outline().digest == worker_of(frozen).outline().digest
    assert worker_of(frozen, seed=1).outline().digest != worker_of(frozen).outline().digest
    assert worker_of(LINE, seed=1).outline().digest == worker_of(LINE).outline().digest
    assert worker_of(changed(LINE, "0.3", "0.2")).outline().digest != worker_of(LINE).outline().digest


def test_a_row_comes_back_as_it_was():
    tensors = [torch.arange(6).view(2, 3).T, torch.tensor(1.5, dtype=torch.bfloat16), torch.zeros(0, 2) > 0]
    plain = {"a": (1, [2.5, None, True], b"\0"), 3: "é\udcff", "path": Path("/a")}
    array = np.arange(4, dtype="f2")
    back = unpacked(packed((tensors, plain, array, np.int64(4))), torch.device("cpu"))
    assert all(one.dtype == was.dtype and one.equal(was) for one, was in zip(back[0], tensors, strict=True))
    assert back[1] == plain and back[2].dtype == array.dtype and (back[2] == array).all()
    assert type(back[3]) is np.int64


def test_copies_and_groups_stay_on_one_side_whatever_the_order(tmp_path):
    file = points(tmp_path / "rows", 300)
    file.write_text(file.read_text() + "".join(file.read_text().splitlines(keepends=True)[::-1]))
    training, held = split_rows(worker_of(LINE).read([file]).as_dataset())
    assert 30 < len(held) < 90 and set(599 - held) == set(held)
    rows = worker_of(LINE + "    def group(self, row): return f'{row[0]:.1f}'").read([file]).as_dataset()
    training, held = ({rows.groups[row] for row in side} for side in split_rows(rows))
    assert held and training.isdisjoint(held)


def summed(better, *members):
    """The scores of these members' values, through the fixed point of a real sum."""
    figures = ([len(one), one.sum(), len(one), one.sum(), (one**2).sum()] for one in map(np.array, members))
    total = sum(Wide().encode(as_digits(np.array(one, float))) for one in figures)
    return scores_from(Wide().decode(total), [DeclaredScore("own", better, None)], 1)


@pytest.mark.parametrize("unit", [1e-9, 1, -1, 1e12])
def test_scores_of_any_size_add_up(unit):
    scores = summed("lower", [1 * unit] * 30, [3 * unit] * 10)
    assert [scores.loss, scores.judge.value] == pytest.approx([1.5 * unit] * 2, rel=1e-6, abs=0)


@pytest.mark.parametrize(("better", "sign"), [("higher", 1), ("lower", -1)])
def test_the_first_score_says_which_version_is_worse(better, sign):
    good, close, bad = (summed(better, [sign] * right + [0] * (300 - right)) for right in (270, 267, 200))
    task = FileTask(Plan(task="own"))
    assert [bool(task.worse_version(good, one)) for one in (good, close, bad)] == [False, False, True]
    assert not task.worse_version(bad, good) and good.cost < bad.cost


def test_without_scores_the_loss_says_so_even_if_it_is_negative():
    good, close, bad = (TaskScores(round=1, loss=loss, rows=500) for loss in (-2, -1.95, -1))
    assert bad.is_clearly_worse(good) and not close.is_clearly_worse(good) and not good.is_clearly_worse(bad)

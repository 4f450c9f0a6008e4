"""What `fedp2p experiment` makes of a file, before any cell runs."""

from collections import Counter
from pathlib import Path

import pytest

from fedp2p.cli.main import run_command
from fedp2p.data.dataset import SAMPLE_TRAIN
from fedp2p.errors import BadInput
from fedp2p.experiment.definition import Definition, read_definition
from fedp2p.experiment.grid import expand
from fedp2p.experiment.inputs import Files, gather
from tests.harness.federation import TINY_MODEL

EXAMPLES = Path(__file__).parents[2] / "examples"
GRID = f'data = "sample"\n[grid]\nmodel = "{TINY_MODEL}"\n'


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("peers = 3", r"'peers' is unknown at the top level.*\[grid\]"),
        ("titel = 'x'", "did you mean title"),
        ("runner = 'fast'", "choose from simulator, processes"),
        ("baselines = ['best']", "choose from pooled, alone, majority"),
        ("grid = 3", "grid can't be 3"),
        ("grid = []", "there is no grid"),
        ("[grid", "not valid TOML"),
        ("[grid]", "names no data"),
        ("data = 'none.csv'", r"none\.csv"),
        (GRID + "peer = 3", r"'peer' is unknown in \[grid\]: did you mean peers"),
        (GRID + "peers = [3, 0]", "peers can't be 0: expected a whole number >= 1"),
        (GRID + "peers = []", "empty list"),
        (GRID + "peers = [[3]]", r"peers can't be \[3\]"),
        (GRID + "peers = 500", "360 rows can't fill 500"),
        (GRID + "peers = 2\nsplit = 'one-class'", "a peer for each of the 3 labels"),
        (GRID + "fraction = 1.5", "fraction can't be 1.5"),
        (GRID + "fraction = nan", "fraction can't be nan"),
        (GRID + "seed = true", "seed can't be True"),
        (GRID + "pooling = 'cls'", "choose from first, mean, max, minmax"),
        (GRID + "strategy = 'fedsgd'", "no strategy 'fedsgd'"),
        (GRID + "strategy = 'none.py'", "can't read .*none.py"),
        (GRID + "mode = 'gossip'\nrobust = ['off', 'clip']", "needs --mode aggregate"),
        (GRID + "masking = 'required'\npeers = 2", "3 peers or more"),
        (GRID + f"task = '{EXAMPLES / 'vibration.py'}'", "can't score a task file"),
        (GRID + "alpha = 0.1", 'add split = "dirichlet"'),
        (GRID + "batch-size = 1\nbatch_size = 2", "twice"),
        (GRID + "head = 'big'", r"choose from linear, or add \[heads.NAME\]"),
        (GRID + "[heads.big]\nsize = 3", r"'size' is unknown in \[heads.big\]"),
        (GRID + "[heads.big]\ndropout = 1", "dropout can't be 1"),
        (GRID + "augmentation = 'more'\n[augmentations.more]", "needs a label-map, and a file"),
        (GRID + "[augmentations.more]\nfil = 'x'", "did you mean file"),
        (GRID + f"seed = {list(range(200))}\npeers = {list(range(1, 100))}", "19,800 cells"),
        ('data = "sample"\n[grid]\nmodel = "./none"', "is not a folder"),
    ],
)
def test_a_fault_is_named_before_anything_runs(content, message, tmp_path):
    (tmp_path / "study.toml").write_text(content)
    with pytest.raises(BadInput, match=message):
        run_command(["experiment", str(tmp_path / "study.toml"), f"--out={tmp_path / 'out'}"])
    assert not (tmp_path / "out").exists()


def test_an_input_is_never_overwritten_by_the_report(tmp_path):
    (tmp_path / "study.toml").write_text(GRID)
    (tmp_path / "cells.csv").write_bytes(SAMPLE_TRAIN.read_bytes())
    with pytest.raises(BadInput, match="would be overwritten"):
        run_command(
            ["experiment", f"{tmp_path}/study.toml", f"--out={tmp_path}", f"--data={tmp_path}/cells.csv"]
        )


def test_a_baseline_runs_once_for_all_the_cells_that_it_stands_beside():
    settings = {"seed": [0, 1], "peers": [3, 5], "strategy": ["sync", "fedavg"], "pooling": ["first", "max"]}
    (grid,) = expand(Definition(grid=settings), Path())
    kinds = Counter(cell.kind for _, cell in grid.cells)
    assert kinds == {"federation": 16, "alone": 8, "pooled": 4, "majority": 1}
    assert {(cell.split.peers, cell.plan.strategy) for _, cell in grid.cells if cell.kind == "pooled"} == {
        (1, "sync")
    }


def test_a_setting_of_one_split_does_not_multiply_the_others():
    (grid,) = expand(
        Definition(grid={"split": ["iid", "dirichlet"], "alpha": [0.1, 1]}, baselines=()), Path()
    )
    assert [settings.get("alpha") for settings, _ in grid.cells] == [None, 0.1, 1]


def test_with_no_test_file_a_fifth_of_the_rows_is_held_out():
    inputs = gather(Definition(), Files(SAMPLE_TRAIN, None, None, None), Path(), [])
    assert 50 < len(inputs.test.texts) < 95 and len({*inputs.rows.texts, *inputs.test.texts}) == 360
    assert not set(inputs.rows.texts) & set(inputs.test.texts)


@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("study/*.toml")), ids=lambda file: file.name)
def test_each_file_of_the_study_is_sound_and_names_no_data(file):
    definition = read_definition(file)
    assert definition.data is None and all(grid.varied for grid in expand(definition, file.parent))


def test_the_studys_recipe_trains_every_weight_under_its_head():
    recipe, _ = expand(read_definition(EXAMPLES / "study" / "recipe.toml"), Path())
    plan = recipe.cells[0][1].plan
    assert (plan.tune, plan.strategy, plan.fraction) == ("full", "fedavg", 0.3)
    assert (plan.model, plan.pooling, plan.wide) == ("distilbert/distilbert-base-uncased", "first", 0)
    assert (plan.hidden, plan.activation, plan.dropout) == ((512,), "relu", 0.1)

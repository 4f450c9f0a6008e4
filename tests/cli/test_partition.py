import pytest

from fedp2p.cli.main import run_command
from fedp2p.data.dataset import SAMPLE_TRAIN
from fedp2p.data.reading import Reading, read_dataset
from fedp2p.errors import BadInput


def partition(folder, *words):
    run_command(["partition", "--out", str(folder), *map(str, words)])


def test_with_no_file_the_sample_is_split(tmp_path, capsys):
    partition(tmp_path / "new", "--peers", 3, "--split", "one-class")
    shards = sorted((tmp_path / "new").iterdir())
    assert [path.name for path in shards] == ["shard1.csv", "shard2.csv", "shard3.csv"]
    texts = read_dataset(shards, Reading()).texts
    assert sorted(texts) == sorted(read_dataset([SAMPLE_TRAIN], Reading()).texts)
    assert "shard1.csv  120 rows  (billing: 120)" in capsys.readouterr().out


def test_shards_of_an_earlier_larger_split_are_named(tmp_path, capsys):
    partition(tmp_path, "--peers", 4)
    partition(tmp_path, "--peers", 2)
    assert "shard3.csv, shard4.csv" in capsys.readouterr().err


def test_the_input_is_never_overwritten(tmp_path):
    partition(tmp_path, "--peers", 2)
    before = [path.read_bytes() for path in sorted(tmp_path.iterdir())]
    with pytest.raises(BadInput, match="would be overwritten"):
        partition(tmp_path, tmp_path / "shard2.csv", "--peers", 2)
    assert [path.read_bytes() for path in sorted(tmp_path.iterdir())] == before


def test_a_task_file_is_not_ignored(tmp_path):
    (tmp_path / "task.py").touch()
    with pytest.raises(BadInput, match="fedp2p demo"):
        partition(tmp_path, "--task", tmp_path / "task.py")


def test_an_unusable_folder_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(BadInput, match="--out"):
        partition(tmp_path / "file")


@pytest.mark.parametrize(("flag", "split"), [("--alpha", "dirichlet"), ("--shard-size", "shards")])
def test_a_flag_of_another_split_is_not_ignored(tmp_path, flag, split):
    with pytest.raises(BadInput, match=f"add --split {split}"):
        partition(tmp_path, flag, 5)

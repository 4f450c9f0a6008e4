from dataclasses import replace
from types import SimpleNamespace

from fedp2p.daemon.supervisor import LearnerSupervisor
from fedp2p.data.dataset import Dataset


def tag_of(dataset):
    folder = SimpleNamespace(identity=SimpleNamespace(rows_key=bytes(32)))
    return LearnerSupervisor._shard_id(SimpleNamespace(_resources=SimpleNamespace(folder=folder)), dataset)


def test_the_rows_tag_survives_an_upgrade_and_follows_the_groups():
    rows = Dataset(["one", "two"], ["a", "b"])
    assert tag_of(rows) == "e615b49f4d1e1f58"  # as commit 1f7da35 computes it
    assert len({tag_of(replace(rows, groups=groups)) for groups in [(), ["x", "x"], ["x", "y"]]}) == 3

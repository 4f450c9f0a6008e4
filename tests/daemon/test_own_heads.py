"""Which versions wait for a member's own heads."""

from types import SimpleNamespace

import msgspec
import pytest

from fedp2p.daemon.versions.own_heads import HeadFitter
from fedp2p.storage.versions import VersionStore
from fedp2p.tasks.own.records import OwnHeads
from tests.storage import made_up


@pytest.mark.parametrize(
    ("rows", "number", "is_at_rest", "is_due"),
    [("old", 1, True, False), ("new", 1, True, True), ("new", 1, False, False), ("new", 2, True, False)],
    ids=["same rows", "rows that start no run", "a run is due", "its successor is not stored yet"],
)
def test_a_head_is_fitted_again_only_for_rows_that_get_no_new_version(
    tmp_path, rows, number, is_at_rest, is_due
):
    store = VersionStore(tmp_path)
    store.keep(made_up.finished(1))
    node = SimpleNamespace(
        me=SimpleNamespace(has_data=True, excuse=None, shard_id=rows),
        state=made_up.finished(number).state,
        view=lambda: SimpleNamespace(activity=SimpleNamespace(is_at_rest=is_at_rest)),
    )
    fitter, name = HeadFitter(node, store, None, None, False, None), store.serving().version
    assert fitter.due == [name]
    heads = OwnHeads(shard_id="old", heads={}, auto="shared", reason="", comparisons={})
    store.keep_own(name, msgspec.msgpack.encode(heads))
    assert fitter.due == [name] * is_due

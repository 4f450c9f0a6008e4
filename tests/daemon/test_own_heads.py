"""Which versions wait for a member's own heads."""

from dataclasses import replace
from types import SimpleNamespace

import msgspec
import pytest
from msgspec import structs

from fedp2p.daemon.versions.own_heads import HeadFitter
from fedp2p.errors import BadInput
from fedp2p.serving.machine import Machine
from fedp2p.serving.source import ModelSource
from fedp2p.storage.records import GivenRows
from fedp2p.storage.table import ROWS
from fedp2p.storage.versions import VersionStore
from fedp2p.tasks.classifier.lists import label_lists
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


@pytest.mark.parametrize(
    ("rows", "held", "has_data", "is_refused"),
    [
        ({"a": 9, "b": 9}, ["ab", "cd"], True, True),
        ({"x": 3, "y": 3}, ["abcd"], True, True),
        ({"a": 9, "b": 9, "x": 3}, ["abcd"], True, False),
        ({}, ["ab", "cd"], False, False),
    ],
    ids=["one of two lists", "labels that were kept out", "one list", "no rows"],
)
def test_a_member_that_stopped_before_its_head_is_not_served_the_labels_of_others(
    tmp_path, rows, held, has_data, is_refused
):
    saved, store = made_up.finished(1), VersionStore(tmp_path)
    model = saved.state.model.blank(saved.state.shape, tuple("abcd"))
    model = replace(model, lists=label_lists(model.labels, held))
    provenance = structs.replace(saved.provenance, has_data=has_data)
    store.keep(replace(saved, provenance=provenance, state=replace(saved.state, model=model, served=model)))
    ROWS.write(tmp_path, GivenRows(rows=sum(rows.values()), labels=rows))
    if is_refused:
        with pytest.raises(BadInput, match=r"not fitted yet.*--answers shared"):
            ModelSource(tmp_path, None, Machine())
        assert ModelSource(tmp_path, None, Machine(), answers="shared").version
        heads = OwnHeads(heads={}, auto="shared", reason="", comparisons={})
        store.keep_own(store.serving().version, msgspec.msgpack.encode(heads))
    assert ModelSource(tmp_path, None, Machine()).version

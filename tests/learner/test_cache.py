import errno
import json
import shutil
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from fedp2p.learner.cache import frozen, index
from fedp2p.learner.cache.disk import Cache, records_in
from fedp2p.learner.encoder.forward import ForwardPass
from fedp2p.strategies.learner import Turn

ROWS = [np.arange(n, dtype=np.int32) for n in (2, 3, 4)]


def reopened(folder):
    cache = Cache(folder)
    cache.refresh()
    return cache


def records(folder):
    return {path: path.stat().st_size for path in folder.rglob("*.records")}


@pytest.mark.parametrize("limit", [0, 20_000])
def test_cached_equals_recomputed(limit, worker, trained, tmp_path):
    cached = worker(cache=tmp_path / "roomy")
    model = trained(cached)
    capped = worker(cache=tmp_path / "capped")
    capped._settings = replace(capped._settings, cache_bytes=limit)
    trained(capped)
    assert sum(records(tmp_path / "capped").values()) <= limit < sum(records(tmp_path / "roomy").values())
    turn = Turn(0, 0, 40)
    np.testing.assert_allclose(capped.gradient(model, turn), cached.gradient(model, turn), atol=2e-3)
    np.testing.assert_allclose(capped.score(model), cached.score(model), atol=0.01)


def test_records_are_found_and_replaced_before_and_after_they_are_sorted_into_the_index(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(index, "FEWEST_RECENT", 7)
    rows = {str(number).encode(): np.array([number], np.int32) for number in range(100)}
    writers = Cache(tmp_path), Cache(tmp_path)
    for number, (payload, row) in enumerate(rows.items()):
        writers[number % 2].put(row, payload)
    reader = reopened(tmp_path)
    assert [reader.get(row) for row in rows.values()] == list(rows)
    assert reader.get(np.array([100], np.int32)) is None
    for path in records(tmp_path):
        path.unlink()
    for payload, row in rows.items():
        assert reader.get(row) is None
        reader.put(row, payload + b" again")
    assert [reader.get(row) for row in rows.values()] == [payload + b" again" for payload in rows]


def keys_in(folder):
    return {key for path in records(folder) for key, _, _ in records_in(path)}


def test_a_full_cache_evicts_all_but_the_rows_that_are_held_now(worker, task, tmp_path):
    texts = sorted(set(task.texts))
    old, new = texts[::2], texts[1::2]
    learner = worker(cache=tmp_path)
    learner.prepare(old, ["a"] * len(old))
    (other := tmp_path / "another-encoder" / "pooled").mkdir(parents=True)
    Cache(other).put(ROWS[0], b"features")
    before, limit = keys_in(tmp_path), int(1.5 * sum(records(tmp_path).values()))
    learner._settings = replace(learner._settings, cache_bytes=limit)
    learner.prepare([old[0], *new], ["a"] * (1 + len(new)))
    assert len(keys_in(tmp_path) & before) == 1 and len(keys_in(tmp_path)) > len(new) // 2
    assert sum(records(tmp_path).values()) <= limit


def test_clearing_leaves_only_the_rows_that_are_held_and_no_torn_record(worker, trained, task, tmp_path):
    learner = worker(cache=tmp_path)
    model = trained(learner)
    learner.prepare(task.texts[:12], task.labels[:12])
    expected = learner.gradient(model, Turn(0, 0, 8))
    learner.clear_cache()
    with next(iter(records(tmp_path))).open("ab") as file:
        file.write(b"half a record of a deleted row")
    learner.clear_cache()
    assert len(keys_in(tmp_path)) == len(set(task.texts[:12]))
    assert not any(b"deleted row" in path.read_bytes() for path in records(tmp_path))
    assert (learner.gradient(model, Turn(0, 0, 8)) == expected).all()


@pytest.mark.parametrize(("cap_bytes", "all_fit"), [(10**6, True), (5_000, False)])
def test_records_kept_on_the_device_spare_the_disk_and_change_nothing(
    cap_bytes, all_fit, worker, trained, monkeypatch
):
    plain, turn = worker(), Turn(0, 0, 40)
    model = trained(plain)
    expected = plain.gradient(model, turn)
    monkeypatch.setattr(frozen, "gpu_cache_bytes", lambda _: cap_bytes)
    trained(resident := worker())
    reads, get = [], Cache.get
    monkeypatch.setattr(Cache, "get", lambda cache, row: reads.append(row) or get(cache, row))
    assert (resident.gradient(model, turn) == expected).all() and (not reads) == all_fit


def test_another_split_of_the_same_texts_runs_no_frozen_layer(worker, trained, task, tmp_path, monkeypatch):
    model = trained(worker(cache=tmp_path))
    other = worker(cache=tmp_path, seed=5)
    _ = other.backbone.standardizer  # its few fixed sentences are never cached
    monkeypatch.delattr(ForwardPass, "embed")
    other.prepare(task.texts[::-2], task.labels[::-2])
    assert other.gradient(model, Turn(0, 0, 20)).any()


def test_files_are_private_and_predicted_texts_stay_out_of_them(worker, trained, tmp_path):
    learner = worker(cache=tmp_path / "cache")
    model = trained(learner)
    before = records(tmp_path)
    learner.predict(model, ["a sentence that someone only tried out"])
    assert records(tmp_path) == before
    assert not any(path.stat().st_mode & 0o077 for path in tmp_path.rglob("*"))


@pytest.mark.parametrize("lost_bytes", [1, 8, 20])
def test_a_write_cut_short_loses_only_its_own_record(lost_bytes, tmp_path):
    writer = Cache(tmp_path)
    for row in ROWS:
        writer.put(row, b"8 bytes!")
    [file] = records(tmp_path)
    file.write_bytes(file.read_bytes()[:-lost_bytes])
    successor = reopened(tmp_path)
    assert [successor.get(row) for row in ROWS] == [b"8 bytes!", b"8 bytes!", None]
    successor.put(ROWS[2], b"again")
    assert reopened(tmp_path).get(ROWS[2]) == b"again"


@pytest.mark.parametrize("damage", ["flip", "zero", "delete"])
def test_a_damaged_cache_is_recomputed(damage, worker, trained, task, tmp_path):
    first = worker(cache=tmp_path)
    model = trained(first)
    expected = first.predict(model, task.texts)
    second = worker(cache=tmp_path)
    trained(second)
    for file, size in records(tmp_path).items():
        content = np.fromfile(file, np.uint8)
        content[size // 2 :: 97] ^= 0xFF
        file.write_bytes(content.tobytes() if damage == "flip" else bytes(size))
        if damage == "delete":
            file.unlink()
    for learner in (second, worker(cache=tmp_path)):
        learner.prepare_test(task.texts)
        np.testing.assert_allclose(learner.predict_test(model), expected, atol=0.005)


def test_the_same_weights_under_another_config_share_no_features(worker, trained, folders, task, tmp_path):
    model = trained(worker("bert", cache=tmp_path / "cache"))
    folder = shutil.copytree(folders["bert"], tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"hidden_act": "relu", "num_attention_heads": 4}))
    beside, alone = worker("bert", folder=folder, cache=tmp_path / "cache"), worker("bert", folder=folder)
    np.testing.assert_allclose(beside.predict(model, task.texts), alone.predict(model, task.texts), atol=1e-4)


def test_features_of_an_unknown_config_are_deleted(worker, tmp_path):
    (old := tmp_path / "bert-1" / "pooled-2-first").mkdir(parents=True)
    (old / "old.records").write_bytes(b"features")
    worker("bert", cache=tmp_path)
    assert not records(tmp_path)


@pytest.mark.parametrize("call", ["os.pwrite", "tempfile.mkstemp", "os.mkdir"])
def test_a_full_disk_changes_no_result(call, worker, trained, task, tmp_path, monkeypatch):
    roomy, turn = worker(), Turn(0, 0, 40)
    model = trained(roomy)
    monkeypatch.setattr(call, Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))
    cramped = worker(cache=tmp_path / "cache")
    np.testing.assert_allclose(
        cramped.predict(model, task.texts), roomy.predict(model, task.texts), atol=1e-4
    )
    cramped.prepare(task.texts, task.labels)
    np.testing.assert_allclose(cramped.gradient(model, turn), roomy.gradient(model, turn), atol=2e-3)

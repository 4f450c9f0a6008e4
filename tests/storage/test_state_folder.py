import json
import shutil
import subprocess
import sys
from contextlib import closing

import pytest
from msgspec import structs

from fedp2p.errors import BadInput, Failure
from fedp2p.privacy.disclosure import KEPT_INPUTS, Disclosure
from fedp2p.storage import table
from fedp2p.storage.checkpoint import read_checkpoint, write_checkpoint
from fedp2p.storage.files import Damaged
from fedp2p.storage.key import read_key
from fedp2p.storage.state_folder import StateFolder
from tests.storage import made_up

FILES = [
    "identity.json",
    "members.json",
    "summed.json",
    "sent.json",
    "ledger.json",
    "checkpoint",
    "checkpoint.previous",
]
DAMAGE = {
    "empty": lambda data: b"",
    "torn": lambda data: data[: len(data) // 2],
    "zeroed": lambda data: bytes(len(data)),
    "not UTF-8": lambda data: data.replace(b'":', b'\xff":'),
    "nested": lambda data: b'{"x":' + b"[" * 100_000,
}


def damage(file, kind="torn"):
    file.write_bytes(broken := DAMAGE[kind](file.read_bytes()))
    return broken


def assert_whole(folder, **saved):
    assert (folder.identity.secret_key, folder.identity.boot) == (made_up.SECRET_KEY, 5)
    assert (table.MEMBERS.read(folder.path).addresses, folder.warnings) == (made_up.ADDRESSES, [])
    plan = structs.replace(made_up.checkpoint(2).provenance.plan, **saved)
    assert made_up.contents(folder.checkpoint) == made_up.contents(made_up.checkpoint(2, plan))
    assert read_checkpoint(folder.path / "checkpoint.previous").state.progress.round == 1
    assert (folder.journal.spent("training"), folder.journal.claim(["solve"], "another")) == (
        0.25,
        False,
    )


def test_a_restart_finds_everything_and_counts_a_boot(reopen):
    assert_whole(reopen())


def test_the_files_of_format_1_still_open_whole(tmp_path):
    path = shutil.copytree(made_up.FORMAT_1 / "state", tmp_path / "state")
    with closing(StateFolder(path, fresh=False)) as folder:
        assert_whole(folder, markup="keep", bits=16, recipe="long")
        folder.count_boot()
    with closing(StateFolder(path, fresh=True)) as folder:
        assert folder.journal.disclosure == Disclosure(complete=False)
    assert read_key(made_up.FORMAT_1 / "key.txt") == made_up.KEY


def test_fresh_forgets_all_but_the_privacy_records_and_the_users_files(path, reopen):
    (path / "notes").touch()
    folder = reopen(fresh=True)
    assert (
        set(made_up.files_in(path)) == {"ledger.json", "sent.json", "audit.jsonl", "notes"}
        and folder.journal.disclosure.exposed
    )
    assert folder.checkpoint is None
    assert folder.identity.secret_key != made_up.SECRET_KEY
    folder.journal.spend("training", 0.5)
    assert reopen().journal.spent("training") == 0.75


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_checkpoint_is_reported_kept_and_replaced_by_the_previous(path, reopen, caplog, kind):
    broken = damage(path / "checkpoint", kind)
    folder = reopen()
    assert made_up.contents(folder.checkpoint) == made_up.contents(made_up.checkpoint(1))
    assert (path / "checkpoint.damaged-1").read_bytes() == broken
    assert "is kept as checkpoint.damaged-1" in folder.warnings[0]
    assert folder.warnings[0] in caplog.text


def test_a_flipped_bit_is_noticed_in_every_part_of_a_checkpoint(path):
    whole = (path / "checkpoint").read_bytes()
    for at in [*range(0, len(whole), 13), len(whole) - 1]:
        (path / "checkpoint").write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        with pytest.raises(Damaged):
            read_checkpoint(path / "checkpoint")


def test_with_both_checkpoints_damaged_it_starts_empty_and_overwrites_no_evidence(path, reopen):
    (path / "checkpoint.damaged-1").write_text("from last year")
    for name in ("checkpoint", "checkpoint.previous"):
        damage(path / name)
    folder = reopen()
    assert (folder.checkpoint, len(folder.warnings)) == (None, 2)
    assert (path / "checkpoint.damaged-1").read_text() == "from last year"
    assert (path / "checkpoint.damaged-2").exists()


@pytest.mark.parametrize("kind", DAMAGE)
@pytest.mark.parametrize("name", ["identity.json", "members.json", "summed.json", "sent.json"])
def test_a_damaged_record_costs_no_model(path, reopen, name, kind):
    broken = damage(path / name, kind)
    folder = reopen()
    assert (path / f"{name}.damaged-1").read_bytes() == broken
    assert (folder.checkpoint.state.progress.round, len(folder.warnings)) == (2, 1)
    assert folder.identity.boot > 0


@pytest.mark.parametrize("content", [b"[]", b'{"format":"one"}', b'{"format":1,"a'])
@pytest.mark.parametrize("file", table.ALL, ids=lambda file: file.name)
def test_every_damaged_record_either_stops_the_peer_or_is_set_aside(path, reopen, file, content):
    (path / file.name).write_bytes(content)
    if file.refusal:
        with pytest.raises(BadInput, match=rf"{file.name} is damaged"):
            reopen()
        assert (path / file.name).read_bytes() == content
    else:
        assert file.read(path) == file.stand_in
        (warning,) = reopen().warnings
        assert file.name in warning and (path / f"{file.name}.damaged-1").read_bytes() == content


@pytest.mark.parametrize("fields", [{}, {"request": 3, "holders": 3}])
@pytest.mark.parametrize("file", [table.REQUEST, table.RECEIPT], ids=lambda file: file.name)
def test_an_older_record_that_cannot_be_migrated_is_a_damaged_one(path, file, fields):
    (path / file.name).write_text(json.dumps({"format": 1, **fields}))
    assert isinstance(file.examine(path)[1], Damaged)


def test_a_flag_of_the_wrong_type_is_damage(path):
    (path / "flags.json").write_text('{"format":2,"flags":{"epochs":"many"}}')
    assert isinstance(table.FLAGS.examine(path)[1], Damaged)


def test_a_start_writes_down_what_it_migrated_by_the_checkpoint(tmp_path):
    path = shutil.copytree(made_up.FORMAT_1.with_name("released") / "1f7da35/asker", tmp_path / "state")
    with closing(StateFolder(path, fresh=False)) as folder:
        folder.count_boot()
    (path / "checkpoint").unlink()
    assert table.REQUEST.read(path).request.run == folder.checkpoint.state.position.run > 0
    assert table.ROWS.read(path).rows > 0


def test_the_record_of_sums_stays_small_and_never_forgets_a_served_model(reopen):
    journal, last = reopen().journal, KEPT_INPUTS + 5
    for k in range(last + 1):
        assert journal.claim([f"score {k}"], "one")
        assert journal.claim(["score 0"], "one") and not journal.claim(["score 0", "new"], "another")
    journal = reopen().journal
    asked = [f"score {last}", "score 0", "score 1", "new"]
    assert [journal.claim([name], "third") for name in asked] == [False, False, True, True]


def test_a_damaged_record_of_what_was_sent_leaves_the_history_unknown(path, reopen):
    damage(path / "sent.json")
    assert not reopen().journal.disclosure.complete


@pytest.mark.parametrize("kept", [("checkpoint",), ("checkpoint", "sent.json", "identity.json")])
def test_a_checkpoint_without_its_privacy_records_has_an_unknown_history(path, reopen, kept):
    for name in set(FILES) - set(kept):
        (path / name).unlink()
    assert not reopen().journal.disclosure.complete


def test_a_peer_that_leaves_for_another_federation_keeps_its_versions(path, reopen):
    write_checkpoint(path, saved := made_up.finished(2))
    folder = reopen(fresh=True)
    assert folder.checkpoint is None and folder.versions.open().model.hash == saved.state.served.hash


def test_a_start_that_cannot_be_recorded_has_a_number_that_the_next_will_not(reopen, full_disk):
    folder = reopen()
    with full_disk():
        folder.count_boot()
    assert folder.identity.boot != reopen().identity.boot


def test_what_could_not_be_written_is_not_taken_as_recorded(reopen, full_disk):
    journal = reopen().journal
    with full_disk():
        with pytest.raises(Failure, match="ledger"):
            journal.spend("training", 1.0)
        with pytest.raises(Failure, match="summed"):
            journal.claim(["score"], "one")
    assert (journal.spent("training"), journal.claim(["score"], "another")) == (0.25, True)


@pytest.mark.parametrize("fresh", [False, True])
@pytest.mark.parametrize("ledger", [b"", b'{"format":1,"cos', b'{"format":1,"costs":{"training":-1}}'])
def test_a_damaged_ledger_stops_the_peer(path, reopen, ledger, fresh):
    (path / "ledger.json").write_bytes(ledger)
    before = made_up.files_in(path)
    with pytest.raises(BadInput, match=r"privacy ledger .* is damaged.*restore it"):
        reopen(fresh)
    assert made_up.files_in(path) == before


@pytest.mark.parametrize("fresh", [False, True])
@pytest.mark.parametrize("name", [*(file.name for file in table.ALL), "checkpoint", "checkpoint.previous"])
def test_a_newer_format_is_refused_with_every_file_untouched(path, reopen, name, fresh):
    damage(path / ("members.json" if name == "identity.json" else "identity.json"))
    (path / name).write_bytes(b'{"format":9,"new":"layout"}\n')
    before = made_up.files_in(path)
    with pytest.raises(BadInput, match=rf"{name} has format 9, and this fedp2p reads up to \d: upgrade"):
        reopen(fresh)
    assert made_up.files_in(path) == before


def test_two_peers_cannot_share_a_folder_and_a_killed_one_frees_it(path, reopen):
    holding = (
        "import pathlib, sys; from fedp2p.storage.state_folder import StateFolder;"
        "folder = StateFolder(pathlib.Path(sys.argv[1]), False); print(flush=True); input()"
    )
    before = made_up.files_in(path)
    command = [sys.executable, "-c", holding, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        assert other.stdout.readline()
        with pytest.raises(BadInput, match=r"another peer is using .*--state-dir"):
            reopen(fresh=True)
        other.kill()
    assert made_up.files_in(path) == before
    assert_whole(reopen())

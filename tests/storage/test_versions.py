"""The store of versions, through the commands that a user has for it."""

import json
from dataclasses import replace

import pytest
from msgspec import structs

from fedp2p.cli.main import run_command
from fedp2p.errors import BadInput
from fedp2p.protocol.records import Origin
from fedp2p.storage.audit import AUDIT, Audit
from fedp2p.storage.checkpoint import Checkpoint, write_checkpoint
from fedp2p.storage.table import SERVING
from fedp2p.storage.versions import VERSIONS, VersionStore
from tests.storage import made_up


def add(store, number, objection="", **facts):
    saved = made_up.finished(number, **facts)
    store.keep(saved)
    write_checkpoint(store.state_dir, saved)
    store.review(store.serving().version, store.records()[-1].version, objection)


@pytest.fixture
def store(tmp_path):
    store = VersionStore(tmp_path)
    for number in (1, 2, 3):
        add(store, number)
    return store


@pytest.fixture
def command(store, capsys):
    def run(*words):
        run_command([*words, f"--state-dir={store.state_dir}"])
        return capsys.readouterr().out

    return run


def numbers(store):
    return [record.number for record in store.records()]


def test_versions_are_listed_oldest_first_with_the_served_one_marked(command):
    listed = json.loads(command("models", "--json"))
    assert {"version", "hash", "finished", "members", "labels", "metrics", "served"} <= listed[0].keys()
    assert [(one["number"], one["served"]) for one in listed] == [(1, False), (2, False), (3, True)]
    assert f"*  {listed[2]['version']}" in command("models")


def test_versions_of_tags_are_listed_with_their_micro_f1(tmp_path, capsys):
    saved = made_up.finished(1)
    scores = structs.replace(
        saved.state.scoring.served, margins=None, accuracy=0.6, micro_f1=0.75, majority_accuracy=0.25
    )
    scoring = replace(saved.state.scoring, latest=scores, served=scores)
    VersionStore(tmp_path).keep(Checkpoint(saved.provenance, replace(saved.state, scoring=scoring)))
    (tmp_path / "identity.json").touch()
    run_command(["models", f"--state-dir={tmp_path}"])
    headings, row, *_ = map(str.split, capsys.readouterr().out.splitlines())
    assert headings[3:6] == ["Micro-F1", "Macro-F1", "Majority"]
    assert [cell for cell in row if "%" in cell][::2] == ["75.0%", "40.0%"]


@pytest.mark.parametrize("form", ["{number}", " V{number}", "{version}", "{hash}"])
def test_a_rollback_holds_until_its_user_asks_for_the_latest(store, command, form):
    first = json.loads(command("models", "--json"))[0]
    command("models", "use", form.format(**first))
    add(store, 4)
    assert VersionStore(store.state_dir).open().model.hash == first["hash"]
    command("models", "use", "latest")
    add(store, 5)
    assert store.open().record.number == 5


def test_an_unknown_version_lists_the_known_ones(store, command):
    known = ", ".join(record.version for record in store.records())
    with pytest.raises(BadInput, match=f"there is no version 9 in .*: the versions are {known}"):
        command("models", "use", "9")


def test_the_oldest_are_dropped_but_never_the_served_or_the_newest(store, command):
    command("models", "use", "1")
    add(store, 4, "pinned")
    store.tidy(3)
    assert numbers(store) == [1, 3, 4]
    store.tidy(1)
    assert numbers(store) == [1, 4]
    for number, reason in [("1", "is served"), ("4", "is the newest")]:
        with pytest.raises(BadInput, match=reason):
            command("models", "drop", number)


def test_an_erasure_waits_for_the_user_and_then_reaches_every_older_model_of_its_federation(store, command):
    add(store, 7, "another task", federation="earlier")
    add(store, 4, "manual", erasures=1)
    (store.state_dir / "checkpoint.damaged-1").write_bytes(b"most of an old model")
    assert (store.tidy(), store.erasures_done(Origin("id"), 1)) == ([], 0)
    assert "these versions were dropped" in command("models", "use", "latest")
    assert (numbers(store), store.erasures_done(Origin("id"), 1)) == ([7, 4], 1)
    assert not list(store.state_dir.glob("checkpoint.*"))
    store.keep(made_up.finished(3))  # as a stale checkpoint would have it
    assert numbers(store) == [7, 4]
    command("models", "drop", "7")
    assert numbers(store) == [4]


def test_an_erasure_reaches_a_checkpoint_that_is_replaced_only_after_the_versions_have_gone(store):
    store.keep(erasing := made_up.finished(4, erasures=1))
    store.use("latest")
    assert store.tidy()
    write_checkpoint(store.state_dir, erasing)
    store.tidy()
    assert [path.name for path in store.state_dir.glob("checkpoint*")] == ["checkpoint"]


def test_a_model_that_another_federation_arrives_at_too_is_its_newest_version(store):
    add(store, 1, federation="later")
    assert (numbers(store), store.open().record.federation_id) == ([2, 3, 1], "later")


def test_a_damaged_version_is_named_and_never_chosen(store, command):
    path = store.state_dir / VERSIONS / store.find("2").version
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(BadInput, match=r"version 2-\w+ in .* is damaged"):
        command("models", "use", "2")
    assert store.open().record.number == 3


def test_a_damaged_choice_is_never_guessed_at_and_the_user_can_make_it_again(store, command):
    (store.state_dir / SERVING.name).write_text("{")
    with pytest.raises(BadInput, match="served version is unknown"):
        store.open()
    command("models", "use", "1")
    assert store.open().record.number == 1


def test_retrain_needs_a_running_peer_and_a_receipt_an_erasure(command, tmp_path):
    with pytest.raises(BadInput, match="no peer is running"):
        command("retrain")
    with pytest.raises(BadInput, match="no receipt"):
        command("models", "receipt")
    with pytest.raises(BadInput, match="no peer's state folder"):
        run_command(["audit", f"--state-dir={tmp_path / 'notes'}"])


def test_the_audit_record_goes_on_after_a_torn_line_and_shows_names_as_text(store, command):
    path = store.state_dir / AUDIT
    path.write_bytes(before := path.read_bytes()[:-9])
    Audit(store.state_dir).add("joined", "\x1b[2Jbank\njoined.")
    assert path.read_bytes().startswith(before)
    assert [one["event"] for one in json.loads(command("audit", "--json"))][-3:] == [
        "version",
        "damaged",
        "joined",
    ]
    assert command("audit").endswith("\\x1b[2Jbank\\njoined.\n")


def test_a_members_own_head_is_read_with_its_version_and_goes_with_it(tmp_path):
    store = VersionStore(tmp_path)
    for number in (1, 2, 3):
        store.keep(made_up.finished(number))
    names = [record.version for record in store.kept()]
    for name in (*names, "9-absent"):
        store.keep_own(name, name.encode())
    for name in names:
        store.use(name)
        assert store.open().own == name.encode()

    store.drop(names[0])
    (tmp_path / "versions" / names[1]).unlink()
    store.tidy()
    assert {path.name for path in (tmp_path / "versions").iterdir()} == {names[2], f"own-{names[2]}"}

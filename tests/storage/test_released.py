"""What the released commit wrote goes on working. `make_released.py` made the files, and describes them."""

import json
import shutil
import socket
from contextlib import ExitStack
from pathlib import Path

import pytest

from fedp2p.cli.main import run_command
from fedp2p.privacy.statement import THIN_COVER
from fedp2p.storage.checkpoint import read_checkpoint
from fedp2p.storage.state_folder import StateFolder
from fedp2p.testbed.federation import agree_on_the_end, all_see_each_other, until
from fedp2p.testbed.local_peer import LocalPeer

RELEASED = Path(__file__).parent / "released"
RECORDED = json.loads((RELEASED / "recorded.json").read_text())
FOLDERS, TEXTS = RECORDED["folders"], RECORDED["texts"]
SCORE_TOLERANCE = 0.02  # some processors work in bfloat16


@pytest.fixture
def released(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "released")


@pytest.fixture
def resume(released):
    """Starts a folder's peer where the others remember it, with no --join.

    The recorded ports may be anyone's by now, so each is swapped for one that is held until its peer starts.
    """
    with ExitStack() as closing:
        held = {name: closing.enter_context(socket.socket()) for name in FOLDERS}
        for sock in held.values():
            sock.bind(("127.0.0.1", 0))
        addresses = {name: f"127.0.0.1:{sock.getsockname()[1]}" for name, sock in held.items()}
        moved = {FOLDERS[name]["address"]: address for name, address in addresses.items()}
        for path in released.glob("*/members.json"):
            members = json.loads(path.read_text())
            path.write_text(json.dumps(members | {"addresses": [moved[old] for old in members["addresses"]]}))

        def start(name, config, *flags):
            held[name].close()
            files = [f"--data={released / name}.csv", *([f"--config={released / config}"] if config else [])]
            peer = LocalPeer(released / name, [*files, f"--listen={addresses[name]}", "--threads=1", *flags])
            closing.callback(peer.stop)
            return peer

        yield start


def is_as_recorded(status, name):
    recorded = FOLDERS[name]
    return (status.run, status.round, status.model_hash) == (
        recorded["run"],
        recorded["round"],
        recorded["hash"],
    )


def assert_recorded_answers(answers, name):
    recorded = FOLDERS[name]["answers"]
    assert [answer["label"] for answer in answers] == [answer["label"] for answer in recorded]
    scores = [answer["score"] for answer in recorded]
    assert [answer["score"] for answer in answers] == pytest.approx(scores, abs=SCORE_TOLERANCE)


def predicted(capsys, source):
    run_command(["predict", "--json", source, *TEXTS])
    return json.loads(capsys.readouterr().out)


def test_folders_of_three_ages_started_one_by_one_end_as_one_closed_federation(resume, capsys):
    peers = []
    # Each is further on than those before it, so it can have its state only from its own folder.
    for name in ("behind", "midway", "finished"):
        peers.append(resume(name, "closed.toml"))
        until(peers[-1:], lambda seen, name=name: is_as_recorded(seen[0], name), f"{name} resumed")
    statuses = until(
        peers,
        lambda seen: agree_on_the_end(seen) and all_see_each_other(seen) and not any(s.refused for s in seen),
        "one federation that refuses nobody",
    )
    assert all(is_as_recorded(status, "finished") and status.privacy.closed for status in statuses)
    assert {(status.privacy.masked, status.privacy.history) for status in statuses} == {(False, "unknown")}
    assert {warning for status in statuses for warning in status.warnings} == {
        THIN_COVER
    }  # it began with two
    answers = predicted(capsys, f"--from={peers[0].url}")
    assert_recorded_answers(answers, "finished")
    assert {answer["model"] for answer in answers} == {f"1-{FOLDERS['finished']['hash'][:6]}"}


def test_a_folder_resumes_with_no_plan_flags_and_new_peers_take_its_encoder(resume, released):
    key = f"--key-file={released / 'key.txt'}"
    old = resume("adapted", None, key)
    until([old], lambda seen: is_as_recorded(seen[0], "adapted"), "it resumed")
    flags = {
        "once": [f"--config={released / 'adapted.toml'}"],  # as its members were once started
        "bare": [key, "--federation=adapted", "--epochs=3"],
    }
    with ExitStack() as closing:
        new = [LocalPeer(released / name, [*flags[name], f"--join={old.address}"]) for name in flags]
        for peer in new:
            closing.callback(peer.stop)
        statuses = until(
            [old, *new],
            lambda seen: (
                agree_on_the_end(seen) and all_see_each_other(seen) and not any(s.refused for s in seen)
            ),
            "one federation that refuses nobody",
        )
    assert all(is_as_recorded(status, "adapted") for status in statuses)
    assert all("--wide 0" in peer.log_path.read_text() for peer in new)


def test_a_folder_from_mid_run_finishes_that_run(resume):
    peer = resume("midway", "closed.toml", "--min-peers=1")
    (status,) = until([peer], agree_on_the_end, "the run finished")
    assert (status.run, status.round) == (FOLDERS["finished"]["run"], FOLDERS["finished"]["round"])
    assert status.model_hash != FOLDERS["midway"]["hash"]


def test_a_private_folder_serves_its_model_and_remembers_what_it_spent(resume, capsys):
    peer = resume("private", "private.toml")
    (status,) = until([peer], agree_on_the_end, "the model served")
    assert is_as_recorded(status, "private")
    assert status.privacy.epsilon == pytest.approx(RECORDED["epsilon_spent"], rel=0.01)
    assert_recorded_answers(predicted(capsys, f"--from={peer.url}"), "private")


@pytest.mark.parametrize("name", ["midway", "adapted"])
def test_predict_gives_the_recorded_answers(name, released, capsys):
    assert_recorded_answers(predicted(capsys, f"--state-dir={released / name}"), name)


@pytest.mark.parametrize("name", ["finished", "adapted", "private"])
def test_a_finished_model_is_the_first_version_before_and_after_its_folder_is_upgraded(
    name, released, capsys
):
    for _ in range(2):
        run_command(["models", "--json", f"--state-dir={released / name}"])
        (only,) = json.loads(capsys.readouterr().out)
        assert (only["number"], only["hash"], only["served"]) == (1, FOLDERS[name]["hash"], True)
        StateFolder(released / name, fresh=False).close()
    assert (released / name / "versions" / only["version"]).exists()


def test_stored_scores_gain_their_commonest_confusions():
    scores = read_checkpoint(RELEASED / "finished" / "checkpoint").state.progress.metrics
    listed = sum(pair.rows for pair in scores.commonest_confusions)
    assert listed == round(scores.rows * (1 - scores.accuracy)) > 0


def test_the_export_gives_the_recorded_answers_in_the_stock_pipeline(released, tmp_path):
    import transformers

    run_command(["export", str(tmp_path / "exported"), f"--state-dir={released / 'adapted'}"])
    stock = transformers.pipeline("text-classification", str(tmp_path / "exported"))
    assert_recorded_answers(stock(TEXTS, truncation=True), "adapted")

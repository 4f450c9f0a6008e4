"""What the released commits wrote goes on working. `make_released.py` made the files, and describes them."""

import base64
import json
import shutil
import socket
from contextlib import ExitStack
from pathlib import Path

import pytest
from msgspec import structs

import fedp2p
from fedp2p.cli.main import run_command
from fedp2p.experiment.local_peer import LocalPeer
from fedp2p.network.admission.invitation import Invitation
from fedp2p.privacy.statement import THIN_COVER
from fedp2p.storage.checkpoint import read_checkpoint
from fedp2p.storage.state_folder import StateFolder
from tests.harness.federation import agree_on_the_end, all_see_each_other, in_its_own_home, until
from tests.status.test_usage import port

RELEASED = Path(__file__).parent / "released"
RECORDED = {path.parent.name: json.loads(path.read_text()) for path in RELEASED.glob("*/recorded.json")}
FIRST, SECOND = RECORDED["245dd94"], RECORDED["1f7da35"]
FOLDERS, TEXTS = FIRST["folders"] | SECOND["folders"], FIRST["texts"]
SCORE_TOLERANCE = 0.02  # some processors work in bfloat16
of_the_second_release = pytest.mark.parametrize("commit", ["1f7da35"])


@pytest.fixture
def commit():
    return "245dd94"


@pytest.fixture
def released(commit, tmp_path):
    copy = shutil.copytree(RELEASED / commit, tmp_path / "released")
    for path in copy.glob("*/sources.json"):
        path.write_text(path.read_text().replace(SECOND["place"], str(copy)))
    return copy


@pytest.fixture
def resume(commit, released):
    """Starts a folder's peer as another user, where the others remember it, with no --join.

    The recorded ports may be anyone's by now, so each is swapped for one that is held until its peer starts.
    A signed address can't be swapped, and is left out.
    """
    with ExitStack() as closing:
        held = {name: closing.enter_context(socket.socket()) for name in RECORDED[commit]["folders"]}
        for sock in held.values():
            sock.bind(("127.0.0.1", 0))
        addresses = {name: f"127.0.0.1:{sock.getsockname()[1]}" for name, sock in held.items()}
        moved = {FOLDERS[name]["address"]: address for name, address in addresses.items()}
        for path in released.glob("*/members.json"):
            members = json.loads(path.read_text())
            path.write_text(
                json.dumps(members | {"addresses": [moved.get(a, a) for a in members["addresses"]]})
            )
        for path in released.glob("*/register.json"):
            register = json.loads(path.read_text())
            deeds = [deed for deed in register["deeds"] if b"Whereabouts" not in base64.b64decode(deed[0])]
            dialled = [moved[old] for old in register["dialled"]]
            path.write_text(json.dumps(register | {"deeds": deeds, "dialled": dialled}))

        def start(name, config=None, *flags):
            held[name].close()
            files = [f"--data={released / name}.csv", *([f"--config={released / config}"] if config else [])]
            flags = [*files, f"--listen={addresses[name]}", "--threads=1", *flags]
            peer = LocalPeer(released / name, flags, in_its_own_home(released / f"home of {name}"))
            closing.callback(peer.stop)
            return peer

        start.addresses = addresses
        yield start


def is_as_recorded(status, name):
    recorded = FOLDERS[name]
    return (status.run, status.round, status.model_hash) == (
        recorded["run"],
        recorded["round"],
        recorded["hash"],
    )


def assert_recorded_answers(answers, name):
    assert_same_answers(answers, FOLDERS[name]["answers"])


def assert_same_answers(answers, recorded):
    assert [answer["label"] for answer in answers] == [answer["label"] for answer in recorded]
    scores = [answer["score"] for answer in recorded]
    assert [answer["score"] for answer in answers] == pytest.approx(scores, abs=SCORE_TOLERANCE)


def printed(capsys, *words):
    capsys.readouterr()
    run_command([*words, "--json"])
    return json.loads(capsys.readouterr().out)


def predicted(capsys, source):
    return printed(capsys, "predict", source, *TEXTS)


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
    assert status.privacy.epsilon == pytest.approx(FIRST["epsilon_spent"], rel=0.01)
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
    scores = read_checkpoint(RELEASED / "245dd94/finished" / "checkpoint").state.scores
    listed = sum(pair.rows for pair in scores.commonest_confusions)
    assert listed == round(scores.rows * (1 - scores.accuracy)) > 0


def test_the_export_gives_the_recorded_answers_in_the_stock_pipeline(released, tmp_path):
    import transformers

    run_command(["export", str(tmp_path / "exported"), f"--state-dir={released / 'adapted'}"])
    stock = transformers.pipeline("text-classification", str(tmp_path / "exported"))
    assert_recorded_answers(stock(TEXTS, truncation=True), "adapted")


def holds(found, recorded):
    """Whether all that was recorded is still said. Fields may have been added."""
    if isinstance(recorded, dict):
        return all(field in found and holds(found[field], one) for field, one in recorded.items())
    if isinstance(recorded, list):
        return len(found) == len(recorded) and all(map(holds, found, recorded))
    return found == recorded


def assert_serves_as_recorded(peer, capsys):
    recorded, status = FOLDERS[peer.state_dir.name], peer.status()
    served = recorded["status"]["served_version"]
    assert (status.served_version, status.pinned) == (served, recorded["status"]["pinned"])
    assert [one.version for one in status.versions[:2]] == list(recorded["answers"])
    answers = predicted(capsys, f"--from={peer.url}")
    assert_same_answers(answers, recorded["answers"][served])
    assert {answer["model"] for answer in answers} == {served}


def rest_and_then_retrain(peers, capsys):
    """The first peer is pinned, and the last one asks."""
    recorded = FOLDERS[peers[0].state_dir.name]
    run, versions = recorded["status"]["run"], list(recorded["answers"])

    def at_rest(seen):
        states = {one.state for status in seen for one in (status, *status.members)}
        return all_see_each_other(seen) and states == {"done"}

    for peer, status in zip(peers, until(peers, at_rest, "every member ready"), strict=True):
        assert (status.run, [one.version for one in status.versions]) == (run, versions)
        assert_serves_as_recorded(peer, capsys)
    run_command(["retrain", f"--state-dir={peers[-1].state_dir}"])
    statuses = until(
        peers,
        lambda seen: at_rest(seen) and all(one.versions[-1].version not in versions for one in seen),
        "a new version",
    )
    for status in statuses:  # a run that had begun by itself would be counted here
        assert (status.run, [one.version for one in status.versions[:-1]]) == (run + 1, versions)
        assert sorted(status.versions[-1].members) == sorted(peer.state_dir.name for peer in peers)
    assert_serves_as_recorded(peers[0], capsys)
    return statuses


@of_the_second_release
@pytest.mark.parametrize("name", SECOND["folders"])
def test_both_versions_the_pin_and_the_audit_record_open_as_recorded(name, released, capsys):
    recorded, folder = FOLDERS[name], f"--state-dir={released / name}"
    assert holds(printed(capsys, "models", folder), recorded["versions"])
    assert [one["event"] for one in printed(capsys, "audit", folder)] == recorded["events"]


@of_the_second_release
@pytest.mark.parametrize("name", ["eraser", "keyed", "founder"])
def test_the_pinned_version_and_the_newer_one_give_the_recorded_answers(name, released, capsys):
    (pinned, its_answers), (newer, newer_answers) = FOLDERS[name]["answers"].items()
    model = fedp2p.load(released / name)
    assert model.version == pinned
    assert_same_answers(
        [{"label": one.label, "score": one.score} for one in model.predict(TEXTS)], its_answers
    )
    answers = printed(capsys, "predict", f"--state-dir={released / name}", f"--version={newer}", *TEXTS)
    assert_same_answers(answers, newer_answers)


@of_the_second_release
def test_an_open_federation_resumes_after_one_accept_each_and_does_not_repeat_its_erasure(
    resume, released, capsys
):
    def receipts():
        return [printed(capsys, "models", "receipt", f"--state-dir={released / name}") for name in names]

    names = ("eraser", "asker")
    before = receipts()
    for receipt in before:
        assert receipt["version"] == FOLDERS["eraser"]["status"]["erasure"]["version"]
        assert [one["name"] for one in receipt["members"] if one["dropped_at"]] == sorted(names)
    peers = [resume(name) for name in names]
    for status in until(peers, lambda seen: all(one.pending for one in seen), "each asking"):
        assert len(status.members) == 1 and status.served_version
        run_command(["accept", status.pending[0].name, f"--state-dir={released / status.name}"])
    assert all(status.privacy.closed for status in rest_and_then_retrain(peers, capsys))
    assert receipts() == before


@of_the_second_release
def test_a_keyed_folder_resumes_with_what_it_spent_and_retrains_on_a_higher_total(resume, released, capsys):
    peer = resume("keyed", None, f"--key-file={released / 'key.txt'}", "--min-peers=1", "--epsilon=12")
    (status,) = until([peer], agree_on_the_end, "the model served")
    spent = FOLDERS["keyed"]["epsilon_spent"]
    assert status.privacy.closed and status.privacy.epsilon == pytest.approx(spent, rel=0.01)
    (status,) = rest_and_then_retrain([peer], capsys)
    assert spent + 1 < status.privacy.epsilon <= 12


@of_the_second_release
def test_an_invite_only_register_opens_with_its_signed_addresses(released, capsys):
    for name in SECOND["fingerprints"]:
        members = printed(capsys, "members", f"--state-dir={released / name}")
        assert {one["name"]: one["fingerprint"] for one in members} == SECOND["fingerprints"]
        assert [one["name"] for one in members if one["admin"]] == ["founder"]


@of_the_second_release
def test_invited_members_resume_and_only_the_open_invitation_admits(resume, released, capsys):
    def invitation(name):
        issued = Invitation.parse(SECOND["invitations"][name])
        return f"--invitation={structs.replace(issued, addresses=(resume.addresses['founder'],)).code}"

    founder = resume("founder")
    statuses = rest_and_then_retrain([founder, resume("south")], capsys)
    assert all(status.privacy.closed for status in statuses)
    with pytest.raises(fedp2p.Failure, match="has been used"):
        run_command(["check", invitation("south")])
    with ExitStack() as closing:
        east = LocalPeer(released / "newcomer", [invitation("east"), "--threads=1"])
        closing.callback(east.stop)
        _, status = until([founder, east], lambda seen: len(seen[0].members) == 3, "the newcomer admitted")
    assert status.name == "east"


@of_the_second_release
@pytest.mark.parametrize("name", SECOND["exports"])
def test_an_export_gives_the_recorded_answers(name, released, capsys):
    answers = predicted(capsys, f"--state-dir={released / name}")
    assert_same_answers(answers, SECOND["exports"][name])
    assert answers[0]["model"] == SECOND["exports"][name][0]["model"]


@of_the_second_release
@pytest.mark.parametrize("name", ["onnx", "south"])
async def test_its_answers_are_counted_with_no_validation_rows_beside_them(name, released):
    async with port(fedp2p.load(released / name)) as site:
        await site.ask(TEXTS[:1])
        found = await site.scrape()
    assert found["compared_texts", "recent"] == 1 and ("compared_texts", "validation") not in found

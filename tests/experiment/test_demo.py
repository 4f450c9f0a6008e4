import json
import os
import stat
from types import SimpleNamespace

import pytest

from fedp2p.cli.main import run_command
from fedp2p.data.dataset import SAMPLE_TRAIN
from fedp2p.data.reading import read_texts
from fedp2p.errors import BadInput, Failure
from fedp2p.experiment import demo as demo_module
from fedp2p.experiment.demo import KEPT_DEMOS, fresh_folder, trainers_that_fit
from fedp2p.storage import registry
from tests.finished_demo import SHORT_PLAN, FinishedDemo
from tests.status.made_up import bare

LABELS = ["billing", "delivery", "technical"]
METRICS = {"round", "loss", "accuracy", "macro_f1", "majority_accuracy"}
GIGABYTE = 10**9


def assert_one_useful_model(peers):
    assert {(peer["state"], peer["model_hash"]) for peer in peers} == {("done", peers[0]["model_hash"])}
    assert peers[0]["test"]["accuracy"] > peers[0]["test"]["majority_accuracy"] + 0.15


def test_json_holds_each_peers_last_status(finished_demo):
    names = ["peer1", "peer2", "peer3"]
    assert finished_demo.printed.keys() == {"seconds", "peers"}
    assert [peer["name"] for peer in finished_demo.peers] == names
    assert_one_useful_model(finished_demo.peers)
    for peer in finished_demo.peers:
        assert (peer["federation"], peer["mode"], peer["labels"]) == ("default", "aggregate", LABELS)
        assert peer["round"] == peer["rounds"] > 1
        assert peer["detail"]
        assert peer["aggregator"] in names
        assert [member["name"] for member in peer["members"]] == names
        assert all(member.keys() >= {"name", "address", "state"} for member in peer["members"])
        assert all(member["round"] for member in peer["members"])
        assert peer["refused"] == peer["pending"] == []
        assert len(peer["history"]) > 1
        assert all(scores.keys() >= METRICS for scores in (peer["metrics"], peer["test"], *peer["history"]))
        assert min(peer["traffic"]["sent_bytes"], peer["traffic"]["received_bytes"]) > 0
        assert peer["privacy"].items() >= {"closed": True, "masked": True, "epsilon": None}.items()
        assert peer["comparison"]["shared"] == peer["test"]
        assert peer["comparison"]["gain"]["shared"] == pytest.approx(peer["test"]["accuracy"])
        assert peer["test"]["calibration_error"] < 0.2


def test_the_same_seed_gives_the_same_model(finished_demo, tmp_path):
    assert FinishedDemo.run(tmp_path).peers[0]["model_hash"] == finished_demo.peers[0]["model_hash"]


def test_every_log_ends_with_how_to_use_the_model(finished_demo):
    logs = [(finished_demo.state_dir, finished_demo.log)]
    logs += [(path.with_suffix(""), path.read_text()) for path in finished_demo.out.glob("peer*.log")]
    assert len(logs) == 4
    for state_dir, log in logs:
        *_, before_last, last = log.splitlines()
        assert f"fedp2p predict --state-dir {state_dir} " in last
        assert "fedp2p predict" not in before_last
        assert "Traceback" not in log


def test_no_text_is_in_a_log_a_status_or_a_state_folder(finished_demo):
    texts = [text.encode() for text in read_texts(SAMPLE_TRAIN, None)]
    files = [path for path in finished_demo.out.parent.rglob("*") if path.is_file()]
    assert {"stdout", "stderr", "peer1.log", "checkpoint"} <= {path.name for path in files}
    holding = {path.name for path in files if any(map(path.read_bytes().__contains__, texts))}
    assert holding == {"shard1.csv", "shard2.csv", "shard3.csv"}


def test_only_the_owner_can_read_state_and_cache(finished_demo):
    folders = [finished_demo.home, finished_demo.state_dir, finished_demo.out / "cache"]
    assert all(any(folder.iterdir()) for folder in folders)
    paths = [finished_demo.out, *folders, *(path for folder in folders for path in folder.rglob("*"))]
    assert [path for path in paths if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)] == []


def test_gossip_reaches_one_model_with_no_aggregator(tmp_path):
    peers = FinishedDemo.run(tmp_path, "--mode=gossip", "--masking=required", "--split=one-class").peers
    assert_one_useful_model(peers)
    assert all(peer["aggregator"] is None and peer["gossip"]["exchanges"] > 0 for peer in peers)
    assert {(peer["privacy"]["masked"], peer["privacy"]["hidden_among"]) for peer in peers} == {(True, 2)}


def test_a_private_run_reports_and_records_its_budget(tmp_path):
    demo = FinishedDemo.run(tmp_path, "--epsilon=8", "--epochs=20")
    assert len({peer["model_hash"] for peer in demo.peers}) == 1
    for peer in demo.peers:
        assert 7 < peer["privacy"]["epsilon"] <= 8
        assert peer["privacy"]["masked"]
        assert peer["comparison"] is None
        assert peer["data"]["dropped"] == 0 and "row count" in peer["privacy"]["limits"][-1]
        assert json.loads((demo.out / peer["name"] / "ledger.json").read_text())


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--labels=billing,delivery,weather"], "no row has the label weather"),
        (["--peers=2", "--masking=required"], "needs --peers 3"),
        (["--strategy=guesswork"], "guesswork"),
        (["--model=./absent"], "is not a folder"),
        (["--peers=1", "--device=abacus"], "abacus"),  # only the peer's learner can tell
    ],
)
def test_a_demo_that_could_never_finish_is_refused(flags, reason, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    with pytest.raises(BadInput, match=reason):
        run_command(["demo", *SHORT_PLAN, *flags])


LASTING = {"peer1/checkpoint", "peer2/checkpoint", "peer2/ledger.json", "peer1.log"}
BULKY = {"cache/encoder/pooled", "shard1.csv", "shard2.csv", "test/shard1.csv"}


def past_demo(time):
    folder = fresh_folder()
    for name in LASTING | BULKY:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    os.utime(folder, (time, time))
    return folder


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def test_older_demos_lose_their_caches_and_shards_and_keep_their_models():
    folders = [past_demo(time) for time in range(KEPT_DEMOS + 4)]
    assert list(map(files_in, folders)) == [LASTING] * 3 + [LASTING | BULKY] * (KEPT_DEMOS + 1)


def test_an_older_demo_loses_nothing_while_any_of_its_peers_runs():
    oldest = past_demo(0)
    registry.register(oldest / "peer2", "http://127.0.0.1:1")
    later = [past_demo(time) for time in range(1, KEPT_DEMOS + 3)]
    assert (files_in(oldest), files_in(later[0])) == (LASTING | BULKY, LASTING)


@pytest.mark.parametrize("states", [("failed", "waiting"), ("training", "failed"), ("done", "failed")])
def test_a_failed_peer_ends_the_demo_with_its_cause(states, monkeypatch):
    monkeypatch.setattr(demo_module, "POLL_S", 0)
    monkeypatch.setattr(demo_module, "STUCK_AFTER_S", -1)  # so that a failure that is missed hangs nothing

    def peer(state):
        status = bare(state=state, detail=f"why it is {state}")
        return SimpleNamespace(status=lambda: status, check_running=lambda: None, log_path=f"{state}.log")

    with pytest.raises(Failure, match=r"ward-2 failed: why it is failed; see failed\.log"):
        demo_module._await_end(list(map(peer, states)))


@pytest.mark.parametrize(("free_gigabytes", "trainers"), [(1, 1), (18, 1), (22, 2), (26, 3), (1000, 5)])
def test_as_many_peers_train_at_once_as_fit_in_memory(free_gigabytes, trainers):
    assert trainers_that_fit(5, GIGABYTE // 2, free_gigabytes * GIGABYTE) == trainers

"""How a real peer starts, serves and stops."""

import signal
from contextlib import closing

from fedp2p.data.dataset import SAMPLE_TEST, SAMPLE_TRAIN
from fedp2p.status.client import request_predictions
from fedp2p.storage.checkpoint import NEWEST, read_checkpoint
from fedp2p.storage.versions import VersionStore
from tests.finished_demo import SHORT_PLAN
from tests.harness.federation import PATIENCE_S, Federation, agree_on_the_end, processes_of, until


def test_a_lone_peer_says_what_it_waits_for_and_why_another_is_no_member(federation):
    lone = federation.start("lone", f"--data={SAMPLE_TRAIN}", "--max-length=64")
    (status,) = until([lone], lambda seen: seen[0].state == "waiting", "it waiting")
    assert status.detail.startswith("1 of 2 peers with data is here")
    assert "--join" in status.detail
    until([lone], lambda _: status.detail in lone.log_path.read_text(), "the same in its log")

    other = federation.start("other", f"--data={SAMPLE_TEST}", "--max-length=32")
    statuses = until([lone, other], lambda seen: all(one.refused for one in seen), "both refusing")
    assert [status.refused[0].address for status in statuses] == ["127.0.0.1", lone.address]
    assert statuses[0].refused[0].reason.startswith("max-length differs: 64 here, 32 there")
    assert "(max-length differs: 32 here, 64 there)" in statuses[1].refused[0].reason
    assert [len(status.members) for status in statuses] == [1, 1]
    assert "max-length differs" in statuses[0].detail


def test_one_peer_learns_alone_exits_when_done_and_may_change_its_plan(federation):
    flags = [f"--data={SAMPLE_TRAIN}", f"--test={SAMPLE_TEST}", "--min-peers=1", "--epochs=3"]
    peer = federation.start("alone", *flags, "--exit-when-done")
    assert peer.process.wait(PATIENCE_S) == 0
    *_, scores, last = peer.log_path.read_text().splitlines()
    assert "test scores of model" in scores
    assert "use the model with: fedp2p predict" in last
    state = read_checkpoint(peer.state_dir / NEWEST).state
    assert state.done
    assert state.model.body.any()
    assert state.scores.accuracy > state.scores.majority_accuracy

    peer = federation.restart("alone", "--tune=head")
    assert peer.process.wait(PATIENCE_S) == 0
    assert "--tune was lora, and is now head" in peer.log_path.read_text()
    first, second = (VersionStore(peer.state_dir).open(number) for number in "12")
    assert first.model.hash == state.model_hash and second.model.body.size == 0


def test_a_peer_with_no_data_fetches_and_serves_the_model_and_signals_leave_politely(finished_demo, tmp_path):
    with closing(Federation(tmp_path, *SHORT_PLAN)) as federation:
        holder, follower = finished_demo.serve_in(federation, "holder"), federation.start("follower")
        statuses = until([holder, follower], agree_on_the_end, "the model fetched")
        assert statuses[1].model_hash == finished_demo.peers[0]["model_hash"]
        (prediction,) = request_predictions(follower.url, ["You charged my card twice this month."])
        usage = follower.status().usage
        assert usage.answers.labels == ((prediction.label, 1),) and usage.drift.validation.texts > 0
        assert prediction.label == "billing"

        learners = [processes_of(peer)[1] for peer in (holder, follower)]
        holder.process.send_signal(signal.SIGTERM)
        assert holder.process.wait(PATIENCE_S) == 0
        (status,) = until([follower], lambda seen: len(seen[0].members) == 1, "the holder gone")
        assert (status.state, status.refused) == ("done", ())
        follower.process.send_signal(signal.SIGINT)
        assert follower.process.wait(PATIENCE_S) == 0
    assert not any(learner.is_running() for learner in learners)
    assert "holder left" in follower.log_path.read_text()
    for peer in (holder, follower):
        *_, before_last, last = peer.log_path.read_text().splitlines()
        assert ("use the model" in before_last, "use the model" in last) == (False, True)

"""Real processes are killed in one run, which is too long to end under any test."""

from fedp2p.data.dataset import SAMPLE_TRAIN
from fedp2p.storage.checkpoint import NEWEST, read_checkpoint
from tests.harness.federation import all_see_each_other, kill, past_round, processes_of, shards_of, until


def train_as_one(statuses):
    views = {(status.state, status.aggregator, status.model_hash) for status in statuses}
    return all_see_each_other(statuses) and len(views) == 1 and statuses[0].state == "training"


def go_on(peers):
    reached = until(peers, train_as_one, "one model in training")[0].round
    until(peers, past_round(reached + 2), "more rounds")
    return until(peers, train_as_one, "one model in training")[0]


def saved_round(peer):
    checkpoint = read_checkpoint(peer.state_dir / NEWEST)
    return checkpoint.state.progress.round if checkpoint else 0


def test_a_run_outlives_its_aggregator_a_learner_and_a_power_cut(federation, tmp_path):
    for shard in shards_of(SAMPLE_TRAIN, 3, tmp_path):
        federation.start(shard.stem, f"--data={shard}", "--min-peers=3", "--epochs=100000", "--batch-size=12")
    aggregator = go_on(federation.running).aggregator

    kill(federation.peers[aggregator])
    assert go_on(federation.running).aggregator != aggregator
    federation.restart(aggregator)

    bereaved = next(peer for name, peer in federation.peers.items() if name != aggregator)
    learner = processes_of(bereaved)[1]
    earlier = len(bereaved.log_path.read_text())
    learner.kill()
    until([bereaved], lambda _: "sits out" in bereaved.log_path.read_text()[earlier:], "its learner missed")
    reached = go_on(federation.running).round
    assert len(federation.running) == 3
    assert [process.pid != learner.pid for process in processes_of(bereaved)[1:]] == [True]

    until([bereaved], lambda _: saved_round(bereaved) >= reached, "a checkpoint")
    kill(*federation.running)
    saved = max(map(saved_round, federation.peers.values()))
    for name in federation.peers:
        federation.restart(name)
    assert (
        max(status.round for status in until(federation.running, bool, "all listening")) >= saved >= reached
    )
    resumed = go_on(federation.running)
    assert resumed.run == 1
    assert len(resumed.members) == 3
    assert not any("Traceback" in peer.log_path.read_text() for peer in federation.running)

"""Federations with more labels than fit on a heartbeat or in a confusion matrix."""

import asyncio
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs

from fedp2p.config.plan import MAX_LABEL_CHARS, MAX_LABELS, Plan
from fedp2p.network import wire
from fedp2p.network.mesh.link import MAX_URGENT_BYTES
from fedp2p.protocol.membership.schemas import SchemaFetcher
from fedp2p.protocol.messages import AskSchema, Ping, SchemaReply
from fedp2p.protocol.state import snapshot
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.scores.metrics import ClassScore, metrics_from
from fedp2p.tasks.labels.task import OneLabel
from tests.harness.network import Conditions
from tests.harness.states import changed
from tests.simulated import aggregator_of, detail, federation, others, record_terms, simulated

LABELS = tuple(f"topic {k:03}" for k in range(240))
HOLDINGS = LABELS[:120], LABELS[60:180], LABELS[120:]
LONGEST = tuple(chr(0x20000 + k) * MAX_LABEL_CHARS for k in range(MAX_LABELS + 1))


def know_all_labels(world):
    held = sorted(host.learner.holdings.schema for host in world.hosts)
    return all(sorted(member.schema for member in host.membership.live) == held for host in world.hosts)


@pytest.mark.parametrize("plan", [{}, {"mode": "gossip"}, {"robust": "median"}], ids=str)
@simulated
async def test_hundreds_of_labels_train_and_are_scored_as_if_pooled(plan):
    world = federation(*HOLDINGS, rows=240, epochs=1, batch_size=240, min_peers=3, **plan)
    world.network.meter = Counter()
    await world.until(lambda: world.settled)
    state = world.hosts[0].state
    scores = state.scores
    pooled = metrics_from(sum(host.learner.tally(state.model) for host in world.hosts), LABELS, 0)
    assert state.model.labels == LABELS and scores.confusion == () and len(scores.classes) == len(LABELS)
    assert (scores.rows, scores.accuracy) == (720, pytest.approx(pooled.accuracy))
    assert len(set(scores.commonest_confusions) & set(pooled.commonest_confusions)) >= 20
    assert not any(one.commonest_confusions for one in state.scoring.history)


@pytest.mark.parametrize("mode", ["aggregate", "gossip"])
@pytest.mark.parametrize("labels", [LABELS[:3], LABELS], ids=["few", "many"])
@simulated
async def test_noisy_scores_list_no_confusions(mode, labels):
    world = federation(labels, labels, rows=960, epochs=2, epsilon=8.0, mode=mode)
    await world.until(lambda: world.settled)
    scores = world.hosts[0].state.scores
    assert scores.rows == pytest.approx(1920, rel=0.1) and scores.accuracy < 1
    assert scores.commonest_confusions == ()


@simulated
async def test_long_lists_of_labels_are_sent_once_and_ride_on_no_heartbeat():
    holdings = [LONGEST[:MAX_LABELS], LONGEST[1:], LONGEST[1:], LONGEST[1:]]
    world = federation(*holdings, rows=MAX_LABELS, min_peers=9)
    heartbeats, lists = [], []

    def tap(address, request, reply):
        if isinstance(request.message, Ping):
            heartbeats.extend(len(wire.encode(envelope)) for envelope in (request, reply))
        if isinstance(reply.message, SchemaReply):
            lists.append(address)

    world.network.taps.append(tap)
    await world.until(lambda: know_all_labels(world), 10)
    await asyncio.sleep(10)
    assert len(lists) <= 6 and max(heartbeats) < MAX_URGENT_BYTES / 8
    assert not world.hosts[0].membership.has_news


@simulated
async def test_labels_arrive_over_a_lossy_network_and_too_many_are_explained():
    world = federation(LONGEST[:MAX_LABELS], LONGEST[1:], rows=MAX_LABELS)
    world.network.conditions = Conditions(loss=0.3, duplication=0.2)
    await world.until(lambda: all("2,001 labels, and the limit" in detail(host) for host in world.hosts), 60)


@simulated
async def test_labels_that_do_not_match_their_digest_are_not_taken(monkeypatch):
    monkeypatch.setattr(SchemaFetcher, "answer", lambda *_: SchemaReply(LABELS))
    world = federation(*HOLDINGS[:2], rows=120)
    await asyncio.sleep(10)
    assert "to finish preparing" in detail(world.hosts[0])
    monkeypatch.undo()
    await world.until(lambda: know_all_labels(world), 5)


@simulated
async def test_a_restarted_aggregator_sums_nothing_until_it_has_every_members_labels(monkeypatch):
    everything = LABELS[:100]
    world = federation(everything, everything[1:], everything[2:], rows=100, epochs=30, min_peers=3)
    await world.until(lambda: world.hosts[0].round >= 10)
    leader, call = aggregator_of(world), world.network.call
    slow = others(world, leader)[-1]

    async def delaying(caller, address, envelope, timeout_s):
        if isinstance(envelope.message, AskSchema) and address == slow.address:
            await asyncio.sleep(5)
        return await call(caller, address, envelope, timeout_s)

    monkeypatch.setattr(world.network, "call", delaying)
    leader.crash()
    leader.prepare_s = 0.0
    leader.start()
    terms = record_terms(world)
    await world.until(lambda: len(terms) > 6)
    assert {len(announcement.roster) for _, announcement, _ in terms} == {3}


@simulated
async def test_a_state_with_the_longest_labels_fits_a_snapshot():
    world = federation("ab", "ab", epochs=1)
    await world.until(lambda: world.settled)
    state, labels = world.hosts[0].state, LONGEST[:MAX_LABELS]
    classes = tuple(ClassScore(label, 0.5, 0.5, 0.5, 10**6) for label in labels)
    scores, model = (
        structs.replace(state.scoring.latest, classes=classes),
        Classifier.blank(world.shape, labels),
    )
    state = replace(state, model=model, served=model, ranges=np.ones(model.values.size, np.float32))
    state = changed(state, latest=scores, served=scores, best=scores)
    assert snapshot.decode(np.concatenate(snapshot.encode(state)), OneLabel(Plan())).scoring == state.scoring

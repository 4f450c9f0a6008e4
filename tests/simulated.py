"""Shorthand for tests that run the real protocol in virtual time."""

import functools

import numpy as np

from fedp2p.config.plan import Plan
from fedp2p.experiment.simulation.clock import run_in_virtual_time
from fedp2p.protocol.concurrency import now
from fedp2p.protocol.events import Linked
from fedp2p.protocol.messages import Contribute, Term
from fedp2p.protocol.sums.kinds import CHECKSUM_BYTES
from fedp2p.tasks.classifier import ridge
from fedp2p.tasks.classifier.model import Classifier
from tests.harness.referee import Referee, pooled_accuracy
from tests.harness.toy import SIGNED_BODY
from tests.harness.world import World


def simulated(test):
    @functools.wraps(test)
    def run(*arguments, **named):
        run_in_virtual_time(test(*arguments, **named))

    return run


def federation(*holdings, seed=0, rows=40, call_s=0.3, min_peers=2, **plan):
    """A started peer for each string of labels; an empty one has no data."""
    world = World(Plan(**{"wide": 0, "epochs": 8, "rate": 0.05, **plan}), seed, min_peers)
    for labels in holdings:
        world.add(labels, rows, call_s).start()
    return world


def aggregator_of(world):
    elected = world.running[0].aggregator.elected
    return next(host for host in world.hosts if host.up and host.membership.me.id == elected)


def others(world, host):
    return [other for other in world.hosts if other is not host]


def detail(host):
    return host.situation.detail


def live_names(host):
    return sorted(member.name for member in host.membership.live)


def warnings(host):
    return "; ".join(host.situation.warnings)


def accuracy(world):
    return pooled_accuracy(world.running[0].state.model, world.hosts)


def learnt(world):
    """Whether steps have taken the served model well beyond a head solved on the pooled rows."""
    model, learners = world.running[0].state.model, [host.learner for host in world.hosts if host.learner]
    features = np.concatenate([one.features for one in learners])
    truth = np.array([model.labels.index(label) for one in learners for label in one.labels])
    blank = Classifier.blank(model.shape, model.labels)
    solved = ridge.solve(blank, ridge.statistics([(features, truth)], features.shape[1], len(model.labels)))
    return accuracy(world) > pooled_accuracy(solved, world.hosts) + 0.1


def record_terms(world):
    """Fills with (address, announcement, bytes) as terms are handed over, less their checksums."""
    terms = []

    def tap(address, request, reply):
        if isinstance(request.message, Contribute) and isinstance(reply.message, Term):
            terms.append((address, request.message.announcement, reply.message.blob.first[:-CHECKSUM_BYTES]))

    world.network.taps.append(tap)
    return terms


def refereed(*holdings, rows=40, call_s=0.3, **plan):
    """Like `federation`, under a referee, and in gossip mode unless the plan says otherwise."""
    world = World(Plan(**{"wide": 0, "mode": "gossip", "epochs": 6, "rate": 0.05, **plan}), body=SIGNED_BODY)
    world.referee = Referee(world, sound_network=True)
    for labels in holdings:
        world.add(labels, rows, call_s).start()
    return world


def record_steps(world):
    """Fills with the time and the participants of each step in groups, as its aggregator takes it."""
    steps, made = [], set()

    def observe(host, event):
        if (
            isinstance(event, Linked)
            and event.outcome.participants.weights
            and event.state.position not in made
        ):
            made.add(event.state.position)
            steps.append((now(), event.outcome.participants.spelt_out(host.state.attendance.turns)))

    world.observers.append(observe)
    return steps

"""What the real learner makes of strange texts, of held-back rows and of several tags a text."""

import itertools
from random import Random

import numpy as np
import pytest

from fedp2p.config.plan import Plan
from fedp2p.data.dataset import EVERY_TAG, join_tags
from fedp2p.experiment.simulation.clock import run_in_virtual_time
from fedp2p.experiment.simulation.real import RealLearner
from fedp2p.strategies.learner import Turn
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.scoring import sheet_for
from tests.harness.world import World

WORDS = {
    "animal": ["dog", "cat", "horse"],
    "city": ["Paris", "London", "Rome"],
    "food": ["bread", "soup", "cheese"],
}
TAGS = tuple(WORDS)
OPENINGS = ["we saw", "think of", "look,", "there is", "I wrote about"]


def tagged(rows, seed, annotated=TAGS):
    random = Random(seed)
    tags = [[tag for tag in TAGS if random.random() < 0.4] for _ in range(rows)]
    words = [[random.choice(OPENINGS), *(random.choice(WORDS[tag]) for tag in row)] for row in tags]
    texts = [f"{' '.join(row)} at {random.randrange(99)}" for row in words]
    return texts, [[tag for tag in row if tag in annotated] for row in tags]


def prepared(worker, folder, rows, annotates=None, **plan):
    learner, (texts, tags) = worker(folder=folder, task="tags", pooling="mean", **plan), rows
    return learner, learner.prepare(texts, list(map(join_tags, tags)), 0, annotates)


def test_a_strange_text_scores_low_and_a_usual_one_keeps_its_score(worker, tiny_bert):
    rows = [
        (f"{opening} {word} at {hour}", label)
        for label, words in WORDS.items()
        for opening, word, hour in itertools.product(OPENINGS, words, range(10))
    ]
    learner = worker(folder=tiny_bert, pooling="mean")
    holdings = learner.prepare(*zip(*rows, strict=True))
    model = learner.fit_alone(Classifier.blank(holdings.shape, holdings.schema))
    texts = ["we saw dog at 11", "qzx vvk plomb", "The committee postponed its quarterly audit."]
    usual, *strange = learner.predict(model, texts).max(axis=1)
    assert usual > 0.9 and max(strange) < 0.2


def test_a_draw_changes_the_random_features_and_nothing_else(worker, task):
    learner = worker(wide=8)
    shape = learner.prepare(task.texts, task.labels).shape
    first, second = (Classifier.blank(shape, task.names, draw) for draw in (0, 2**40))
    assert first.hash != second.hash
    assert np.array_equal(learner.statistics(first), learner.statistics(second))
    assert not np.allclose(learner.statistics(first, wide=8), learner.statistics(second, wide=8))


def test_a_tag_that_is_not_annotated_has_a_gradient_that_teaches_nothing(worker, tiny_bert):
    rows = tagged(200, 0, TAGS[1:])
    biases = []
    for annotates in (None, EVERY_TAG):
        learner, holdings = prepared(worker, tiny_bert, rows, annotates, tune="head")
        blank = Classifier.blank(holdings.shape, TAGS, multi_label=True)
        even = blank.with_values(np.zeros_like(blank.values))
        gradient = even.with_values(learner.gradient(even, Turn(0, 0, 1000))).head[0]
        assert holdings.schema == TAGS[1:] and gradient[:-1].all()
        biases.append(gradient[-1])
    assert biases == pytest.approx([0, 0.5], abs=0.05)


@pytest.mark.parametrize(
    "plan",
    [
        {"epochs": 1},
        {"mode": "gossip", "tune": "head", "epochs": 1},
        {"epsilon": 50.0, "tune": "head", "epochs": 30},
    ],
    ids=["aggregate", "gossip", "private"],
)
def test_peers_that_each_annotate_some_tags_learn_them_all(plan, worker, tiny_bert):
    world = World(Plan(task="tags", pooling="mean", **plan), min_peers=3)
    for number, annotated in enumerate(itertools.combinations(TAGS, 2)):
        given = {name: value for name, value in plan.items() if name in ("tune", "epsilon")}
        learner, holdings = prepared(worker, tiny_bert, tagged(150, number, annotated), **given)
        world.shape = holdings.shape
        world.add_host(RealLearner(learner, holdings, Random(number)))

    async def to_the_end():
        for host in world.hosts:
            host.start()
        await world.until(lambda: world.settled)
        return world.hosts[0].state

    state, (texts, tags) = run_in_virtual_time(to_the_end()), tagged(100, 9)
    sheet = sheet_for(TAGS, state.served.calibration, tags, [True] * 3)
    sheet.add(learner.predict(state.served, texts))
    assert [] in tags and len(state.served.calibration.thresholds) == 3
    assert min(sheet.metrics(0).micro_f1, state.scores.micro_f1) > (0.7 if "epsilon" in plan else 0.93)

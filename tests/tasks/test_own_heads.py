"""Members' own heads, from the real worker on made-up features. A text is a topic's number and a row's."""

import weakref
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
import torch
from msgspec import structs

from fedp2p.answers import Predictions
from fedp2p.config.plan import Plan, settle
from fedp2p.daemon.own_rows import OwnRows
from fedp2p.daemon.versions.answering import Answerer
from fedp2p.data.dataset import join_tags
from fedp2p.data.spelling import merged
from fedp2p.learner.batching import BatchLoader
from fedp2p.learner.process.channel import SharedCounters
from fedp2p.learner.rows import Rows
from fedp2p.learner.settings import LearnerSettings
from fedp2p.model import Shape
from fedp2p.storage.versions import Version
from fedp2p.tasks.choice import built_in_task
from fedp2p.tasks.classifier.lists import label_lists
from fedp2p.tasks.classifier.network import ClassifierParameters
from fedp2p.tasks.labels.worker import LabelWorker
from fedp2p.tasks.own.records import Company
from fedp2p.tasks.tags.worker import TagWorker
from tests.storage import made_up

WIDTH, TOPICS, NONSENSE = 64, 12, 12
CENTRES = (
    np.random.default_rng(0).normal(size=(TOPICS + 1, WIDTH)) * np.append(np.full(TOPICS, 0.5), 3)[:, None]
)
FINE = {topic: f"fine {topic:02}" for topic in range(TOPICS)}
COARSE = {topic: f"coarse {topic // 4}" for topic in range(TOPICS)}
RENAMED = {topic: f"queue {topic}" for topic in range(8)}


@cache
def vector(topic, row):
    return (CENTRES[topic] + np.random.default_rng([topic, row]).normal(size=WIDTH)).astype(np.float32)


class MadeUpBackbone:
    body = SimpleNamespace(shape=Shape(0, WIDTH))
    frozen = SimpleNamespace(make_room=lambda *_: None)
    reader = SimpleNamespace(read=lambda text: (np.array(text.split()[:2], int), False))
    max_tokens = 8

    def __init__(self, blur):
        self._lost = (blur * CENTRES).astype(np.float32)

    def parameters(self, model):
        head = torch.tensor(model.head, requires_grad=False)
        basis = model.outlier_basis if model.outlier_basis.size else np.zeros((2, WIDTH), np.float32)
        arrays = map(
            torch.tensor, (model.feature_scaling, model.wide, np.zeros((0, WIDTH), np.float32), basis)
        )
        return ClassifierParameters(head, {}, head, True, *arrays, model.calibration)

    def features(self, _, rows, afresh=False):
        return torch.tensor(np.array([vector(*row.tolist()) - self._lost[row[0]] for row in rows]))


@cache
def text_of(topic, row):
    """Words make each text unlike the others."""
    return f"{topic} {row} {np.random.default_rng([row, topic]).bytes(20).hex()}"


def rows_of(names, each, first):
    counts = each if isinstance(each, dict) else dict.fromkeys(names, each)
    pairs = [(topic, row) for topic in names for row in range(first, first + counts[topic])]
    return [text_of(*pair) for pair in pairs], [names[topic] for topic, _ in pairs]


class Members:
    """They solve the shared head as a run would. Each has its labels by topic, and its rows of each."""

    def __init__(self, *holdings, blur=0.0, **plan):
        self._backbone, self.heads = MadeUpBackbone(blur), cache(self._fitted)
        self.task, self.names = built_in_task(settle(Plan(wide=0, **plan))), [names for names, _ in holdings]
        self.workers = [self._worker(*rows_of(*one, 1000 * place)) for place, one in enumerate(holdings)]
        schemas = [worker.schema for worker in self.workers]
        held = [
            [
                label
                for label in one.schema
                if label not in one._rare or sum(label in it for it in schemas) > 1
            ]
            for one in self.workers
        ]
        self.untrained, self.scores = len(merged(held)) < 2, None
        self.model = self.task.blank(
            Shape(0, WIDTH), labels := merged(schemas if self.untrained else held), 0
        )
        if not self.untrained:
            givers = [worker for worker, labels in zip(self.workers, held, strict=True) if labels]
            model = type(self.model)(**vars(self.model) | {"lists": label_lists(labels, held)})
            model = self.task.solve(model, sum(worker.statistics(model) for worker in givers), 0)
            scored = self.task.scored(model, sum(worker.score(model) for worker in givers), 0)
            self.model, self.scores = scored.model, scored.scores

    def _worker(self, texts, labels):
        worker = object.__new__(TagWorker if self.task.plan.multi_label else LabelWorker)
        worker.task, worker.backbone, worker._settings = self.task, self._backbone, LearnerSettings()
        worker.loader, worker._cached = BatchLoader(SharedCounters(), torch.device("cpu")), list
        worker.prepare(texts, labels)
        return worker

    def _fitted(self, member):
        others = {f"m{place}": one.schema for place, one in enumerate(self.workers) if place != member}
        company = Company(
            labels=others, untrained=self.untrained, has_trained=not self.untrained, metrics=self.scores
        )
        return self.workers[member].fit_own(self.model, company, False)

    def served(self, member):
        heads = self.heads(member)
        return self.model if heads.auto == "shared" else heads.heads[heads.auto].on(self.model)

    def alone(self, member):
        return self.workers[member].fit_alone(self.model)

    def tried(self, model, names):
        """Whether each of many new rows gets its labels and no other, and its best score."""
        texts, labels = rows_of(names, 100, 10**6)
        scores = self.workers[0].predict(model, texts)
        given = [join_tags(np.array(model.labels)[row]) for row in model.calibration.chosen(scores)]
        return np.equal(given, labels), scores.max(axis=1)

    def accuracy(self, model, names):
        return self.tried(model, names)[0].mean()


@pytest.fixture(scope="module")
def three():
    return Members((FINE, 100), (COARSE, 10), (RENAMED, 3))


@pytest.mark.parametrize(("member", "least_gain"), [(0, -0.01), (1, 0.05), (2, 0.15)])
def test_each_list_is_served_in_its_own_labels_and_gains_as_much_as_it_is_told(three, member, least_gain):
    names, heads, served = three.names[member], three.heads(member), three.served(member)
    assert heads.auto == "own" and served.labels == tuple(sorted(set(names.values())))
    right, scores = three.tried(served, names)
    gain, told = right.mean() - three.accuracy(three.alone(member), names), heads.comparisons["own"].gain
    assert gain > least_gain and abs(told.shared - told.alone - gain) < told.margin
    assert scores.mean() == pytest.approx(right.mean(), abs=0.08)
    assert np.median(three.tried(served, {NONSENSE: "nonsense"})[1]) < 0.2


def test_the_shared_model_is_scored_within_each_list_and_lacks_the_rare_labels(three):
    assert three.scores.accuracy > 0.9 and not set(three.model.labels) & set(RENAMED.values())
    assert three.heads(1).comparisons["shared"].shared.accuracy < 0.5


def test_a_member_sees_what_the_others_would_call_its_rows(three):
    found = {one.label: one.counterparts for one in three.heads(2).correspondence}
    for member, names, least in (("m0", FINE, 8), ("m1", COARSE, 6)):
        likeliest = [
            next(one.label for one in found[label] if one.members == (member,)) for label in RENAMED.values()
        ]
        assert np.equal(likeliest, [names[topic] for topic in RENAMED]).sum() >= least


def test_the_encoder_is_not_taught_to_tell_synonyms_apart(three):
    worker, model = three.workers[1], three.model
    rows = Rows(worker.training.tokens[:8], worker.training.labels[:8])

    def gradients(foreign_gain):
        parameters = worker.backbone.parameters(model)
        parameters.head[[label in FINE.values() for label in model.labels]] *= foreign_gain
        features = worker.backbone.features(parameters, rows.tokens).requires_grad_()
        head = parameters.head.requires_grad_()
        return torch.autograd.grad(
            worker.loss(model, parameters, features, rows, torch.Generator()), [features, head]
        )

    (to_the_encoder, to_the_head), (with_other_synonyms, _) = map(gradients, (1, -2))
    assert to_the_encoder.any() and torch.equal(to_the_encoder, with_other_synonyms)
    assert to_the_head.any(dim=1).all()  # or a label's part of a sum would be its holder's alone


def part(names, topics):
    return {topic: names[topic] for topic in topics}


@pytest.mark.parametrize(
    "topics",
    [(range(8), range(4, 12), range(12)), ([0], [1], [2]), (range(6), range(6, 12))],
    ids=["skewed", "one class each", "no label in common"],
)
def test_members_with_parts_of_one_list_answer_every_label(topics):
    members = Members(*((part(FINE, one), 150) for one in topics))
    for member in range(len(topics)):
        heads = members.heads(member)
        assert (heads.auto, heads.warnings) == ("shared", ())


def test_a_fine_list_is_told_by_the_coarse_one_that_they_are_synonyms():
    members = Members((FINE, 100), (COARSE, 10))
    (fine_rows, fine_lost), (coarse_lost, coarse_rows) = members.scores.crossings
    assert fine_lost < 0.2 * fine_rows and coarse_lost > 0.6 * coarse_rows
    assert members.heads(0).auto == "own"
    members.scores = structs.replace(members.scores, crossings=((fine_rows, fine_lost), (0, coarse_rows)))
    members.heads.cache_clear()
    assert members.heads(0).auto == "shared"


def test_a_name_for_texts_that_others_give_a_label_which_this_member_lacks():
    members = Members((FINE, 60), (FINE, 60), (part(FINE, range(2, 8)) | {1: FINE[0]}, 20))
    assert [members.heads(member).auto for member in range(3)] == ["shared", "shared", "own"]
    assert "1 label for other texts than this member does (fine 00)" in members.heads(2).warnings[0]


@pytest.mark.parametrize("rows_each", [9, 100])
def test_synonyms_are_no_parts_of_one_list_however_few_their_rows_and_beside_another_subject(rows_each):
    members = Members((part(FINE, range(8)), 100), (RENAMED, rows_each), (part(FINE, range(8, 12)), 100))
    assert [members.heads(member).auto for member in (0, 1)] == ["own", "own"]


def test_a_member_with_part_of_one_list_among_several_gets_that_whole_list():
    members = Members((part(FINE, range(8)), 40), (part(FINE, range(4, 12)), 40), (COARSE, 40))
    served = members.served(0)
    assert served.labels == tuple(FINE.values()) and members.accuracy(served, FINE) > 0.9
    assert not members.heads(0).heads["list"].holds_rows


@pytest.mark.parametrize(("name", "rows", "recall"), [("new", 6, 0.6), ("slip", 1, 0)])
def test_a_rare_label_is_added_to_the_shared_ones_for_its_holder(name, rows, recall):
    common, topic = part(FINE, range(11)), 11
    own = part(FINE, range(6)) | {topic: name}
    members = Members((own, dict.fromkeys(own, 50) | {topic: rows}), (common, 50))
    served = members.served(0)
    assert members.model.labels == tuple(common.values()) and served.labels == (*common.values(), name)
    assert members.accuracy(served, common) > members.accuracy(members.model, common) - 0.02
    head = members.heads(0).heads["list"]
    assert members.accuracy(served, {topic: name}) >= recall and head.holds_rows
    assert len(head.trial_matrix) == len(head.matrix) and head.for_trials().matrix != head.matrix


def test_rows_without_a_rare_label_are_picked_once_for_training_and_once_for_validation():
    members = Members((FINE, 30), (FINE | {0: "rare"}, dict.fromkeys(FINE, 30) | {0: 5}))
    worker, model = members.workers[1], members.model
    training, validation = (worker.rows_for(model, rows) for rows in (worker.training, worker.validation))
    assert "rare" in worker.training.labels and "rare" not in training.labels
    assert worker.rows_for(model, worker.training) is training
    assert worker.rows_for(model, worker.validation) is validation
    assert (
        "rare" in worker.rows_for(members.task.blank(model.shape, worker.schema, 0), worker.training).labels
    )


def test_the_gram_matrix_is_kept_for_its_refinements_and_no_longer():
    members = Members((FINE, 10))
    worker, model = members.workers[0], members.model
    triangle = weakref.ref(worker.statistics(model, 0, secret=1))
    worker.fit_alone(model)
    assert triangle() is not None
    worker.score(model)
    assert triangle() is None


def test_one_name_with_two_meanings_harms_neither_member_and_both_are_told():
    swapped = FINE | {0: FINE[1], 1: FINE[0]}
    members = Members((FINE, 100), (swapped, 100))
    for member, names in enumerate(members.names):
        assert "does (fine 00, fine 01)" in members.heads(member).warnings[0]
        assert (
            members.accuracy(members.served(member), names)
            > members.accuracy(members.alone(member), names) - 0.01
        )

    members = Members((FINE, 100), (swapped, 15))
    assert "does (fine 00, fine 01)" in members.heads(1).warnings[0]
    assert members.accuracy(members.served(1), swapped) > members.accuracy(members.alone(1), swapped)

    members = Members((FINE, 40), (COARSE | dict.fromkeys(range(4), FINE[11]), 20))
    for member, names in enumerate(members.names):
        assert "also has 1 label in another list (fine 11)" in members.heads(member).warnings[0]
        assert (
            members.accuracy(members.served(member), names)
            > members.accuracy(members.alone(member), names) - 0.01
        )


def test_a_small_member_with_no_company_is_told_of_no_gain():
    assert "no clear difference" in Members((COARSE, 4)).heads(0).comparisons["shared"].gain.summary


def test_with_nothing_to_share_each_head_stands_on_the_pretrained_encoder():
    members = Members((FINE, 6), (RENAMED, 6))
    heads = members.heads(1)
    assert "pretrained encoder" in heads.reason and list(heads.comparisons) == ["own"]
    assert members.accuracy(members.served(1), RENAMED) > 0.7


def test_under_epsilon_no_label_is_rare_and_the_rows_decide_nothing():
    task = built_in_task(settle(Plan(epsilon=3.0)))
    members = Members((FINE, 100), (FINE | {0: FINE[1], 1: FINE[0]}, 100))
    members.task = task
    assert not members._worker(*rows_of(RENAMED, 3, 0))._rare.rows
    members.workers[0].task = task
    heads = members.heads(0)
    assert (heads.auto, heads.warnings, heads.correspondence) == ("shared", (), ())


def test_tags_with_synonyms_are_a_list_of_their_own_and_further_tags_are_not():
    members = Members((FINE, 100), (RENAMED, 10), task="tags")
    served = members.served(1)
    assert served.multi_label and served.labels == tuple(RENAMED.values())
    assert members.accuracy(served, RENAMED) > members.accuracy(members.alone(1), RENAMED) + 0.05

    halves = [{topic: FINE[topic] if topic % 2 == half else "" for topic in FINE} for half in (0, 1)]
    assert Members(*((half, 40) for half in halves), task="tags").heads(0).auto == "shared"


async def objection_of_the_first_member(served, new):
    """Each is the `Members` of a version, and the first member has the same rows in both."""
    versions, workers = [], {}
    for number, members in enumerate((served, new), 1):
        saved = made_up.finished(number)
        state = replace(saved.state, model=members.model, served=members.model)
        provenance = structs.replace(saved.provenance, plan=members.task.plan)
        version = Version.of(replace(saved, provenance=provenance, state=state))
        versions.append(replace(version, own=msgspec.msgpack.encode(members.heads(0))))
        workers[version.name] = members.workers[0]

    async def score(servable, texts):
        name, model = servable.about.version, servable.model
        return Predictions(name, model.labels, workers[name].predict(model, texts))

    supervisor = SimpleNamespace(rows=OwnRows(new.workers[0].given))
    answerer = Answerer(None, None, supervisor, provenance, LearnerSettings(), None)
    answerer._batcher = SimpleNamespace(score=score)
    return await answerer.trial(*versions)


async def test_a_trial_gives_a_head_no_credit_for_knowing_its_few_validation_rows_by_heart():
    poor = Members((FINE, 10), (COARSE, 10), blur=0.45)
    fair, good = (Members((FINE, 10), (FINE, 10), blur=blur) for blur in (0.45, 0))
    assert [one.heads(0).auto for one in (poor, fair, good)] == ["own", "shared", "shared"]
    accuracies = [one.accuracy(one.served(0), FINE) for one in (poor, fair, good)]
    assert accuracies == sorted(accuracies)
    assert "are right, against" in await objection_of_the_first_member(good, poor)
    assert not await objection_of_the_first_member(poor, fair)

"""Scores texts with the version that this member serves, whatever its learner is busy with."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from msgspec import structs

from fedp2p.answers import Asking, Predictions, answers_for
from fedp2p.daemon.supervisor import LearnerSupervisor
from fedp2p.data.dataset import Dataset
from fedp2p.data.spelling import spaced
from fedp2p.errors import Failure
from fedp2p.learner.settings import LearnerSettings
from fedp2p.protocol.concurrency import Signal, TaskSet
from fedp2p.protocol.node import Node
from fedp2p.protocol.state.state import State
from fedp2p.serving.batcher import Batcher
from fedp2p.serving.own import ServedHead, for_trials, own_heads, served_head
from fedp2p.serving.process import ServingProcess
from fedp2p.serving.served import Follower, Servable
from fedp2p.status.report import UsageStatus
from fedp2p.status.usage import UsageMeter
from fedp2p.storage.checkpoint import Checkpoint, Provenance
from fedp2p.storage.records import Answers
from fedp2p.storage.versions import Version, VersionStore, name_of
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.scores.comparison import worse_on_the_same_rows
from fedp2p.tasks.entities.model import Tagger
from fedp2p.tasks.entities.tally import spans_decided_rightly

RETRY_S = 1.0
TRAINING_FIELDS = {
    *("federation", "model", "mode", "strategy", "epochs", "local_epochs", "fraction", "labels"),
    *("rate", "batch_size", "start", "bits", "masking", "robust", "epsilon"),
}


class Answerer:
    def __init__(
        self,
        node: Node,
        store: VersionStore,
        supervisor: LearnerSupervisor,
        provenance: Provenance,
        settings: LearnerSettings,
        changed: Signal,
        answers: Answers = "auto",
    ) -> None:
        self.meter = UsageMeter()
        self._answers = answers
        self._node = node
        self._store = store
        self._changed = changed
        self._supervisor = supervisor
        self._provenance = provenance
        self._follower = Follower(store)
        self._process = ServingProcess(settings)
        self._batcher = Batcher(self._process.scores)

    @property
    def kept(self) -> Version | None:
        return self._follower.kept

    @property
    def head(self) -> ServedHead | None:
        """Of the kept version that is served, if that can answer."""
        with suppress(Failure):
            return served_head(self.kept, self._answers) if self.kept else None
        return None

    def usage(self) -> UsageStatus:
        about = None
        with suppress(Failure):  # the served version may give no answers
            about = Servable.of(self.kept, self._answers).about if self.kept else None
        return self.meter.usage((about.version, about.profile) if about else None)

    async def model_for(self, state: State) -> Classifier:
        """What answers, where that state is the served one."""
        version = await self._follower.served()
        if not (version and version.name == name_of(state)):
            version = Version.of(Checkpoint(self._provenance, state))
        return served_head(version, self._answers).model

    @property
    def problem(self) -> str:
        if (
            (kept := self.kept)
            and isinstance(kept.model, Classifier)
            and (kept.own or not self._provenance.has_data)
        ):
            try:
                served_head(kept, self._answers)
            except Failure as failure:
                return str(failure)
        outage = self._process.outage
        return outage.reason if outage and (not self.kept or self.kept.name == outage.version) else ""

    def is_of_this_plan(self, version: Version) -> bool:
        """Whether this peer's learner can read its model."""
        one, other = version.provenance, self._provenance
        ours, theirs = structs.asdict(one.plan), structs.asdict(other.plan)
        readings = {one.reading_digest, other.reading_digest} - {None}
        differing = {field for field in ours if ours[field] != theirs[field]}
        return one.model_digest == other.model_digest and len(readings) < 2 and differing <= TRAINING_FIELDS

    async def score(self, texts: list[str]) -> Predictions:
        state, version = self._node.state, await self._follower.served()
        if version is None and state and state.served:
            version = Version.of(Checkpoint(self._provenance, state))
        if version is None:
            raise Failure("there is no model yet: it comes with the federation's first round")
        return await self._scores(version, texts)

    async def trial(self, served: Version, new: Version) -> str:
        """How the new version is clearly worse on this member's validation rows, or ""."""
        heads = own_heads(served.own)
        if heads and not new.own and (heads.auto if self._answers == "auto" else self._answers) == "own":
            return "it has no head for this member's own labels"
        rows = await asyncio.to_thread(self._supervisor.rows.for_trials)
        # Under --epsilon the choice could be seen from outside, and is no part of the budget.
        if rows is None or self._provenance.plan.private:
            return ""
        if all(isinstance(one.model, Tagger) for one in (served, new)) and self.is_of_this_plan(served):
            found = [(await self._scores(one, rows.texts)).entities or () for one in (served, new)]
            return worse_on_the_same_rows(*spans_decided_rightly(rows, *found))
        if not isinstance(new.model, Classifier):
            return ""
        served, new = for_trials(served), for_trials(new)
        if not (self._can_answer(served) and self._can_answer(new)):
            return "it has no head that answers here" if self._can_answer(served) else ""
        try:
            before = _are_right(await self._scores(served, rows.texts), rows)
        except Failure:
            if self.is_of_this_plan(served):
                raise
            return ""  # its encoder is gone, so it can answer nothing
        # An own head may make up for another member's wrong labels, at the price of the labels that it lacks.
        was, now = (served_head(one, self._answers) for one in (served, new))
        narrows = was.kind != "own" == now.kind and len(now.model.labels) < len(was.model.labels)
        after = await self._scores(
            new, rows.texts, "shared" if narrows and not new.checkpoint.state.is_untrained else None
        )
        return worse_on_the_same_rows(before, _are_right(after, rows))

    async def run(self) -> None:
        tasks = TaskSet()
        for work in (self._batcher.run(), self._process.run(), self._follow()):
            tasks.start(work)
        await tasks.supervise()

    async def _follow(self) -> None:
        """Another plan's encoder may be gone, and the status should say so before anybody asks."""
        tried = ""
        while True:
            stamp, retry_s = self._store.stamp(), None
            try:
                version = await self._follower.served()
                self._changed.notify()
                answers = version and not version.provenance.plan.from_a_file
                if version and answers and version.name != tried and not self.is_of_this_plan(version):
                    tried = (await self._scores(version, ["A first text."])).model
            except Failure:  # whoever asks for an answer is told
                retry_s = RETRY_S
            await self._changed.until(lambda: self._store.stamp() != stamp, retry_s)  # noqa: B023 (awaited here)

    def _can_answer(self, version: Version) -> bool:
        with suppress(Failure):
            return bool(served_head(version, self._answers))
        return False

    async def _scores(
        self, version: Version, texts: list[str], answers: Answers | None = None
    ) -> Predictions:
        servable = Servable.of(version, answers or self._answers)
        if self.is_of_this_plan(version):  # its encoder may have moved since
            plan = structs.replace(servable.plan, model=self._provenance.plan.model)
            servable = replace(servable, plan=plan)
        return await self._batcher.score(servable, texts)


def _are_right(scores: Predictions, rows: Dataset) -> list[bool]:
    """A tag that this member never uses is neither right nor wrong."""
    used = set(map(spaced, rows.label_counts()))
    given = (
        {spaced(one.label or "")} if one.labels is None else used.intersection(map(spaced, one.labels))
        for one in answers_for(rows.texts, scores, Asking())
    )
    return [answer == set(map(spaced, truth)) for answer, truth in zip(given, rows.tags(), strict=True)]

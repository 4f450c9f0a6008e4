"""Scores texts with the version that this member serves, whatever its learner is busy with."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from fedp2p.answers import Asking, Predictions, answers_for
from fedp2p.daemon.supervisor import LearnerSupervisor
from fedp2p.daemon.versions.standby import Standby, read_alike
from fedp2p.data.dataset import Dataset
from fedp2p.data.spelling import spaced
from fedp2p.errors import Failure
from fedp2p.learner.settings import LearnerSettings
from fedp2p.model import Floats
from fedp2p.protocol.concurrency import abandon, now
from fedp2p.protocol.node import Node
from fedp2p.storage.checkpoint import Checkpoint, Provenance
from fedp2p.storage.versions import Version, VersionStore
from fedp2p.tasks.classifier.calls import ClassifierCalls
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.scores.comparison import worse_on_the_same_rows

SLICE_TOKENS = 4096  # the most of a request that a round waits for
MODEL_VALUES_PER_TOKEN = 1000  # the model travels to the learner with each slice, so a large one gets more
PATIENCE_S = 2.0  # with a learner that is at other work, before a second process takes over
IDLE_S = 120.0  # after which that process gives its memory back
CHECK_S = 1.0


class Answerer:
    def __init__(
        self,
        node: Node,
        store: VersionStore,
        supervisor: LearnerSupervisor,
        provenance: Provenance,
        settings: LearnerSettings,
    ) -> None:
        self._node = node
        self._store = store
        self._supervisor = supervisor
        self._provenance = provenance
        self._settings = settings
        self._turn, self._loading = asyncio.Lock(), asyncio.Lock()
        self._stamp: object = None
        self.kept: Version | None = None
        self._standby: Standby | None = None

    @property
    def problem(self) -> str:
        return self._standby.problem if self._standby else ""

    async def served(self) -> Version | None:
        """A kept version. The store is asked each time, so that a user's choice holds at once."""
        async with self._loading:
            if (stamp := self._store.stamp()) != self._stamp:
                name = self._store.serving().version
                if not (self.kept and self.kept.name == name):
                    self.kept = await asyncio.to_thread(self._store.open) if name else None
                self._stamp = stamp
        return self.kept

    def is_of_this_plan(self, version: Version) -> bool:
        return read_alike(version.provenance, self._provenance)

    async def score(self, texts: list[str]) -> Predictions:
        state, version = self._node.state, await self.served()
        if version is None and state and state.served:
            version = Version.of(Checkpoint(self._provenance, state))
        if version is None:
            raise Failure("there is no model yet: it comes with the federation's first round")
        return await self._scores(version, texts)

    async def trial(self, served: Version, new: Version) -> str:
        """How the new version is clearly worse on this member's validation rows, or ""."""
        rows = await asyncio.to_thread(self._supervisor.rows.for_trials)
        # Under --epsilon the choice could be seen from outside, and is no part of the budget.
        if rows is None or self._provenance.plan.private or not isinstance(new.model, Classifier):
            return ""
        try:
            before = _are_right(await self._scores(served, rows.texts), rows)
        except Failure:
            if self.is_of_this_plan(served):
                raise
            return ""  # its encoder is gone, so it can answer nothing
        return worse_on_the_same_rows(before, _are_right(await self._scores(new, rows.texts), rows))

    async def run(self) -> None:
        try:
            while True:
                with suppress(Failure):  # whoever asks for an answer is told
                    await self._keep_standby_if_needed()
                await asyncio.sleep(CHECK_S)
        finally:
            if self._standby:
                await self._standby.close()

    async def _keep_standby_if_needed(self) -> None:
        version = await self.served()
        async with self._turn:
            if version and not self.is_of_this_plan(version):
                await self._standby_for(version)
            elif self._standby and now() - self._standby.used_at > IDLE_S:
                standby, self._standby = self._standby, None
                await standby.close()

    async def _scores(self, version: Version, texts: list[str]) -> Predictions:
        plan, model, parts = version.provenance.plan, Classifier.of(version.model), []
        budget = max(SLICE_TOKENS, version.model.values.size // MODEL_VALUES_PER_TOKEN)
        for part in _slices(texts, budget, plan.max_length * plan.pieces):
            # The learner takes calls in order, so with one slice in its queue a round is always next.
            async with self._turn:
                parts.append(await self._slice(version, part))
        return Predictions.of(version.name, model, np.concatenate(parts), version.provenance.text_columns)

    async def _slice(self, version: Version, texts: list[str]) -> Floats:
        standby = self._standby
        has_taken_over = standby and standby.ready and self._supervisor.process.busy
        if has_taken_over or not self.is_of_this_plan(version):
            return await self._from_standby(version, texts)
        await self._supervisor.until_loaded()
        asked = self._supervisor.process.ask(ClassifierCalls.predict, Classifier.of(version.model), texts)
        tries = [asyncio.create_task(asked)]
        try:
            await asyncio.wait(tries, timeout=PATIENCE_S)
            if tries[0].done() and not tries[0].exception():
                return tries[0].result()
            tries.append(asyncio.create_task(self._from_standby(version, texts)))
            for one in asyncio.as_completed(tries):
                with suppress(Failure):
                    return await one
            return tries[0].result()
        finally:
            for task in tries:
                abandon(task)

    async def _from_standby(self, version: Version, texts: list[str]) -> Floats:
        return await (await self._standby_for(version)).predict(Classifier.of(version.model), texts)

    async def _standby_for(self, version: Version) -> Standby:
        if not (self._standby and self._standby.suits(version.provenance)):
            if self._standby:
                await self._standby.close()
            self._standby = Standby(version.provenance, self._settings)
        self._standby.restart_if_due()
        return self._standby


def _are_right(scores: Predictions, rows: Dataset) -> list[bool]:
    """A tag that this member never uses is neither right nor wrong."""
    used = set(map(spaced, rows.label_counts()))
    given = (
        {spaced(one.label or "")} if one.labels is None else used.intersection(map(spaced, one.labels))
        for one in answers_for(rows.texts, scores, Asking())
    )
    return [answer == set(map(spaced, truth)) for answer, truth in zip(given, rows.tags(), strict=True)]


def _slices(texts: list[str], budget_tokens: int, max_length: int) -> Iterator[list[str]]:
    """A character is taken for a token, as in Chinese, since the tokenizer is in the learner's process."""
    start = tokens = 0
    for end, text in enumerate(texts, start=1):
        tokens += min(len(text) + 2, max_length)
        if tokens >= budget_tokens or end == len(texts):
            yield texts[start:end]
            start, tokens = end, 0

"""Scores what is served on `--test`, beside a model of this peer's rows alone. It steers nothing."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from filelock import AsyncFileLock
from msgspec import structs

from fedp2p.daemon.supervisor import LearnerSupervisor
from fedp2p.data.dataset import Dataset
from fedp2p.data.spelling import as_spelt_in
from fedp2p.errors import Failure
from fedp2p.learner.process.client import LearnerProcess
from fedp2p.protocol.concurrency import Signal
from fedp2p.protocol.node import Node
from fedp2p.protocol.state.state import State
from fedp2p.tasks.classifier.calls import ClassifierCalls
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.scores.gain import Comparison, Flattery
from fedp2p.tasks.classifier.scores.metrics import Metrics
from fedp2p.tasks.classifier.truth import Truth
from fedp2p.tasks.entities.calls import TaggerCalls
from fedp2p.tasks.entities.model import Tagger
from fedp2p.tasks.file.calls import FileCalls
from fedp2p.tasks.file.scores import TaskScores
from fedp2p.tasks.file.task import FileTask
from fedp2p.tasks.scoring import Contender, Contest, sheet_for

log = logging.getLogger(__name__)

RESTART_S = 1.0  # for the supervisor to notice that the learner has died
SILENT_TAGS_SHARE = 0.1  # a peer may lack a few rare tags by chance


@dataclass(frozen=True)
class Subject:
    state: Callable[[], State | None]  # the finished one to score, if there is one
    model: Callable[[State], Awaitable[Classifier]]  # that answers for it here
    changes: Callable[[], int] = int  # of that model, while the state stays


class Evaluator:
    def __init__(
        self,
        node: Node,
        supervisor: LearnerSupervisor,
        subject: Subject,
        lock_dir: Path,
        changed: Signal,
    ) -> None:
        self.test: Metrics | None = None
        self.test_scores: TaskScores | None = None  # in place of `test`, for a task file
        self.comparison: Comparison | None = None
        self._node = node
        self._supervisor = supervisor
        self._subject, self._served = subject.state, subject
        self._changes = 0
        self._rows: Dataset | None = None
        self._lock_dir = lock_dir
        self._changed = changed
        self.evaluated: State | None = None

    @property
    def current(self) -> bool:
        subject = self._subject()
        is_same = self._rows is self._supervisor.rows.test and self._changes == self._served.changes()
        return subject is None or (self.evaluated is subject and is_same)

    @property
    def silent_tags(self) -> int:
        """That this peer never uses, if many. No score can show it if its rows were meant as negatives."""
        state, dataset, own = self._node.state, self._supervisor.rows.dataset, self._node.me.schema
        if not (state and own and dataset and dataset.multi_label and dataset.annotates is None):
            return 0
        tags = len(state.model.schema)
        silent = tags - len(as_spelt_in(state.model.schema, own))
        return silent if silent > SILENT_TAGS_SHARE * tags else 0

    async def run(self) -> None:
        while True:
            if self._supervisor.prepared and not self.current and (state := self._subject()):
                await self._evaluate_while_current(state)
            else:
                await self._changed.wait()

    async def _evaluate_while_current(self, state: State) -> None:
        """A new run needs the learner, which drops a cancelled call at its next batch."""
        await self._changed.run_unless(
            self._evaluate(state), lambda: self._subject() is not state or not self._supervisor.prepared
        )

    async def _evaluate(self, state: State) -> None:
        process = self._supervisor.process  # the supervisor may replace it meanwhile
        self.test = self.test_scores = self.comparison = self.evaluated = None
        self._rows, self._changes = self._supervisor.rows.test, self._served.changes()
        task = self._node.view().rules.task
        try:
            if self._rows and isinstance(task, FileTask):
                await process.prepare_test(self._rows.texts)
                tally = await process.ask(FileCalls.score_test, state.model)
                self.test_scores = task.scores_of(tally, state.progress.round)
            if (rows := self._rows) and isinstance(tagger := state.model, Tagger):
                annotated = rows.annotated(tagger.schema)
                scores = await process.ask(TaggerCalls.scores_on, tagger, rows.texts, rows.labels, annotated)
                self.test = structs.replace(scores, round=state.progress.round)
            model = await self._served.model(state) if isinstance(state.model, Classifier) else None
            if self._rows and model:
                # Peers that share a cache take turns, so that only the first runs the frozen layers.
                # No thread takes the lock, as it might get it after this task is cancelled.
                async with AsyncFileLock(self._lock_dir / "test.lock", mode=0o600, run_in_executor=False):
                    await process.prepare_test(self._rows.texts)
                self.test = await _test_scores(process, model, self._rows, state.progress.round)
                await self._compare(process, model, self._rows, Metrics.of(state.scores))
        except Failure as failure:
            what = "compare the model with training alone" if self.test else "score the model"
            log.warning("could not %s: %s", what, failure)
            if not process.alive:
                await asyncio.sleep(RESTART_S)
                return
        self.evaluated = state

    async def _compare(
        self, process: LearnerProcess, model: Classifier, rows: Dataset, federation: Metrics | None
    ) -> None:
        me = self._node.me
        # The status port is no part of the privacy budget, so it shows nothing more of private rows.
        if self._node.view().rules.plan.private or not me.offer:
            return
        both = await process.ask(ClassifierCalls.fit_alone, model), model
        alone, served = (Contender(_truth(rows, one.labels), one.calibration) for one in both)
        contest = Contest(alone, served)
        for block in max(alone.truth.blocks(), served.truth.blocks(), key=len):
            scores = [
                await process.ask(ClassifierCalls.predict_test, one, block.start, block.stop) for one in both
            ]
            contest.add(block, *scores)
        comparison = contest.comparison("test", me.schema, federation, Flattery())
        self.comparison = structs.replace(comparison, shared=self.test)


async def _test_scores(
    process: LearnerProcess, model: Classifier, rows: Dataset, round_number: int
) -> Metrics:
    truth = _truth(rows, model.labels)
    sheet = sheet_for(model.labels, model.calibration, truth.tags, truth.annotated)
    for block in sheet.blocks():
        sheet.add(await process.ask(ClassifierCalls.predict_test, model, block.start, block.stop))
    return sheet.metrics(round_number)


def _truth(rows: Dataset, labels: tuple[str, ...]) -> Truth:
    return Truth(labels, rows.tags(), rows.annotated(labels) if rows.multi_label else [True] * len(labels))

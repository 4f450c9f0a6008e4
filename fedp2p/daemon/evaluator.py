"""Scores a finished model on `--test`, and beside a model of this peer's rows alone. It steers nothing."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

from filelock import AsyncFileLock

from fedp2p.daemon.supervisor import LearnerSupervisor
from fedp2p.data.dataset import Dataset
from fedp2p.data.spelling import are_among, as_spelt_in
from fedp2p.errors import Failure
from fedp2p.learner.process.client import LearnerProcess
from fedp2p.protocol.concurrency import Signal
from fedp2p.protocol.node import Node
from fedp2p.protocol.state.state import State
from fedp2p.status.report import Comparison
from fedp2p.tasks.classifier.calls import ClassifierCalls
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.scores.gain import Contest
from fedp2p.tasks.classifier.scores.metrics import Metrics
from fedp2p.tasks.classifier.truth import Truth
from fedp2p.tasks.scoring import sheet_for

log = logging.getLogger(__name__)

RESTART_S = 1.0  # for the supervisor to notice that the learner has died
SILENT_TAGS_SHARE = 0.1  # a peer may lack a few rare tags by chance


class Evaluator:
    def __init__(
        self,
        node: Node,
        supervisor: LearnerSupervisor,
        subject: Callable[[], State | None],
        lock_dir: Path,
        changed: Signal,
    ) -> None:
        """`subject` gives the finished state to score, if there is one."""
        self.test: Metrics | None = None
        self.comparison: Comparison | None = None
        self._node = node
        self._supervisor = supervisor
        self._subject = subject
        self._rows: Dataset | None = None
        self._lock_dir = lock_dir
        self._changed = changed
        self.evaluated: State | None = None

    @property
    def current(self) -> bool:
        subject = self._subject()
        return subject is None or (self.evaluated is subject and self._rows is self._supervisor.rows.test)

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
        self.test = self.comparison = self.evaluated = None
        self._rows = self._supervisor.rows.test
        if not isinstance(state.model, Classifier):
            self.evaluated = state
            return
        try:
            if self._rows:
                # Peers that share a cache take turns, so that only the first runs the frozen layers.
                # No thread takes the lock, as it might get it after this task is cancelled.
                async with AsyncFileLock(self._lock_dir / "test.lock", mode=0o600, run_in_executor=False):
                    await process.prepare_test(self._rows.texts)
                self.test = await _test_scores(process, state, self._rows)
            await self._compare(process, state)
        except Failure as failure:
            what = (
                "score the model" if self._rows and not self.test else "compare the model with training alone"
            )
            log.warning("could not %s: %s", what, failure)
            if not process.alive:
                await asyncio.sleep(RESTART_S)
                return
        self.evaluated = state

    async def _compare(self, process: LearnerProcess, state: State) -> None:
        me, model = self._node.me, Classifier.of(state.model)
        # The status port is no part of the privacy budget, so it shows nothing more of private rows.
        if self._node.view().rules.plan.private or not me.offer or not are_among(me.schema, model.labels):
            return
        truth = (
            _truth(self._rows, model.labels)
            if self._rows
            else await process.ask(ClassifierCalls.validation_truth, model.labels)
        )
        if not truth:
            return
        predict = ClassifierCalls.predict_test if self._rows else ClassifierCalls.predict_validation
        alone = await process.ask(ClassifierCalls.fit_alone, model)
        own = frozenset(as_spelt_in(model.labels, me.schema).values())
        contest = Contest(truth, own, alone.calibration, model.calibration)
        sheets = [
            sheet_for(one.labels, one.calibration, truth.tags, truth.annotated) for one in (alone, model)
        ]
        for block in truth.blocks():
            scores = [await process.ask(predict, one, block.start, block.stop) for one in (alone, model)]
            contest.add(block, *scores)
            for sheet, part in zip(sheets, scores, strict=True):
                sheet.add(part)
        self.comparison = Comparison(
            scored_on="test" if self._rows else "validation",
            alone=sheets[0].metrics(0),
            shared=self.test or sheets[1].metrics(state.progress.round),
            labels_alone=me.schema,
            gain=contest.gain(Metrics.of(state.scores)),
        )


async def _test_scores(process: LearnerProcess, state: State, rows: Dataset) -> Metrics:
    model, truth = Classifier.of(state.model), _truth(rows, state.model.schema)
    sheet = sheet_for(model.labels, model.calibration, truth.tags, truth.annotated)
    for block in sheet.blocks():
        sheet.add(await process.ask(ClassifierCalls.predict_test, model, block.start, block.stop))
    return sheet.metrics(state.progress.round)


def _truth(rows: Dataset, labels: tuple[str, ...]) -> Truth:
    return Truth(labels, rows.tags(), rows.annotated(labels) if rows.multi_label else [True] * len(labels))

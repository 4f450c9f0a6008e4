"""Scores a finished model on `--test`, and beside a model of this peer's rows alone. It steers nothing."""

import asyncio
import logging
from pathlib import Path
from typing import Literal

from filelock import AsyncFileLock

from fedp2p.algorithms.metrics import Metrics, Scoresheet, metrics_from
from fedp2p.algorithms.model import Model
from fedp2p.daemon.supervisor import LearnerSupervisor
from fedp2p.data.dataset import Dataset
from fedp2p.errors import Failure
from fedp2p.learner.process.client import LearnerProcess
from fedp2p.protocol.node import Node
from fedp2p.protocol.state.state import State
from fedp2p.protocol.tasks import abandon
from fedp2p.status.report import Comparison

log = logging.getLogger(__name__)

CHECK_S = 0.5
POLL_S = 0.05  # for a new run, while the test rows are scored


class Evaluator:
    def __init__(
        self, node: Node, supervisor: LearnerSupervisor, test: Dataset | None, lock_dir: Path, private: bool
    ) -> None:
        self.test: Metrics | None = None
        self.comparison: Comparison | None = None
        self._node = node
        self._supervisor = supervisor
        self._rows = test
        self._lock_dir = lock_dir
        self._private = private
        self._evaluated: State | None = None

    @property
    def current(self) -> bool:
        return self._evaluated is self._node.state

    async def run(self) -> None:
        while True:
            state = self._node.state
            if not (state and state.done and state.served and self._supervisor.prepared) or self.current:
                await self._await_change(state)
                continue
            await self._evaluate_while_current(state)

    async def _await_change(self, state: State | None) -> None:
        await self._node.until(lambda: self._node.state is not state, CHECK_S)

    async def _evaluate_while_current(self, state: State) -> None:
        """A new run needs the learner, which drops a cancelled call at its next batch."""
        evaluation = asyncio.create_task(self._evaluate(state))
        try:
            while not evaluation.done() and self._node.state is state:
                await asyncio.wait([evaluation], timeout=POLL_S)
            if evaluation.done():
                evaluation.result()
        finally:
            abandon(evaluation)

    async def _evaluate(self, state: State) -> None:
        process = self._supervisor.process  # the supervisor may replace it meanwhile
        model, round_number = state.model, state.progress.round
        self.test = self.comparison = None
        try:
            if self._rows:
                # Peers that share a cache take turns, so that only the first runs the frozen layers.
                # No thread takes the lock, as it might get it after this task is cancelled.
                async with AsyncFileLock(self._lock_dir / "test.lock", mode=0o600, run_in_executor=False):
                    await process.prepare_test(self._rows.texts)
                self.test = await self._score(process, model, round_number)
            await self._compare(process, model, round_number)
        except Failure as failure:
            what = (
                "score the model" if self._rows and not self.test else "compare the model with training alone"
            )
            log.warning("could not %s: %s", what, failure)
            if not process.alive:
                await asyncio.sleep(2 * CHECK_S)
                return
        self._evaluated = state

    async def _compare(self, process: LearnerProcess, model: Model, round_number: int) -> None:
        me = self._node.me
        # The status port is no part of the privacy budget, so it shows nothing more of private rows.
        if self._private or not me.offer or not set(me.labels) <= set(model.labels):
            return
        alone = await self._score(process, await process.fit_alone(model), 0)
        shared = self.test or await self._score(process, model, round_number)
        if alone and shared:
            scored_on: Literal["test", "validation"] = "test" if self._rows else "validation"
            self.comparison = Comparison(
                scored_on=scored_on, alone=alone, shared=shared, labels_alone=me.labels
            )

    async def _score(self, process: LearnerProcess, model: Model, round_number: int) -> Metrics | None:
        if self._rows:
            sheet = Scoresheet.of(model.labels, self._rows.labels)
            for block in sheet.blocks():
                sheet.add(await process.predict_test(model, block.start, block.stop))
            return sheet.metrics(round_number)
        return metrics_from(await process.score(model), model.labels, round_number)

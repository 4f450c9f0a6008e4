"""Keeps the learner's process running: prepares it, gives it threads, and replaces it if it dies."""

import asyncio
import hmac
import logging
from collections.abc import Iterator
from dataclasses import replace

import msgspec
import numpy as np

from fedp2p.algorithms.learner import LearnerError
from fedp2p.answers import Scores
from fedp2p.daemon.settings import Settings
from fedp2p.daemon.startup import Resources
from fedp2p.errors import Failure
from fedp2p.learner.process.client import LearnerProcess
from fedp2p.machine.resources import cores
from fedp2p.protocol.node import Node
from fedp2p.storage import registry

log = logging.getLogger(__name__)

CHECK_S = 1.0
HUNG_AFTER_CHECKS = 180  # counted, not timed, so that a laptop's sleep is not taken for a hang
CHECKS_PER_THREAD_REVIEW = 5
MAX_FAILED_STARTS = 3
LONG_ROWS_SHARE = 0.1
SLICE_TOKENS = 4096  # the most of a request that a round waits for
MODEL_VALUES_PER_TOKEN = 1000  # the model travels to the learner with each slice, so a large one gets more


class LearnerSupervisor:
    def __init__(self, resources: Resources, settings: Settings, node: Node) -> None:
        self._resources = resources
        self._settings = replace(
            settings.learner, cache_dir=settings.learner.cache_dir or resources.folder.cache
        )
        self._node = node
        self._predicting = asyncio.Lock()
        self.process = self._new_process()
        self.loaded = False
        self.prepared = False
        self.long_rows = 0

    @property
    def long_rows_warning(self) -> str | None:
        """A few long texts are usual, and get only a line in the log."""
        dataset = self._resources.dataset
        many = dataset and self.long_rows > LONG_ROWS_SHARE * len(dataset.texts)
        return _long_rows_note(self.long_rows) if many else None

    async def run(self) -> None:
        failed_starts = 0
        while True:
            watchdog = asyncio.create_task(self._watch())
            try:
                await self._prepare()
                failed_starts = 0
                await watchdog
                reason = "its learner's process ended or hung, and is being started again"
            except LearnerError as error:
                failed_starts, reason = failed_starts + 1, str(error)
                if failed_starts == MAX_FAILED_STARTS:
                    raise
            finally:
                self.loaded = self.prepared = False
                watchdog.cancel()
                await self.process.close()
            if self._node.me.offer:
                self._node.learner_failed(reason)
            else:
                log.warning(reason)
            self.process = self._new_process()

    async def predict(self, texts: list[str]) -> Scores:
        state = self._node.state
        if state is None or state.served is None:
            raise Failure("there is no model yet: it comes with the federation's first round")
        if not self.prepared:
            raise Failure("this peer is still preparing: try again shortly")
        model, process = state.served, self.process  # rounds that pass meanwhile don't change the answer
        budget = max(SLICE_TOKENS, model.values.size // MODEL_VALUES_PER_TOKEN)
        parts = []
        plan = self._resources.rules.plan
        for part in _slices(texts, budget, plan.max_length * plan.pieces):
            # The learner takes calls in order, so with one slice in its queue a round is always next.
            async with self._predicting:
                parts.append(await process.predict(model, part))
        return Scores.of(model.hash[:12], model, np.concatenate(parts))

    async def _prepare(self) -> None:
        dataset = self._resources.dataset
        self._node.learner_loaded(await self.process.start())
        self.loaded = True
        if dataset:
            holdings = await self.process.prepare(dataset.texts, dataset.labels, dataset.extra_rows)
            self._node.learner_prepared(self.process, holdings, await asyncio.to_thread(self._tag))
            log.info(
                "ready: %d rows to train on and %d to validate on",
                holdings.training_rows,
                holdings.validation_rows,
            )
            if holdings.long_rows:
                log.info(_long_rows_note(holdings.long_rows))
            # The status port is no part of a privacy budget.
            self.long_rows = 0 if self._resources.rules.plan.private else holdings.long_rows
        self.prepared = True

    def _tag(self) -> str:
        """Keyed, so that nobody can test a guess at the rows against it."""
        dataset = self._resources.dataset
        assert dataset is not None
        digest = hmac.new(self._resources.folder.identity.rows_key, b"fedp2p rows", "sha256")
        for row in zip(dataset.texts, dataset.labels, strict=True):
            digest.update(msgspec.msgpack.encode([part.encode(errors="replace") for part in row]))
        return digest.hexdigest()[:16]

    async def _watch(self) -> None:
        """Returns once the process is dead."""
        checks, idle_checks, ticks = 0, 0, -1
        while checks == 0 or self.process.alive:
            if self._settings.threads is None and checks % CHECKS_PER_THREAD_REVIEW == 0:
                neighbours = len(await asyncio.to_thread(registry.running_peers))
                self.process.set_threads(cores() // max(1, neighbours))
            await asyncio.sleep(CHECK_S)
            checks += 1
            idle_checks = idle_checks + 1 if self.process.busy and self.process.ticks == ticks else 0
            ticks = self.process.ticks
            if idle_checks >= HUNG_AFTER_CHECKS:
                await self.process.close()

    def _new_process(self) -> LearnerProcess:
        return LearnerProcess(self._resources.rules.plan, self._resources.model_folder, self._settings)


def _long_rows_note(rows: int) -> str:
    return (
        f"the token limit cuts {rows:,} of this peer's texts short: "
        "to read more, raise --max-length or --pieces on every member"
    )


def _slices(texts: list[str], budget_tokens: int, max_length: int) -> Iterator[list[str]]:
    """A character is taken for a token, as in Chinese, since the tokenizer is in the learner's process."""
    start = tokens = 0
    for end, text in enumerate(texts, start=1):
        tokens += min(len(text) + 2, max_length)
        if tokens >= budget_tokens or end == len(texts):
            yield texts[start:end]
            start, tokens = end, 0

"""Keeps the learner's process running: prepares it, gives it threads, and replaces it if it dies."""

import asyncio
import hmac
import logging
from collections.abc import Callable
from dataclasses import replace

import msgspec

from fedp2p.daemon.own_rows import OwnRows
from fedp2p.daemon.startup import Resources
from fedp2p.data.dataset import Dataset
from fedp2p.learner.process.client import HUNG_AFTER_S, LearnerProcess
from fedp2p.machine.resources import cores
from fedp2p.protocol.concurrency import Signal
from fedp2p.protocol.node import Node
from fedp2p.status.wording import long_rows_note
from fedp2p.storage import registry
from fedp2p.strategies.learner import LearnerError
from fedp2p.tasks.file.learner import FileLearner

log = logging.getLogger(__name__)

CHECK_S = 1.0
CHECKS_PER_THREAD_REVIEW = 5
MAX_FAILED_STARTS = 3
LONG_ROWS_SHARE = 0.1


class LearnerSupervisor:
    def __init__(self, resources: Resources, node: Node, changed: Signal) -> None:
        self._resources = resources
        learner = resources.settings.learner
        self._settings = replace(learner, cache_dir=learner.cache_dir or resources.folder.cache)
        self._node = node
        self._changed = changed
        self._when_cleared: Callable[[], None] | None = None
        self.process = self._new_process()
        self.loaded = False
        self.prepared = False
        self.long_rows = 0

    @property
    def has_many_long_rows(self) -> bool:
        """A few long texts are usual, and get only a line in the log."""
        dataset = self.rows.dataset
        return dataset is not None and self.long_rows > LONG_ROWS_SHARE * len(dataset.texts)

    @property
    def rows(self) -> OwnRows:
        return self._resources.rows

    def take_rows(self, rows: OwnRows) -> None:
        self._resources.rows, self.prepared = rows, False
        self._node.rows_withdrawn()
        self._changed.notify()

    def clear_cache(self, when_done: Callable[[], None]) -> None:
        """Of all but this peer's rows, before it next offers them."""
        self._when_cleared = when_done

    async def run(self) -> None:
        failed_starts = 0
        while True:
            watchdog = asyncio.create_task(self._watch())
            watchdog.add_done_callback(lambda _: self._changed.notify())
            try:
                self._node.learner_loaded(await self.process.start())
                self.loaded = True
                self._changed.notify()
                while not watchdog.done():
                    if self.prepared:
                        await self._changed.wait()
                    else:
                        await self._prepare(self.rows)
                        failed_starts = 0
                await watchdog
                reason = "its learner's process ended or hung, and is being started again"
            except LearnerError as error:
                failed_starts, reason = failed_starts + 1, str(error)
                if failed_starts == MAX_FAILED_STARTS:
                    raise
            finally:
                self.loaded = self.prepared = False
                self._changed.notify()
                watchdog.cancel()
                await self.process.close()
            if self._node.me.offer:
                self._node.learner_failed(reason)
            else:
                log.warning(reason)
            self.process = self._new_process()

    async def _prepare(self, rows: OwnRows) -> None:
        dataset, holdings, when_cleared = rows.dataset, None, self._when_cleared
        if dataset:
            holdings = await self.process.prepare(
                dataset.texts, dataset.labels, dataset.extra_rows, dataset.annotates, dataset.groups
            )
        if when_cleared:
            await self.process.clear_cache()
        shard_id = await asyncio.to_thread(self._shard_id, dataset) if dataset else ""
        if rows is not self.rows or when_cleared is not self._when_cleared:  # either may have come meanwhile
            return
        if when_cleared:
            self._when_cleared = None
            when_cleared()
        if holdings:
            self._node.learner_prepared(self.process, holdings, shard_id)
            log.info(
                "ready: %d rows to train on and %d to validate on",
                holdings.training_rows,
                holdings.validation_rows,
            )
            if holdings.long_rows:
                log.info(long_rows_note(holdings.long_rows))
            # The status port is no part of a privacy budget.
            self.long_rows = 0 if self._resources.rules.plan.private else holdings.long_rows
        self.prepared = True
        self._changed.notify()

    def _shard_id(self, dataset: Dataset) -> str:
        """Keyed, so that nobody can test a guess at the rows against it."""
        digest = hmac.new(self._resources.folder.identity.rows_key, b"fedp2p rows", "sha256")
        for row in zip(dataset.texts, dataset.labels, strict=True):
            digest.update(msgspec.msgpack.encode([part.encode() for part in row]))
        if dataset.annotates:
            digest.update(msgspec.msgpack.encode(dataset.annotates))
        if any(dataset.groups):
            digest.update(msgspec.msgpack.encode({"groups": dataset.groups}))
        return digest.hexdigest()[:16]

    async def _watch(self) -> None:
        """Returns once the process is dead."""
        checks = 0
        while checks == 0 or self.process.alive:
            if self._settings.threads is None and checks % CHECKS_PER_THREAD_REVIEW == 0:
                neighbours = len(await asyncio.to_thread(registry.running_peers))
                self.process.set_threads(cores() // max(1, neighbours))
            await asyncio.sleep(CHECK_S)
            checks += 1
            if self.process.stalled_s >= HUNG_AFTER_S:
                await self.process.close()

    def _new_process(self) -> LearnerProcess:
        task, choice = self._resources.rules.task, self._resources.choice
        if file := self._resources.settings.task_file:
            # A plan is taken only after a first supervisor has run, so this one has the plan's seed.
            opened, self._resources.learner = self._resources.learner, None
            return opened or FileLearner(file, choice.plan, self._settings, choice.model_digest)
        return LearnerProcess(task, choice.model_folder, self._settings)

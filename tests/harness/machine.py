"""A simulated host with a real state folder, and the daemon's own parts for retraining and promotion."""

import copy
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from random import Random

from fedp2p.daemon.own_rows import OwnRows
from fedp2p.daemon.versions.promotion import Policy, Promoter
from fedp2p.daemon.versions.retraining import Retrainer
from fedp2p.daemon.watcher import watch_commands, watch_node
from fedp2p.data.dataset import Dataset, join_tags
from fedp2p.data.options import Reading
from fedp2p.experiment.simulation.world import MemoryJournal, PreparedLearner
from fedp2p.protocol.concurrency import Signal
from fedp2p.protocol.state.state import State
from fedp2p.storage import files
from fedp2p.storage.checkpoint import Checkpoint, Provenance
from fedp2p.storage.commands import ORDERS, Order
from fedp2p.storage.state_folder import StateFolder
from fedp2p.storage.versions import Version, VersionStore, name_of
from fedp2p.tasks.classifier.scores.comparison import worse_on_the_same_rows
from tests.harness.toy import ToyLearner
from tests.harness.world import Host


@dataclass(frozen=True)
class Backup:
    folder: Path
    checkpoint: State | None
    journal: MemoryJournal
    boots: int


class Machine:
    """Its parts start and end with its host's node."""

    def __init__(self, host: Host, path: Path) -> None:
        self.host, self.path = host, files.private_folder(path)
        self.on_file = host.learner  # the rows that its next start or `retrain` reads
        self._last_read = host.learner
        self.store = VersionStore(path)
        # What really happened, whatever the folder says.
        self.orders: list[Order] = []
        self.labels_given_up: set[str] = set()
        self.has_erased_rows = False
        self.finished: dict[str, State] = {}  # by version
        self._labels_held = _labels_of(None)
        self.folder: StateFolder | None = None
        host.on_finished = self._keep
        host.world.on_start.append(self._start)

    @property
    def rows(self) -> OwnRows:
        return _rows_of(self.host.learner)

    @property
    def is_idle(self) -> bool:
        """Whether it has carried out its orders, and judged its newest version."""
        kept = self.store.kept()
        has_judged = not kept or self.store.serving().reviewed == kept[-1].version
        return has_judged and not any(
            not path.with_suffix(".reply").exists() for path in self.path.glob(f"{ORDERS}/*.order")
        )

    def order(self, order: Order) -> None:
        self.orders.append(order)
        for held, holds in zip(self._labels_held, _labels_of(self.on_file), strict=True):
            self.labels_given_up |= held - holds
        files.write_record(files.private_folder(self.path / ORDERS) / f"{len(self.orders):03}.order", order)

    def restart(self) -> None:
        self.host.crash()
        self.host.learner = self.on_file
        self.host.start()

    def back_up(self, to: Path) -> Backup:
        """An order is there only while its command waits for the reply."""
        host = self.host
        shutil.copytree(self.path, to, ignore=shutil.ignore_patterns(ORDERS))
        return Backup(to, host.checkpoint, copy.deepcopy(host.journal), host.boots)

    def restore(self, backup: Backup) -> None:
        self.host.crash()
        self.close()
        shutil.rmtree(self.path)
        shutil.copytree(backup.folder, self.path)
        self.store = VersionStore(self.path)
        self.host.checkpoint, self.host.journal = backup.checkpoint, copy.deepcopy(backup.journal)
        self.host.boots = backup.boots
        self.restart()

    def close(self) -> None:
        if self.folder:
            self.folder.close()

    def take_rows(self, rows: OwnRows) -> None:
        self.host.learner = self._last_read
        self.host.read_again()

    def clear_cache(self, when_done: Callable[[], None]) -> None:
        when_done()

    def _start(self, host: Host) -> None:
        if host is not self.host:
            return
        self.close()
        self._last_read = host.learner
        for held, holds in zip(self._labels_held, _labels_of(host.learner), strict=True):
            held |= holds
        self.folder = folder = StateFolder(self.path, fresh=False)
        node, offload, random = host.node, host.world.offload, Random(host.world.random.random())
        changed = Signal()
        for watching in (watch_node(node, changed), watch_commands(self.path, changed)):
            node._tasks.start(watching)
        for part in (
            Promoter(node, folder.versions, Policy(), self._trial, lambda: True, offload, changed),
            Retrainer(node, folder, self._read, Reading(), self, offload, changed, random=random),
        ):
            node._tasks.start(part.run())

    def _read(self) -> OwnRows:
        self._last_read = self.on_file
        return _rows_of(self.on_file)

    def _keep(self, state: State) -> None:
        self.finished[name_of(state)] = state
        self.store.keep(Checkpoint(Provenance(plan=self.host.plan, model_digest="toy"), state))

    async def _trial(self, served: Version, new: Version) -> str:
        learner = self.host.learner
        if not isinstance(learner, ToyLearner) or self.host.plan.private:
            return ""
        return worse_on_the_same_rows(learner.are_right(served.model), learner.are_right(new.model))


def _labels_of(learner: PreparedLearner | None) -> tuple[set[str], set[str]]:
    """All, and those that it has enough rows of to share alone."""
    schema, rare = (learner.holdings.schema, learner.holdings.rare) if learner else ((), {})
    return set(schema), set(schema) - rare.keys()


def _rows_of(learner: object) -> OwnRows:
    if not isinstance(learner, ToyLearner):
        return OwnRows()
    return OwnRows(Dataset([""] * len(learner.tags), list(map(join_tags, learner.tags))))

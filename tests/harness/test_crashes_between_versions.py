"""Simulated peers with real state folders, killed at each change that they make to them."""

import asyncio
import itertools
from pathlib import Path
from types import SimpleNamespace

import pytest

from fedp2p.config.plan import Plan
from fedp2p.daemon.checkpointer import Checkpointer
from fedp2p.daemon.own_rows import OwnRows
from fedp2p.daemon.versions.promotion import Policy, Promoter
from fedp2p.daemon.versions.receipts import ReceiptKeeper
from fedp2p.daemon.versions.retraining import Retrainer
from fedp2p.daemon.watcher import watch_commands, watch_node
from fedp2p.data.options import Reading
from fedp2p.experiment.simulation.clock import run_in_virtual_time
from fedp2p.protocol.concurrency import Signal
from fedp2p.storage import audit, files
from fedp2p.storage.checkpoint import Provenance, read_checkpoint
from fedp2p.storage.commands import ORDERS, Order
from fedp2p.storage.state_folder import StateFolder
from fedp2p.storage.table import RECEIPT, REQUEST
from fedp2p.storage.versions import VersionStore
from tests.harness.toy import ToyLearner
from tests.harness.world import World

OLD_LABELS, NEW_LABELS = ("a", "b", "c"), ("a", "b")


class Member:
    """A host, with the daemon's own parts for saving, promoting, retraining and receipts."""

    rows = OwnRows()

    def __init__(self, host, path):
        self.host, self.path, self.folder = host, path, None
        self.on_file, self.cache_is_clear = host.learner, False

    def start(self):
        host, finished = self.host, []
        if self.folder:
            self.folder.close()
        self.folder = folder = StateFolder(self.path, fresh=False)
        host.checkpoint, host.on_finished = folder.checkpoint and folder.checkpoint.state, finished.append
        host.learner = self.on_file
        host.start()
        node, offload, changed = host.node, host.world.offload, Signal()
        for watching in (watch_node(node, changed), watch_commands(self.path, changed)):
            node._tasks.start(watching)
        resources = SimpleNamespace(folder=folder, provenance=Provenance(plan=host.plan, model_digest="toy"))
        checkpointer = Checkpointer(resources, node, finished, changed)
        for part in (
            checkpointer,
            Promoter(
                node, folder.versions, Policy(), self.trial, lambda: checkpointer.current, offload, changed
            ),
            Retrainer(node, folder, OwnRows, Reading(), self, offload, changed),
            ReceiptKeeper(node, self.path),
        ):
            node._tasks.start(part.run())

    async def trial(self, served, new):
        await asyncio.sleep(0.5)
        return ""

    def take_rows(self, rows):
        self.host.take_rows(self.on_file)
        self.host.edition = 0  # the count of its rows tells them apart, across restarts too

    def clear_cache(self, when_done):
        self.cache_is_clear = True
        when_done()

    def order(self, erase):
        files.write_record(files.private_folder(self.path / ORDERS) / "one.order", Order(erase=erase))

    def labels(self):
        """Of each version, which is read whole."""
        store = VersionStore(self.path)
        return [store.open(record.version).model.labels for record in store.records()]

    def serves(self):
        version = VersionStore(self.path).open()
        return version and version.finished and version.model.labels


class Killer:
    """Kills a member just before its nth rename or deletion. A dead member changes no file."""

    def __init__(self, monkeypatch):
        self.victim, self.left, self.fired = None, 0, False
        for name in ("replace", "unlink"):
            monkeypatch.setattr(Path, name, self._guarded(getattr(Path, name)))

    def _guarded(self, change):
        def guarded(path, *arguments, **named):
            if self.victim and path.is_relative_to(self.victim.path) and path.exists():
                self.left -= 1
                if self.left < 0:
                    self.fired = True
                    self.victim.host.crash()
                    raise asyncio.CancelledError
            return change(path, *arguments, **named)

        return guarded


async def kill_at(step, victim, erase, folder, killer):
    world = World(Plan(tune="head", wide=0), min_peers=3)
    members = [Member(world.add(labels, 60, 0.1), folder / labels) for labels in ("abc", "ab", "ba")]
    for member in members:
        member.start()
    await world.until(lambda: world.settled and all(one.serves() for one in members), poll_s=2)
    asker = members[0]
    asker.on_file = ToyLearner(NEW_LABELS, 40, 1, 0.1)
    asker.order(erase)
    killer.victim, killer.left, killer.fired = members[victim], step, False

    def is_over():
        receipts = [RECEIPT.read(one.path) for one in members]
        confirmed = all(one and not one.names(dropped=False) for one in receipts)
        return (
            world.settled and (confirmed or not erase) and {one.serves() for one in members} == {NEW_LABELS}
        )

    await world.until(lambda: killer.fired or is_over(), poll_s=1)
    await asyncio.sleep(0.1)
    killer.victim = None
    if killer.fired:
        kept = members[victim].labels()
        assert members[victim].serves() in kept
        assert OLD_LABELS in kept or (erase and members[victim].serves() == NEW_LABELS)
        members[victim].start()
        await world.until(is_over, poll_s=1)
    assert (asker.path / REQUEST.name).exists() and asker.cache_is_clear == erase
    for member in members:
        assert set(member.labels()) == ({NEW_LABELS} if erase else {OLD_LABELS, NEW_LABELS})
        if erase:
            assert {read_checkpoint(path).state.model.labels for path in member.path.glob("checkpoint*")} == {
                NEW_LABELS
            }
        member.host.crash()
        member.folder.close()
    return killer.fired


@pytest.mark.parametrize(("victim", "erase"), [(0, False), (0, True), (1, True), (2, True)])
def test_a_kill_at_any_step_loses_no_version_and_leaves_none_half_made(victim, erase, tmp_path, monkeypatch):
    async def at_once(work, *arguments):
        await asyncio.sleep(0)
        return work(*arguments)

    monkeypatch.setattr(asyncio, "to_thread", at_once)
    for module in (files, audit):
        monkeypatch.setattr(module, "sync_to_disk", lambda _: None)
    killer = Killer(monkeypatch)
    for step in itertools.count():
        if not run_in_virtual_time(kill_at(step, victim, erase, tmp_path / str(step), killer)):
            break
    assert step >= 6

"""Saving beside the rounds, in virtual time."""

import asyncio
from contextlib import closing
from types import SimpleNamespace

from fedp2p.daemon import checkpointer as saving
from fedp2p.errors import Failure
from fedp2p.protocol.concurrency import Signal
from fedp2p.storage.checkpoint import NEWEST, Provenance, read_checkpoint
from fedp2p.storage.state_folder import StateFolder
from tests.simulated import federation, simulated


@simulated
async def test_a_model_that_is_finished_just_after_a_failed_save_is_saved_at_once(tmp_path, monkeypatch):
    world = federation("ab", min_peers=1, tune="head", epochs=None)
    (host,), write = world.hosts, saving.write_checkpoint

    def full_until_the_end(folder, checkpoint):
        if not checkpoint.state.done:
            raise Failure("no space left")
        write(folder, checkpoint)

    monkeypatch.setattr(asyncio, "to_thread", lambda work, *given: world.offload(lambda: work(*given)))
    monkeypatch.setattr(saving, "write_checkpoint", full_until_the_end)
    with closing(StateFolder(tmp_path, fresh=False)) as folder:
        resources = SimpleNamespace(folder=folder, provenance=Provenance(plan=host.plan, model_digest="toy"))
        checkpointer = saving.Checkpointer(resources, host.node, [], Signal())
        host.node._tasks.start(checkpointer.run())
        await world.until(lambda: checkpointer.problem, poll_s=0.01)
        assert not checkpointer.is_behind and not host.state.done
        await world.until(lambda: host.state.done and not checkpointer.is_behind, poll_s=0.01)
        assert read_checkpoint(tmp_path / NEWEST).state.done and not checkpointer.problem
        assert asyncio.get_running_loop().time() - host.replica.moved_at < saving.PAUSE_S / 10

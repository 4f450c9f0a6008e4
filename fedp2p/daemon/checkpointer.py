"""Writes the newest state to the state folder, beside the rounds and never in their way."""

import asyncio
import logging

from msgspec import structs

from fedp2p.daemon.startup import Resources
from fedp2p.errors import Failure
from fedp2p.protocol.concurrency import Signal
from fedp2p.protocol.node import Node
from fedp2p.protocol.state.state import State
from fedp2p.storage.checkpoint import Checkpoint, Provenance, write_checkpoint

log = logging.getLogger(__name__)

PAUSE_S = 3.0  # the most training that a power cut loses, beside the round under way


class Checkpointer:
    def __init__(self, resources: Resources, node: Node, finished: list[State], changed: Signal) -> None:
        """`finished` fills with the node's finished states, and is emptied as they are kept."""
        self.problem = ""
        self._resources = resources
        self._node = node
        self._saved = resources.folder.checkpoint
        self._unkept = finished
        self._refused: State | None = None  # the state at the last save, if that failed
        self._changed = changed
        self._lock = asyncio.Lock()

    @property
    def current(self) -> bool:
        return (self._saved and self._saved.state) is self._node.state and not self._unkept

    @property
    def is_behind(self) -> bool:
        """Whether the node's state has yet to be tried. An earlier failure says nothing about it."""
        return not self.current and self._refused is not self._node.state

    @property
    def has_model(self) -> bool:
        """Whether `fedp2p predict` would find the newest model that this peer holds."""
        state, saved = self._node.state, self._saved
        return bool(state and state.served and saved and saved.state.served is state.served)

    async def run(self) -> None:
        while True:
            await self._node.until(self._has_unsaved_model, PAUSE_S)
            await asyncio.shield(self.save())  # a thread can't be cancelled, and must keep the lock

    async def save(self) -> None:
        async with self._lock:
            state = self._node.state
            try:
                await self._write()
            except Failure as failure:
                problem = f"{failure}. Until then, the newest model is only in memory"
                if not self.problem:
                    log.error(problem)
                self.problem, self._refused = problem, state
            else:
                self.problem, self._refused = "", None
            self._changed.notify()

    async def _write(self) -> None:
        folder, provenance = self._resources.folder, self._provenance()
        while self._unkept:  # first, as the checkpoint may be the only other copy
            await asyncio.to_thread(folder.versions.keep, Checkpoint(provenance, self._unkept[0]))
            del self._unkept[0]
        state = self._node.state
        # Until a run starts under a new plan, the user can still go back to the old one.
        if (
            state
            and not state.progress.replanned
            and not (self.current and self._saved and self._saved.provenance == provenance)
        ):
            checkpoint = Checkpoint(provenance, state)
            await asyncio.to_thread(write_checkpoint, folder.path, checkpoint)
            self._saved = checkpoint

    def _provenance(self) -> Provenance:
        return structs.replace(
            self._resources.provenance,
            epsilon_spent=self._node.epsilon_spent,
            disclosure=self._resources.folder.journal.disclosure,
        )

    def _has_unsaved_model(self) -> bool:
        state = self._node.state
        if state and state.done and not state.progress.replanned:
            return self.is_behind
        return bool((self._unkept or (state and state.served and not self.has_model)) and not self.problem)

"""Writes the newest state and members to the state folder, beside the rounds and never in their way."""

import asyncio
import logging

from fedp2p.daemon.startup import Resources
from fedp2p.errors import Failure
from fedp2p.protocol.context import Context
from fedp2p.protocol.limits import MAX_MEMBERS
from fedp2p.protocol.state import State
from fedp2p.storage.checkpoint import Checkpoint, Provenance, write_checkpoint

log = logging.getLogger(__name__)

PAUSE_S = 3.0  # the most training that a power cut loses, beside the round under way


class Saver:
    def __init__(self, resources: Resources, context: Context) -> None:
        self.problem = ""
        self._resources = resources
        self._context = context
        self._saved: State | None = context.chain.state
        self._lock = asyncio.Lock()
        self._inherited_addresses = resources.folder.addresses

    @property
    def current(self) -> bool:
        return self._saved is self._context.chain.state

    @property
    def outdated_addresses(self) -> set[str]:
        """Those from before a restart that are no longer any member's."""
        return set(self._inherited_addresses) - set(self._addresses())

    async def run(self) -> None:
        while True:
            await self._context.changed.until(self._has_unsaved_ending, PAUSE_S)
            await asyncio.shield(self.save())  # a thread can't be cancelled, and must keep the lock

    async def save(self) -> None:
        async with self._lock:
            state, budget = self._context.chain.state, self._context.source.budget
            folder, addresses = self._resources.folder, self._addresses()
            try:
                if state and state is not self._saved:
                    provenance = Provenance(
                        plan=self._context.plan,
                        model_digest=self._resources.model_digest,
                        epsilon_spent=budget.epsilon_spent if budget else None,
                    )
                    await asyncio.to_thread(write_checkpoint, folder.path, Checkpoint(provenance, state))
                    self._saved = state
                if addresses != folder.addresses:
                    await asyncio.to_thread(folder.remember, addresses)
            except Failure as failure:
                if not self.problem:
                    log.error("%s. The last checkpoint is whole, and training goes on", failure)
                self.problem = str(failure)
            else:
                self.problem = ""

    def _addresses(self) -> tuple[str, ...]:
        """Members move, so the old addresses are kept only until as many members have been met again."""
        met = [entry.address for entry in self._context.table.entries.values()]
        missed = self._inherited_addresses if len(met) < len(self._inherited_addresses) else ()
        return tuple(dict.fromkeys([*missed, *met]))[-MAX_MEMBERS:]

    def _has_unsaved_ending(self) -> bool:
        state = self._context.chain.state
        return bool(state and state.done and not self.current and not self.problem)

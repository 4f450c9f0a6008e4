"""Keeps the receipt of the latest erasure, from what the members say of themselves."""

import asyncio
from contextlib import suppress
from pathlib import Path

from msgspec import structs

from fedp2p.errors import Failure
from fedp2p.protocol.node import Node
from fedp2p.protocol.state.state import State
from fedp2p.storage.audit import Audit, today
from fedp2p.storage.receipt import Holder, Receipt, read_receipt, write_receipt
from fedp2p.storage.versions import name_of

CHECK_S = 0.25


class ReceiptKeeper:
    def __init__(self, node: Node, state_dir: Path) -> None:
        self.receipt = read_receipt(state_dir)
        self._node = node
        self._state_dir = state_dir

    async def run(self) -> None:
        while True:
            if (state := self._node.state) and state.progress.erasures:
                with suppress(Failure):  # the checkpointer reports a full disk
                    self._update(state)
            await asyncio.sleep(CHECK_S)

    def _update(self, state: State) -> None:
        progress, receipt = state.progress, self.receipt
        ours = receipt if receipt and receipt.federation_id == progress.origin.id else None
        if state.is_version and not (ours and ours.erasures >= progress.erasures):
            ours = _new_receipt(state, ours)
        if ours is None:
            return
        holders, confirmed = dict(ours.holders), []
        for member in (one.member for one in self._node.view().members):
            if not (member.origin and member.origin.id == ours.federation_id):
                continue
            holder = holders.get(member.id, Holder(member.name))
            if member.erasures >= ours.erasures and not holder.dropped_at:
                confirmed.append(member.name)
                holder = Holder(member.name, today())
            holders[member.id] = holder
        if (updated := structs.replace(ours, holders=holders)) != receipt:
            write_receipt(self._state_dir, updated)
            self.receipt = updated
            for name in confirmed:
                summary = f"{name} holds no version from before {updated.version}."
                Audit(self._state_dir).note("erased", summary, member=name, version=updated.version)


def _new_receipt(state: State, last: Receipt | None) -> Receipt:
    """Former members may hold old versions too. One that has taken a new id is listed once."""
    progress = state.progress
    names = {key: one.name for key, one in last.holders.items()} if last else {}
    names |= {member.id: member.name for member in progress.former}
    current = {member.id: member.name for member in progress.members if member.rows}
    names = {key: name for key, name in names.items() if name not in current.values()} | current
    return Receipt(
        federation_id=progress.origin.id,
        erasures=progress.erasures,
        version=name_of(state),
        holders={key: Holder(name) for key, name in names.items()},
    )

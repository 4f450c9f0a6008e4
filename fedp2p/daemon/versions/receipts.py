"""Keeps the receipt of the latest erasure, from what the members say of themselves.

A member is its id, and names never merge two. A peer also speaks for the ids that its own folder has had,
and for an idle folder of its user's that it has seen deleted.
"""

import math
from contextlib import suppress
from pathlib import Path

from msgspec import structs

from fedp2p.errors import Failure
from fedp2p.network.admission.certificates import shown
from fedp2p.protocol.concurrency import now
from fedp2p.protocol.node import Node
from fedp2p.protocol.records import MAX_OTHER_IDS, Member
from fedp2p.protocol.state.state import State
from fedp2p.protocol.state.succession import open_requests
from fedp2p.storage.audit import Audit, today
from fedp2p.storage.ids import idle_folders, ids_of, is_cleared, is_left_behind, record_id
from fedp2p.storage.membership import MembershipFiles
from fedp2p.storage.receipt import Holder, Receipt
from fedp2p.storage.table import RECEIPT
from fedp2p.storage.versions import name_of

SEARCH_EVERY_S = 2.0  # for the folders of absent members


class ReceiptKeeper:
    def __init__(self, node: Node, state_dir: Path) -> None:
        self.receipt = receipt = RECEIPT.read(state_dir)
        self._node = node
        self._state_dir = state_dir
        self._other_ids = tuple(one for one in ids_of(state_dir) if one != node.me.id)
        self._membership = MembershipFiles(state_dir)
        self._searched_at = -math.inf
        self._heard: object = None
        node.speaks_for(self._other_ids)
        # Or a restart would look like a restored backup, until the versions have been looked through.
        if receipt and (node.state is None or receipt.federation_id == node.state.origin.id):
            own = (receipt.holders.get(one) for one in (node.me.id, *self._other_ids))
            if any(one and one.dropped_at and not one.said_by for one in own):
                node.erased(receipt.erasures)

    async def run(self) -> None:
        is_recorded = False
        while True:
            state, self._heard = self._node.state, self._news()
            with suppress(Failure):  # the checkpointer reports a full disk
                if not is_recorded:
                    record_id(self._state_dir, self._node.me.id)
                    is_recorded = True
                if state and state.heritage.erasures:
                    self._update(state)
            has_work = not is_recorded or (state and state.heritage.erasures)
            await self._node.until(lambda: self._news() != self._heard, SEARCH_EVERY_S if has_work else None)

    def _news(self) -> object:
        state = self._node.state
        return state and state.heritage.erasures and (state.position.run, state.done, self._node.live_members)

    def _update(self, state: State) -> None:
        heritage, receipt = state.heritage, self.receipt
        ours = receipt if receipt and receipt.federation_id == heritage.origin.id else None
        if state.is_version and not (ours and ours.erasures >= heritage.erasures):
            ours, self._searched_at = self._new_receipt(state, ours), -math.inf
        if ours is None:
            return
        holders = dict(ours.holders)
        live = {member.id: member for member in self._node.live_members}
        for member in live.values():
            if member.origin and member.origin.id == ours.federation_id:
                _hear(member, member.erasures >= ours.erasures, holders, set(live))
        if now() - self._searched_at >= SEARCH_EVERY_S:
            self._searched_at = now()
            self._search(holders, set(live))
        asked = open_requests(state, list(live.values())).values()
        outdated = heritage.erasures > ours.erasures or any(request.erase for request in asked)
        if (updated := structs.replace(ours, holders=holders, outdated=outdated)) != receipt:
            RECEIPT.write(self._state_dir, updated)
            self.receipt, known = updated, ours.names(dropped=True)
            for name in (one for one in updated.names(dropped=True) if one not in known):
                summary = f"{name} holds no version from before {updated.version}."
                Audit(self._state_dir).note("erased", summary, member=name, version=updated.version)

    def _search(self, holders: dict[str, Holder], live: set[str]) -> None:
        """Notes which absent members' folders are this user's, and speaks for those that it then clears."""
        absent = {key: one for key, one in holders.items() if key not in live and not one.dropped_at}
        folders = idle_folders() if absent else {}
        for key, one in absent.items():
            if key in folders and key not in self._other_ids:
                holders[key] = structs.replace(one, folder=str(folders[key]))
            elif one.folder and ids_of(Path(one.folder)):  # a peer runs there, or it is another's by now
                holders[key] = structs.replace(one, folder=None)
        cleared = (
            key
            for key, one in holders.items()
            if one.folder and (one.said_by or is_cleared(Path(one.folder)))
        )
        self._node.speaks_for((*self._other_ids, *cleared)[-MAX_OTHER_IDS:])

    def _new_receipt(self, state: State, last: Receipt | None) -> Receipt:
        """Former members may hold old versions too."""
        heritage, known = state.heritage, last.holders if last else {}
        certificates = self._membership.member().register.certificates if self._membership.exist else {}
        present = {one.id: one.name for one in state.attendance.members if one.rows}
        names = {key: one.name for key, one in known.items()} | {one.id: one.name for one in heritage.former}
        holders = {}
        for key, name in (names | present).items():
            was = known.get(key, Holder(name))
            holders[key] = structs.replace(
                was,
                name=name,
                dropped_at=was.dropped_at if was.said_by else None,
                former=key not in present,
                fingerprint=shown(certificates[key].fingerprint) if key in certificates else None,
            )
        # One that trained alone, or not at all, is in no run of this federation.
        for folder in set(idle_folders().values()) - {self._state_dir.resolve()}:
            ids = ids_of(folder)
            is_unlisted = ids and holders.keys().isdisjoint(ids) and not is_cleared(folder)
            if is_unlisted and is_left_behind(folder, self._state_dir):
                holders[ids[0]] = Holder(folder.name, former=True, folder=str(folder))
        was_missed = 0 < heritage.erased_before < heritage.version
        return Receipt(
            federation_id=heritage.origin.id,
            erasures=heritage.erasures,
            version=str(heritage.erased_before) if was_missed else name_of(state),
            holders=holders,
        )


def _hear(member: Member, has_dropped: bool, holders: dict[str, Holder], live: set[str]) -> None:
    """Its latest word counts, as a restored backup brings versions back. Nobody speaks for a live member."""
    was = holders.get(member.id, Holder(member.name))
    dropped_at = (was.dropped_at or today()) if has_dropped else None
    holders[member.id] = Holder(member.name, dropped_at, fingerprint=was.fingerprint)
    for key in member.speaks_for if has_dropped else ():
        if key in holders and key not in live and not holders[key].dropped_at:
            holders[key] = structs.replace(holders[key], dropped_at=today(), said_by=member.name)

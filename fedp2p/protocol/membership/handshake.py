"""Turns admitted peers into live members, or into a reason why not.

Two peers take part together once their plans match and their federations are no strangers.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from msgspec import structs

from fedp2p.protocol.concurrency import Signal, TaskSet, now
from fedp2p.protocol.environment import Unreachable
from fedp2p.protocol.membership.identity import why_apart
from fedp2p.protocol.membership.rpc import Rpc
from fedp2p.protocol.membership.table import Membership
from fedp2p.protocol.messages import Hello
from fedp2p.protocol.records import Lineage, Rumour

log = logging.getLogger(__name__)

GREETING_TIMEOUT_S = 3.0
FIRST_PAUSE_S = 0.25
LONGEST_PAUSE_S = 4.0
AT_ONCE = 8  # the first answer usually tells of all the others


@dataclass
class Contact:
    due_at: float = 0.0
    pause_s: float = FIRST_PAUSE_S
    busy: bool = False
    problem: str = ""


class Handshake:
    def __init__(
        self, membership: Membership, rpc: Rpc, plan: dict[str, str], lineage: Callable[[], Lineage | None]
    ) -> None:
        self._membership, self._rpc, self._plan, self._lineage = membership, rpc, plan, lineage
        self._contacts: dict[str, Contact] = {}
        self._wake = Signal()

    def suggest(self, member_id: str, after_s: float) -> None:
        self._contact(member_id).due_at = now() + after_s
        self._wake.notify()

    def problems(self) -> dict[str, str]:
        """Of those that are absent, and have neither left nor been removed."""
        entries = self._membership.entries.items()
        settled = self._membership.expelled | {key for key, one in entries if one.alive or one.member.left}
        return {key: one.problem for key, one in self._contacts.items() if one.problem and key not in settled}

    def answer(self, hello: Hello) -> Hello:
        caller, known = hello.member.id, self._membership.is_live(hello.member.id)
        if not self._meet(hello):
            self._membership.doubt(caller)
            return self._hello()
        others = self._membership.others
        if not self._membership.is_live(caller) and (entry := self._membership.entries.get(caller)):
            others.append(entry.member)  # so that the caller can refute what is held against it
        return structs.replace(self._hello(), knows_you=known, others=tuple(one.abridged() for one in others))

    async def run(self, tasks: TaskSet) -> None:
        membership = self._membership
        while True:
            room = AT_ONCE - sum(contact.busy for contact in self._contacts.values())
            absent = [
                member_id
                for member_id in {**self._contacts, **membership.entries}
                if not (membership.is_live(member_id) or member_id in membership.expelled)
                and not self._contact(member_id).busy
            ]
            for member_id in sorted(absent, key=lambda one: self._contacts[one].due_at)[:room]:
                if self._contacts[member_id].due_at <= now():
                    self._contacts[member_id].busy = True
                    tasks.start(self._follow(member_id))
            waits = [self._contacts[one].due_at - now() for one in absent]
            await self._wake.wait(min([*(wait for wait in waits if wait > 0), 1.0]) + 1e-3)

    async def greet(self, member_id: str) -> None:
        try:
            hello = (await self._rpc.call(member_id, self._hello(), GREETING_TIMEOUT_S)).message
        except Unreachable as error:
            was_here = member_id in self._membership.entries
            self._contact(member_id).problem = f"it can't be reached ({error})" if was_here else ""
            return
        if isinstance(hello, Hello) and hello.member.id == member_id and self._meet(hello):
            for other in hello.others:
                self._membership.hear(Rumour(other))
            if not hello.knows_you:
                self._membership.refute(0)  # others may have given this peer up too

    def _meet(self, hello: Hello) -> bool:
        membership, contact = self._membership, self._contact(hello.member.id)
        problem = why_apart(self._plan, self._lineage(), hello.plan, hello.lineage)
        if problem and problem != contact.problem:
            log.warning("%s: %s", hello.member.name, problem)
        contact.problem = problem
        if not problem:
            if hello.lineage and membership.me.origin:
                membership.kin.add(hello.lineage.origin)
            membership.admit(hello.member)
            contact.pause_s = FIRST_PAUSE_S
        return not problem

    async def _follow(self, member_id: str) -> None:
        contact = self._contacts[member_id]
        contact.due_at = now() + contact.pause_s
        contact.pause_s = min(2 * contact.pause_s, LONGEST_PAUSE_S)
        try:
            await self.greet(member_id)
        finally:
            contact.busy = False
            self._wake.notify()

    def _hello(self) -> Hello:
        return Hello(self._membership.me.abridged(), self._plan, self._lineage())

    def _contact(self, member_id: str) -> Contact:
        return self._contacts.get(member_id) or self._contacts.setdefault(member_id, Contact())

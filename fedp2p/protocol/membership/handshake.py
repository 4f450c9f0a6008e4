"""Turns suggested addresses into members, or into a reason why not.

Two peers become members to each other once their plans match, their federations are no strangers, and each
 has dialled the other.
"""

import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from msgspec import structs

from fedp2p.config.limits import MAX_MEMBERS
from fedp2p.protocol.concurrency import Signal, TaskSet, now
from fedp2p.protocol.environment import CopiedIdentity, Incompatible, Unreachable
from fedp2p.protocol.membership.identity import are_strangers, why_apart
from fedp2p.protocol.membership.rpc import Rpc
from fedp2p.protocol.membership.table import Membership
from fedp2p.protocol.messages import Hello
from fedp2p.protocol.records import MAX_SENTENCE_CHARS, Lineage, Member, Rumour

log = logging.getLogger(__name__)

GREETING_TIMEOUT_S = 3.0
FIRST_PAUSE_S = 0.25
LONGEST_PAUSE_S = 4.0
AT_ONCE = 32
MAX_CONTACTS = 2 * MAX_MEMBERS
RECENT_S = 30.0
FORGET_AFTER_S = 600.0
MAX_LOG_LINES = 64  # in each such period


@dataclass
class Contact:
    """An address where a member may be."""

    member_id: str | None = None
    kept: bool = False  # named by the user or by mDNS, or once a member's; others are forgotten
    suggested_at: float = 0.0
    due_at: float = 0.0
    pause_s: float = FIRST_PAUSE_S
    busy: bool = False
    problem: str = ""
    unreachable: bool = False


class Handshake:
    def __init__(
        self,
        membership: Membership,
        rpc: Rpc,
        hello: Hello,
        lineage: Callable[[], Lineage | None],
        on_other_plan: Callable[[Hello], str],
    ) -> None:
        """`hello` has the parts of this peer's greeting that never change."""
        membership.on_double = self._look_for_double
        self._membership = membership
        self._rpc = rpc
        self._introduction = hello
        self._lineage = lineage
        self._on_other_plan = on_other_plan
        self._contacts: dict[str, Contact] = {}
        self._callers: dict[tuple[str, int], float] = {}  # when a peer last dialled this one, by id and boot
        self._doubles: set[str] = set()  # addresses to try once, where this peer's id has been heard of
        self._wake = Signal()
        self._logged_at: deque[float] = deque(maxlen=MAX_LOG_LINES)

    def suggest(self, address: str, member_id: str | None = None, kept: bool = False) -> Contact:
        contact = self._contacts.get(address)
        if contact is None:
            if len(self._contacts) >= MAX_CONTACTS:
                del self._contacts[min(self._contacts, key=lambda old: self._contacts[old].kept)]
            contact = self._contacts[address] = Contact()
        contact.member_id, contact.kept = member_id or contact.member_id, kept or contact.kept
        contact.suggested_at = now()
        self._wake.notify()
        return contact

    def hurry(self, address: str) -> None:
        """There is a sign of life at this address, so try it now."""
        self.suggest(address, kept=True).due_at = 0.0

    def report(self, address: str, problem: str, unreachable: bool = False) -> None:
        contact = self._contacts.get(address) or self.suggest(address)
        if (
            problem
            and problem != contact.problem
            and not self._has_left(contact)
            and contact.member_id != self._membership.me.id
        ):
            self._log(address, problem)
        contact.problem, contact.unreachable = problem, unreachable

    def problems(self) -> dict[str, str]:
        return {
            self._shown(address): contact.problem
            for address, contact in self._contacts.items()
            if contact.problem
            and not self._membership.is_live(contact.member_id)
            and not self._has_left(contact)
        }

    def hello(self) -> Hello:
        lineage = self._lineage()
        standing = "trained" if lineage else self._introduction.standing
        return structs.replace(
            self._introduction, member=self._membership.me.abridged(), lineage=lineage, standing=standing
        )

    def answer(self, hello: Hello, host: str | None) -> Hello:
        caller = hello.member
        known = self._membership.is_live(caller.id)
        if difference := self._difference(hello):
            self._membership.doubt(caller.id)
            self.report(_addresses(hello, host)[0], difference)
            return self.hello()
        if caller.id == self._membership.me.id:
            if hello.instance != self._introduction.instance:
                self._look_for_double(caller)
            return self.hello()
        self._note_kin(hello)
        first_call = now() - self._callers.pop((caller.id, caller.boot), -RECENT_S) >= RECENT_S
        self._callers[caller.id, caller.boot] = now()
        if len(self._callers) > MAX_CONTACTS:
            del self._callers[next(iter(self._callers))]
        trouble = ""
        if known:
            self._membership.hear(Rumour(caller))
        else:
            for address in _addresses(hello, host):
                contact = self.suggest(address, caller.id)
                if first_call or not contact.problem:
                    contact.due_at, contact.problem, contact.unreachable = 0.0, "", False
                if contact.unreachable:
                    trouble = address
        others = self._membership.others
        if not known and (entry := self._membership.entries.get(caller.id)):
            others.append(entry.member)  # so that the caller can refute what is held against it
        records = tuple(member.abridged() for member in others)
        return structs.replace(self.hello(), knows_you=known, trouble=trouble, others=records)

    async def run(self, tasks: TaskSet) -> None:
        while True:
            self._contacts = {
                address: contact
                for address, contact in self._contacts.items()
                if contact.kept or now() - contact.suggested_at < FORGET_AFTER_S
            }
            for entry in self._membership.entries.values():
                if not entry.alive and not (
                    entry.address in self._contacts and self._contacts[entry.address].kept
                ):
                    self.suggest(entry.address, entry.member.id, kept=True)
            room = AT_ONCE - sum(contact.busy for contact in self._contacts.values())
            idle = [
                (contact.due_at, address)
                for address, contact in self._contacts.items()
                if not contact.busy
                and contact.member_id not in self._membership.expelled
                and (address in self._doubles or not self._membership.is_live(contact.member_id))
            ]
            for due_at, address in sorted(idle)[:room]:
                if due_at <= now():
                    self._contacts[address].busy = True
                    tasks.start(self._follow(address, self._contacts[address]))
            upcoming = [due_at - now() for due_at, _ in idle if due_at > now()]
            await self._wake.wait(min([*upcoming, 1.0]) + 1e-3)

    async def greet(self, address: str) -> None:
        contact = self._contacts.get(address) or self.suggest(address)
        try:
            hello = (await self._rpc.dial(address, None, self.hello(), GREETING_TIMEOUT_S)).message
        except Incompatible as error:
            return self.report(address, str(error))
        except Unreachable as error:
            if self._membership.certified:
                return self.report(address, "")  # the transport says why it has no path
            if entry := self._membership.entries.get(contact.member_id or ""):
                problem = f"{entry.member.name} was a member here, and can't be reached ({error})"
                return self.report(address, problem, unreachable=True)
            advice = "check that a peer runs there and that no firewall blocks the port"
            return self.report(address, f"can't be reached ({error}): {advice}", unreachable=True)
        if not isinstance(hello, Hello):
            return self.report(address, "it did not answer the greeting")
        if difference := self._difference(hello):
            contact.member_id = None
            return self.report(address, difference)
        contact.member_id = hello.member.id
        if hello.member.id != self._membership.me.id:
            self._note_kin(hello)
            self._welcome(address, hello)
        elif (self._membership.me.boot, self._introduction.instance) > (hello.member.boot, hello.instance):
            raise CopiedIdentity(address)
        elif hello.instance != self._introduction.instance:
            contact.member_id = None  # it will come back as another member
        return None

    def _look_for_double(self, member: Member) -> None:
        """The record may only be an old one of this peer's, so nothing is reported if nobody answers."""
        self._doubles = set(member.addresses)
        for address in member.addresses:
            self.suggest(address, self._membership.me.id)

    def _note_kin(self, hello: Hello) -> None:
        if hello.lineage and self._membership.me.origin:
            self._membership.kin.add(hello.lineage.origin)

    def _welcome(self, address: str, hello: Hello) -> None:
        called_at = self._callers.get((hello.member.id, hello.member.boot), -RECENT_S)
        if hello.knows_you or now() - called_at < RECENT_S:
            self._membership.admit(hello.member, address)
            self.suggest(address, kept=True).pause_s = FIRST_PAUSE_S
            self.report(address, "")
            for other in hello.others:
                self._membership.overhear(Rumour(other))
            if not hello.knows_you:
                self._membership.refute(0)  # others may have given this peer up too
            return
        if self._membership.certified:
            return  # the connection works both ways, so its greeting follows
        for other in hello.others[:AT_ONCE]:
            if other.id != self._membership.me.id:
                self.suggest(other.addresses[0], other.id)
        advice = "let this port through the firewall, or give a reachable address with --advertise"
        self.report(address, hello.trouble and f"it can't dial this peer back at {hello.trouble}: {advice}")

    async def _follow(self, address: str, contact: Contact) -> None:
        self._doubles.discard(address)
        contact.due_at = now() + contact.pause_s
        contact.pause_s = min(2 * contact.pause_s, LONGEST_PAUSE_S)
        try:
            await self.greet(address)
        finally:
            contact.busy = False
            self._wake.notify()

    def _log(self, address: str, problem: str) -> None:
        """Strangers must not be able to fill the log."""
        if len(self._logged_at) < MAX_LOG_LINES or now() - self._logged_at[0] > FORGET_AFTER_S:
            self._logged_at.append(now())
            log.warning("%s: %s", self._shown(address), problem)

    def _shown(self, address: str) -> str:
        """Under certificates an address is only a handle, which begins with the member's name."""
        return address.rpartition(".")[0] if self._membership.certified else address

    def _has_left(self, contact: Contact) -> bool:
        entry = self._membership.entries.get(contact.member_id or "")
        return contact.member_id in self._membership.expelled or (entry is not None and entry.member.left)

    def _difference(self, hello: Hello) -> str:
        ours, theirs = dict(self._introduction.plan), dict(hello.plan)
        if ours.get("model") != theirs.get("model"):
            ours["model"] = f"{self._introduction.model_name} ({ours.get('model')})"
            theirs["model"] = f"{hello.model_name} ({theirs.get('model')})"
        in_plan = "; ".join(
            f"{field} differs: {ours.get(field, 'unset'):.200} here, {theirs.get(field, 'unset'):.200} there"
            for field in ours | theirs
            if ours.get(field, "unset") != theirs.get(field, "unset")
        )
        lineage = self._lineage()
        if not in_plan and lineage and hello.lineage and are_strangers(lineage, hello.lineage):
            return why_apart(lineage, hello.lineage)
        if in_plan and not lineage:
            in_plan = self._on_other_plan(hello) or in_plan
        return in_plan[:MAX_SENTENCE_CHARS]


def _addresses(hello: Hello, host: str | None) -> list[str]:
    """Where a caller says that it listens; the one that its call came from goes first."""
    return sorted(hello.member.addresses, key=lambda address: address.rpartition(":")[0] != host)

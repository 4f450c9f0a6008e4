"""Tells a peer's user who waits for a yes, and holds a first run back while members are still arriving."""

import shlex

from fedp2p.daemon.membership import prompt
from fedp2p.daemon.membership.administration import now_ms
from fedp2p.daemon.membership.member import MeshMember
from fedp2p.daemon.settings import DEFAULT_MIN_PEERS, Settings
from fedp2p.network.admission.certificates import Signer, shown
from fedp2p.network.admission.strangers import Stranger
from fedp2p.network.quiet_log import QuietLog
from fedp2p.privacy.statement import OPEN
from fedp2p.protocol.concurrency import now, together
from fedp2p.protocol.node import Node
from fedp2p.status.report import PendingPeer, RefusedPeer
from fedp2p.status.wording import WHAT_A_YES_GIVES

LOOK_S = 0.5
LASTING_S = 5.0  # a refusal that ends sooner was of a peer that was starting, or taking the plan
# After the last arrival. Two that began without a third could not hide their terms from each other.
WAIT_FOR_PENDING_S = 20.0
WAIT_FOR_ACCEPTED_S = 120.0


class Reception:
    def __init__(self, member: MeshMember, signer: Signer, settings: Settings) -> None:
        self._member, self._register, self._strangers = member, member.register, member.mesh.strangers
        self._signer, self._settings, self._holds_back = signer, settings, False

    @property
    def introduction(self) -> str:
        settings = self._settings
        own = f"the fingerprint of {settings.name} is {shown(self._signer.certificate.fingerprint)}"
        if self._register.invite_only:
            return f"this federation is invite-only, with the fingerprint {shown(self._register.root)}; {own}"
        if settings.open:
            return f"{own}. {OPEN}"
        return f"{own}; it admits peers that have {settings.ways.key_way}" if settings.ways.key else own

    @property
    def pending(self) -> tuple[PendingPeer, ...]:
        return tuple(PendingPeer(one.name, one.address, one.fingerprint) for one in self._strangers.pending)

    @property
    def refused(self) -> list[RefusedPeer]:
        """Addresses at which no peer answers, and peers that are welcome and can't train with this one."""
        failures = self._member.pathfinder.failures().items()
        return [
            *(RefusedPeer(one.address, one.problem) for one in self._strangers.all if one.problem),
            *(RefusedPeer(address, f"it can't be reached: {why}") for address, why in failures),
        ]

    @property
    def advice(self) -> str:
        """For a peer that waits for more."""
        pending = self._strangers.pending
        unanswered = [one.name for one in self._strangers.all if not (one.problem or one in pending)]
        asking = [f"others wait for a yes here, and `{self.command('accept')}` lists them"] if pending else []
        asked = [f"{name} is accepted here, and its own user has yet to say yes" for name in unanswered[:1]]
        if asking or asked or self._holds_back:
            return "; ".join(
                [*asked, *asking, *["the first run starts without them shortly"] * self._holds_back]
            )
        if self._register.invite_only:
            return f"start the other members, or invite one with `{self.command('invite NAME')}`"
        return "start the others. If they are running, check the firewall, or use --join HOST:PORT"

    def command(self, words: str) -> str:
        return f"fedp2p {words} --state-dir {shlex.quote(str(self._settings.state_dir.absolute()))}"

    async def run(self, node: Node, asks_in_terminal: bool) -> None:
        """Until cancelled."""
        asks = asks_in_terminal and prompt.has_terminal()
        asking = [prompt.keep_asking(lambda: self._strangers.pending, self._accept)] if asks else []
        await together(self._attend(node, logs_pending=not asks), *asking)

    def _accept(self, stranger: Stranger) -> None:
        self._register.consent(stranger.fingerprint, stranger.name, now_ms(), self._signer)
        self._member.mesh.register_changed()

    async def _attend(self, node: Node, logs_pending: bool) -> None:
        log, register, min_peers = QuietLog(), self._register, self._settings.min_peers
        refused: dict[RefusedPeer, float] = {}  # and since when
        members, arrived_at = len(register.members), now()
        while True:
            for one in self._strangers.pending if logs_pending else ():
                question = f"Train with {one.name} ({one.fingerprint})? It is at {one.address}."
                command = self.command(f"accept {one.fingerprint}")
                log.warn(one.host, f"{question} {WHAT_A_YES_GIVES} To say yes: {command}")
            refused = {refusal: refused.get(refusal, now()) for refusal in self.refused}
            for refusal in (one for one, since in refused.items() if now() - since > LASTING_S):
                log.warn(refusal.address.rpartition(":")[0], f"{refusal.address}: {refusal.reason}")
            if members != (members := len(register.members)):
                arrived_at = now()
            met, pending = self._strangers.all, self._strangers.pending
            is_accepted = any(not (one.problem or one in pending) for one in met)
            is_soon = now() - arrived_at < (WAIT_FOR_ACCEPTED_S if is_accepted else WAIT_FOR_PENDING_S)
            with_data = sum(one.has_data for one in node.live_members)
            awaits_more = bool(met) and is_soon and min_peers == DEFAULT_MIN_PEERS
            self._holds_back = awaits_more and with_data >= min_peers
            if not node.state:
                node.expect(min_peers if min_peers > DEFAULT_MIN_PEERS else (with_data + 1) * awaits_more)
            await self._member.links.changed.wait(LOOK_S)

"""One peer's protocol: it answers letters, and runs the loops of its mode."""

import asyncio
from dataclasses import dataclass

from fedp2p.privacy.cover import FEWEST_MEMBERS
from fedp2p.privacy.statement import THIN_COVER
from fedp2p.protocol.aggregate.aggregator import Aggregator
from fedp2p.protocol.aggregate.contributor import Contributor
from fedp2p.protocol.context import Context
from fedp2p.protocol.gossip.gossiper import Gossiper
from fedp2p.protocol.masks import Masker
from fedp2p.protocol.membership.greeter import Greeter
from fedp2p.protocol.membership.heartbeat import Heartbeat
from fedp2p.protocol.messages import (
    AwaitHeight,
    Body,
    CatchUp,
    Contribute,
    Fetch,
    Hello,
    Letter,
    Nudge,
    Ping,
    Refused,
    Swap,
)
from fedp2p.protocol.records import Lineage, Member
from fedp2p.protocol.situation import Situation, shortfalls, situation_of
from fedp2p.protocol.surroundings import Surroundings
from fedp2p.protocol.transitions import Rules

UPKEEP_S = 0.5
COUNTED_REFUSALS = ("invalid", "stale", "stranger", "absent")


@dataclass(frozen=True)
class Profile:
    """How a peer introduces itself."""

    name: str
    addresses: tuple[str, ...]
    has_data: bool
    secret_key: bytes
    boot: int  # how often it has started before
    plan_fields: dict[str, str]
    model_name: str
    instance: int  # tells this process from one that runs from a copy of its state folder


class Node:
    def __init__(self, profile: Profile, rules: Rules, min_peers: int, surroundings: Surroundings) -> None:
        masker = Masker(profile.secret_key)
        me = Member(
            id=masker.member_id,
            name=profile.name,
            addresses=profile.addresses,
            boot=profile.boot,
            incarnation=profile.boot << 32,
            has_data=profile.has_data,
        )
        self.context = context = Context(me, rules, min_peers, surroundings, self._answer_member)
        hello = Hello(me, profile.plan_fields, profile.model_name, instance=profile.instance)
        self.greeter = Greeter(context.table, context.courier, hello, self._lineage)
        self.heartbeat = Heartbeat(context.table, context.courier, self.greeter, surroundings.random)
        gossips = rules.plan.mode == "gossip"
        self.gossiper = Gossiper(context) if gossips else None
        self.aggregator = None if gossips else Aggregator(context)
        self.contributor = None if gossips else Contributor(context, masker)
        self.refused_messages = 0

    async def run(self) -> None:
        """Until cancelled."""
        context, errands = self.context, self.context.errands
        errands.start(self.greeter.run(errands))
        errands.start(self.heartbeat.run(errands, self._watched))
        errands.start(context.chain.follow())
        errands.start(context.source.recover(lambda: context.chain.state))
        errands.start(self._keep_up())
        if mode := self.aggregator or self.gossiper:
            errands.start(mode.run())
        await errands.supervise()

    def situation(self) -> Situation:
        pause, overdue = (self.aggregator.pause, self.aggregator.overdue) if self.aggregator else (None, [])
        return situation_of(self.context, pause, overdue)

    def warnings(self) -> list[str]:
        context, state = self.context, self.context.chain.state
        table, sent = context.table, context.surroundings.journal.disclosure
        known = [table.me, *(entry.member for entry in table.entries.values())]
        found = shortfalls(state.progress, {m.tag: m.name for m in known}) if state else []
        expects_masks = sent.cover or sum(member.has_data for member in known) >= FEWEST_MEMBERS
        if context.plan.masks_possible and sent.exposed and expects_masks:
            found.append(THIN_COVER)
        return found

    async def handle(self, letter: Letter, host: str | None = None) -> Letter:
        """`host` is where the letter came from, if that is known."""
        table, courier = self.context.table, self.context.courier
        reply: Body
        if isinstance(letter.body, Hello) and letter.body.member.id == letter.sender:
            reply = self.greeter.answer(letter.body, host)
            self.refused_messages += not reply.others and letter.body.plan != reply.plan
        elif letter.to != table.me.id and not letter.relay:
            reply = Refused("absent")
        elif letter.sender == table.me.id or not table.is_live(letter.sender):
            reply = Refused("stranger")
        elif letter.to != table.me.id:
            return await courier.pass_on(letter)
        else:
            courier.note(letter)
            reply = await self._answer_member(letter.sender, letter.body)
        self.refused_messages += isinstance(reply, Refused) and reply.kind in COUNTED_REFUSALS
        return courier.letter(letter.sender, reply)

    async def _answer_member(self, sender: str, body: Body) -> Body:
        context = self.context
        match body:
            case Ping() if body.member.id == sender:
                return self.heartbeat.answer(body)
            case Nudge():
                context.chain.reach(sender)
                return Nudge()
            case CatchUp():
                return context.chain.answer(context.table.entries[sender].position, body)
            case Fetch():
                return context.shelf.answer(sender, body)
            case Contribute() if self.contributor:
                return await self.contributor.answer(sender, body)
            case Swap() if self.gossiper:
                return self.gossiper.exchanger.answer(sender, body)
            case AwaitHeight() if self.gossiper:
                return await self.gossiper.mixer.answer(body)
        return Refused("invalid", f"{type(body).__name__} is no request in this mode")

    def _lineage(self) -> Lineage | None:
        state = self.context.chain.state
        return state.lineage if state else None

    def _watched(self) -> str | None:
        state = self.context.chain.state
        return self.aggregator.elected if self.aggregator and state and not state.done else None

    async def _keep_up(self) -> None:
        while True:
            self.context.review()
            self.context.table.update_me(phase=self.situation().phase)
            self.context.shelf.sweep()
            await asyncio.sleep(UPKEEP_S)

"""Gathers a peer's parts into its status."""

from dataclasses import dataclass, field

from fedp2p import __version__
from fedp2p.daemon.appraiser import Appraiser
from fedp2p.daemon.keeper import Keeper
from fedp2p.daemon.saver import Saver
from fedp2p.daemon.startup import Resources
from fedp2p.network.traffic import Meter
from fedp2p.privacy.statement import Privacy, statement
from fedp2p.protocol.node import Node
from fedp2p.protocol.situation import Situation
from fedp2p.protocol.waiting import now
from fedp2p.status.report import DataStatus, GossipStatus, MemberStatus, Refusal, Status, Traffic

MAX_REFUSALS = 50


class Forecast:
    """Time left, from how fast a task has gone so far."""

    def __init__(self) -> None:
        self._task: object = None
        self._since = (0.0, 0.0)

    def seconds_left(self, task: object, progress: float | None) -> float | None:
        if task != self._task or not progress or progress < self._since[1]:
            self._task, self._since = task if progress else None, (now(), progress or 0.0)
        began_at, began_from = self._since
        if not progress or progress == began_from:
            return None
        return round((now() - began_at) * (1 - progress) / (progress - began_from), 1)


@dataclass
class Reporter:
    node: Node
    resources: Resources
    keeper: Keeper
    saver: Saver
    appraiser: Appraiser
    meter: Meter
    forecast: Forecast = field(default_factory=Forecast)

    def status(self) -> Status:
        context = self.node.context
        table, state, names = context.table, context.chain.state, context.table.names()
        progress = state.progress if state else None
        situation, share = self._situation()
        return Status(
            name=names[table.me.id],
            federation=context.plan.federation,
            mode=context.plan.mode,
            state=situation.phase,
            detail=situation.detail,
            round=progress.round if progress else 0,
            rounds=progress.rounds if progress else 0,
            run=context.chain.position.run,
            model_hash=state.model_hash if state else None,
            labels=state.model.labels
            if state
            else tuple(sorted({one for m in table.live for one in m.labels})),
            aggregator=names[self.node.aggregator.elected] if self.node.aggregator else None,
            members=self._members(situation),
            refused=self._refusals(),
            metrics=progress.metrics if progress else None,
            test=self.appraiser.test,
            history=progress.history if progress else (),
            traffic=Traffic(
                sent_bytes=self.meter.sent_bytes,
                received_bytes=self.meter.received_bytes,
                refused_messages=self.meter.refused_messages + self.node.refused_messages,
            ),
            privacy=self._privacy(),
            gossip=self._gossip(),
            comparison=self.appraiser.comparison,
            data=self._data(),
            progress=share,
            seconds_left=self.forecast.seconds_left((situation.phase, context.chain.position.run), share),
            warnings=self._warnings(),
            version=__version__,
        )

    def _privacy(self) -> Privacy:
        context, budget = self.node.context, self.node.context.source.budget
        return statement(
            context.plan,
            context.surroundings.journal.disclosure,
            closed=context.surroundings.closed,
            has_data=context.table.me.has_data,
            epsilon_spent=budget.epsilon_spent if budget else None,
        )

    def _data(self) -> DataStatus | None:
        """The status port is no part of a privacy budget, so it shows only the count that members have."""
        context, dataset = self.node.context, self.resources.dataset
        if dataset and context.plan.private:
            offer = context.table.me.offer
            return DataStatus(rows=offer.rows + offer.validation_rows if offer else 0, dropped=0)
        return DataStatus(rows=len(dataset.texts), dropped=sum(dataset.dropped.values())) if dataset else None

    def _situation(self) -> tuple[Situation, float | None]:
        situation, state = self.node.situation(), self.node.context.chain.state
        done, total = self.keeper.process.progress
        rows = f"{done} of {total} rows" if 0 < total != done else ""
        if rows and self.node.context.plan.private:
            done, total = 10 * done // total, 10
            rows = f"{done / total:.0%} of the rows"
        if situation.phase == "preparing":
            if not (self.keeper.loaded and rows):
                return Situation("preparing", "loading the model"), None
            return Situation("preparing", f"running the frozen layers over {rows}"), done / total
        if situation.phase == "done":
            if not self.appraiser.current:
                return Situation("training", f"scoring the final model{rows and ': '}{rows}"), 1.0
            if not (self.saver.current or self.saver.problem):
                return Situation("training", "saving the final model"), 1.0
            return situation, 1.0
        if situation.phase == "training" and state:
            if rows and self.resources.rules.strategy.trains_locally:
                situation = Situation("training", f"{situation.detail}; {rows} here")
            return situation, min(1.0, state.progress.step / state.progress.steps)
        if len(self.node.context.table.live) == 1 and (refusals := self._refusals()):
            seen = f"Seen, but no member: {refusals[0].address}: {refusals[0].reason}"
            return Situation(situation.phase, f"{situation.detail}. {seen}"), None
        return situation, None

    def _refusals(self) -> tuple[Refusal, ...]:
        problems, outdated = self.node.greeter.problems(), self.saver.outdated_addresses
        refusals = [
            Refusal(address, reason) for address, reason in problems.items() if address not in outdated
        ]
        return tuple(refusals[:MAX_REFUSALS])

    def _members(self, situation: Situation) -> tuple[MemberStatus, ...]:
        table = self.node.context.table
        names = table.names()
        members = [
            MemberStatus(
                name=names[member.id],
                address=member.addresses[0] if member is table.me else table.entries[member.id].address,
                state=situation.phase if member is table.me else member.phase,
                rows=member.rows,
                labels=member.labels,
            )
            for member in table.live
        ]
        return tuple(sorted(members, key=lambda member: member.name))

    def _gossip(self) -> GossipStatus | None:
        gossiper, names = self.node.gossiper, self.node.context.table.names()
        if gossiper is None:
            return None
        return GossipStatus(
            partners=tuple(names[partner] for partner in gossiper.mixer.partners if partner in names),
            distance=gossiper.distance,
            exchanges=gossiper.exchanger.exchanges,
        )

    def _warnings(self) -> tuple[str, ...]:
        context = self.node.context
        table, state = context.table, context.chain.state
        names = table.names()
        slow_link = context.link.notice if state and not state.done else ""
        relayed = [
            f"{names[member_id]} can't be dialled at {entry.address}, so another member relays; "
            "check its firewall, or give it --advertise"
            for member_id, entry in table.entries.items()
            if entry.alive and entry.via
        ]
        stored = [*self.resources.folder.warnings, self.saver.problem]
        return tuple(filter(None, [*stored, *self.node.warnings(), slow_link, *relayed]))

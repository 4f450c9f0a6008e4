"""Gathers a peer's parts into its status. Asking for a status changes nothing."""

import asyncio
from dataclasses import dataclass, field

from fedp2p import __version__
from fedp2p.config.plan import FEW_LABELS
from fedp2p.daemon.checkpointer import Checkpointer
from fedp2p.daemon.evaluator import Evaluator
from fedp2p.daemon.label_preview import with_label_preview
from fedp2p.daemon.network import Network
from fedp2p.daemon.startup import Resources
from fedp2p.daemon.supervisor import LearnerSupervisor
from fedp2p.daemon.versions.wiring import Versions
from fedp2p.data.spelling import merged
from fedp2p.network.wire import Meter
from fedp2p.privacy.statement import statement
from fedp2p.protocol.concurrency import now
from fedp2p.protocol.node import Node
from fedp2p.protocol.view import Situation, View
from fedp2p.status.membership import MembershipStatus
from fedp2p.status.report import DataStatus, GossipStatus, MemberStatus, Refusal, Status, Traffic
from fedp2p.tasks.classifier.scores.metrics import Metrics

MAX_REFUSALS = 50
MEMBERS_LABELS = 20_000  # listed in one status, unless that leaves a member fewer than FEW_LABELS
FORECAST_EVERY_S = 0.5


class Forecast:
    """Time left, from how fast a task has gone so far."""

    def __init__(self) -> None:
        self.seconds_left: float | None = None
        self._task: object = None
        self._since = (0.0, 0.0)

    def note(self, task: object, progress: float | None) -> None:
        if task != self._task or not progress or progress < self._since[1]:
            self._task, self._since = task if progress else None, (now(), progress or 0.0)
        began_at, began_from = self._since
        self.seconds_left = None
        if progress and progress != began_from:
            self.seconds_left = round((now() - began_at) * (1 - progress) / (progress - began_from), 1)


@dataclass
class Reporter:
    node: Node
    resources: Resources
    supervisor: LearnerSupervisor
    checkpointer: Checkpointer
    evaluator: Evaluator
    meter: Meter
    versions: Versions
    network: Network
    forecast: Forecast = field(default_factory=Forecast)

    async def keep_forecast(self) -> None:
        while True:
            situation, share = self._situation(self.node.view())
            self.forecast.note((situation.phase, self.node.state and self.node.state.position.run), share)
            await asyncio.sleep(FORECAST_EVERY_S)

    def status(self) -> Status:
        view, state, plan = self.node.view(), self.node.state, self.resources.rules.plan
        folder, progress = self.resources.folder, state.progress if state else None
        situation, share = self._situation(view)
        membership = self.network.status
        run = state if state and not state.progress.replanned else None
        own_warnings = [self.checkpointer.problem, self.supervisor.long_rows_warning, *self.network.warnings]
        own_warnings.append(self.evaluator.silent_tags_warning)
        dataset = self.supervisor.rows.dataset
        own_warnings += dataset.warnings if dataset and not plan.private else ()
        status = Status(
            name=view.name,
            federation=plan.federation,
            mode=plan.mode,
            state=situation.phase,
            detail=situation.detail,
            round=progress.round if progress else 0,
            rounds=progress.rounds if progress else 0,
            run=progress.position.run if progress else 0,
            model_hash=run.model_hash if run else None,
            labels=run.model.schema if run else merged([one.member.schema for one in view.members]),
            aggregator=view.aggregator,
            members=_members(view, situation, membership),
            membership=membership,
            refused=self._refusals(view),
            metrics=Metrics.of(state.scores) if state else None,
            test=self.evaluator.test,
            history=tuple(filter(None, map(Metrics.of, state.scoring.history))) if state else (),
            traffic=Traffic(
                sent_bytes=self.meter.sent_bytes,
                received_bytes=self.meter.received_bytes,
                refused_messages=self.meter.refused_messages + view.refused_messages,
            ),
            privacy=statement(
                plan,
                folder.journal.disclosure,
                closed=bool(self.resources.provenance.key),
                has_data=self.node.me.has_data,
                epsilon_spent=self.node.epsilon_spent,
            ),
            gossip=GossipStatus(**vars(view.gossip)) if view.gossip else None,
            comparison=self.evaluator.comparison,
            data=self._data(),
            progress=share,
            seconds_left=None if share in (None, 1.0) else self.forecast.seconds_left,
            warnings=tuple(filter(None, [*folder.warnings, *own_warnings, *view.warnings])),
            version=__version__,
        )
        return with_label_preview(self.versions.added_to(status, self.evaluator.evaluated), view, state)

    def _data(self) -> DataStatus | None:
        """The status port is no part of a privacy budget, so it shows only the count that members have."""
        dataset, offer = self.supervisor.rows.dataset, self.node.me.offer
        if dataset and self.resources.rules.plan.private:
            return DataStatus(rows=offer.rows + offer.validation_rows if offer else 0, dropped=0)
        if not dataset:
            return None
        dropped, long_rows = sum(dataset.dropped.values()), self.supervisor.long_rows
        return DataStatus(rows=len(dataset.texts), dropped=dropped, long_rows=long_rows)

    def _situation(self, view: View) -> tuple[Situation, float | None]:
        """The protocol's, with what the daemon is doing beside it, and the share that is done."""
        situation, state, rules = view.situation, self.node.state, self.resources.rules
        done, total = self.supervisor.process.progress
        rows = f"{done} of {total} rows" if 0 < total != done else ""
        if rows and rules.plan.private:  # in tenths, or it would give the exact count away
            done, total = 10 * done // total, 10
            rows = f"{done / total:.0%} of the rows"
        if situation.phase == "preparing":
            if not (self.supervisor.loaded and rows):
                return Situation(
                    "preparing", "reading its rows" if self.supervisor.loaded else "loading the model"
                ), None
            return Situation("preparing", f"running the frozen layers over {rows}"), done / total
        if situation.phase == "done":
            if self.checkpointer.is_behind:
                return Situation("training", "saving the final model"), 1.0
            if self.versions.is_choosing:
                return Situation("training", "comparing the new version with the served one"), 1.0
            if not self.evaluator.current:
                return Situation("training", f"scoring the final model{rows and ': '}{rows}"), 1.0
            return situation, 1.0
        if situation.phase == "training" and state:
            if rows and rules.strategy.trains_locally:
                situation = Situation("training", f"{situation.detail}; {rows} here")
            return situation, min(1.0, state.progress.step / state.progress.steps)
        if len(view.members) == 1 and (refusals := self._refusals(view)):
            seen = f"Seen, but no member: {refusals[0].address}: {refusals[0].reason}"
            return Situation(situation.phase, f"{situation.detail}. {seen}"), None
        return situation, None

    def _refusals(self, view: View) -> tuple[Refusal, ...]:
        outdated = self.checkpointer.outdated_addresses(view.addresses)
        refusals = [
            Refusal(address, why) for address, why in view.problems.items() if address not in outdated
        ]
        return tuple(refusals[:MAX_REFUSALS])


def _members(
    view: View, situation: Situation, membership: MembershipStatus | None
) -> tuple[MemberStatus, ...]:
    listed = max(FEW_LABELS, MEMBERS_LABELS // len(view.members))
    members = [
        MemberStatus(
            name=one.name,
            id=one.member.id,
            address=membership.address_of(one.member.id) if membership else one.address,
            state=situation.phase if one.name == view.name else one.member.phase,
            rows=one.member.rows,
            labels=one.member.schema[:listed],
            label_count=len(one.member.schema),
        )
        for one in view.members
    ]
    return tuple(sorted(members, key=lambda member: member.name))

"""Gathers a peer's parts into its status. Asking for a status changes nothing."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec import structs

from fedp2p import __version__
from fedp2p.config.plan import CLASSIFIER_TASKS, FEW_LABELS
from fedp2p.daemon.checkpointer import Checkpointer
from fedp2p.daemon.evaluator import Evaluator
from fedp2p.daemon.label_preview import label_preview
from fedp2p.daemon.membership.network import Network
from fedp2p.daemon.progress_log import ProgressLog
from fedp2p.daemon.startup import Resources
from fedp2p.daemon.supervisor import LearnerSupervisor
from fedp2p.daemon.versions.wiring import Versions
from fedp2p.data.spelling import merged
from fedp2p.network.wire import Meter
from fedp2p.privacy.statement import statement
from fedp2p.protocol.concurrency import now
from fedp2p.protocol.node import Node
from fedp2p.protocol.records import Headway
from fedp2p.protocol.view import View
from fedp2p.serving.own import ServedHead
from fedp2p.status.drift import DRIFTED
from fedp2p.status.report import (
    AnswersStatus,
    DataStatus,
    ErasureStatus,
    GossipStatus,
    MembershipStatus,
    MemberStatus,
    RefusedPeer,
    Status,
    Traffic,
    UsageStatus,
    VersionStatus,
)
from fedp2p.status.wording import WHAT_A_YES_GIVES, DaemonFacts, LastStep, Situation, describe
from fedp2p.storage.checkpoint import VersionRecord
from fedp2p.storage.records import Serving
from fedp2p.storage.versions import name_of
from fedp2p.tasks.classifier.scores.metrics import Metrics
from fedp2p.tasks.file.scores import TaskScores

MAX_REFUSALS = 50
MEMBERS_LABELS = 20_000  # listed in one status, unless that leaves a member fewer than FEW_LABELS
SAMPLE_EVERY_S = 0.5  # the learner counts its rows in shared memory, which signals nothing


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

    async def run(self) -> None:
        progress_log = ProgressLog(self.resources.folder.path)
        while True:
            situation, state = self.situation(), self.node.state
            self.forecast.note((situation.phase, state and state.position.run), situation.progress)
            status = self.status()
            self.node.advanced(Headway(status.round, status.progress, status.model_hash))
            progress_log.note(status, self.checkpointer.has_model)
            await asyncio.sleep(SAMPLE_EVERY_S)

    def situation(self) -> Situation:
        view, (records, serving) = self.node.view(), self.versions.kept()
        shown = self._served_instead(view, records, serving)
        return self._situation(view, serving, shown, (), self.versions.answerer.usage())

    def status(self) -> Status:
        view, (records, serving), membership = self.node.view(), self.versions.kept(), self.network.status
        refused, pending = self._refusals(view, membership), self.network.reception.pending
        state, plan, shown = view.state, view.rules.plan, self._served_instead(view, records, serving)
        usage = self.versions.answerer.usage()
        situation = self._situation(view, serving, shown, refused, usage)
        run = state if state and not state.progress.replanned else None
        newest = name_of(state) if state and state.served else None
        served = serving.version or newest
        history = state.scoring.history if state and not shown else ()
        scores = shown.metrics if shown else state.scores if state else None
        labels = run.model.schema if run else merged([one.member.schema for one in view.members])
        is_tested = self.evaluator.evaluated and name_of(self.evaluator.evaluated) == served
        holders, twins = label_preview(view, waits=situation.phase in ("preparing", "waiting"))
        model_hash = shown.hash if shown else run.model_hash if run else None
        own = Headway(state.progress.round if state else 0, situation.progress, model_hash)
        kept = self.versions.answerer.kept
        head = self.versions.answerer.head if kept and kept.name == served else None
        comparison = self.evaluator.comparison if is_tested else None
        # The status port is no part of a privacy budget.
        comparison = comparison or (head.comparison if head and not plan.private else None)
        return Status(
            name=view.name,
            federation=plan.federation,
            mode=plan.mode,
            state=situation.phase,
            detail=situation.detail,
            round=own.round,
            rounds=state.progress.rounds if state else 0,
            run=state.position.run if state else 0,
            model_hash=model_hash,
            labels=shown.schema if shown else labels,
            aggregator=None if membership.has_removed_this_peer else view.aggregator,
            members=_members(view, situation, own, membership),
            membership=membership,
            pending=pending,
            accept_command=self.network.reception.command("accept") if pending else "",
            accept_note=WHAT_A_YES_GIVES if pending else "",
            refused=refused,
            metrics=Metrics.of(scores),
            task_file=plan.task if plan.from_a_file else None,
            scores=TaskScores.of(scores),
            test_scores=self.evaluator.test_scores if is_tested else None,
            score_history=tuple(filter(None, map(TaskScores.of, history))),
            test=self.evaluator.test if is_tested else None,
            history=tuple(filter(None, map(Metrics.of, history))),
            traffic=Traffic(
                sent_bytes=self.meter.sent_bytes,
                received_bytes=self.meter.received_bytes,
                refused_messages=self.meter.refused_messages + view.refused_messages,
            ),
            privacy=statement(
                plan,
                self.resources.folder.journal.disclosure,
                closed=self.resources.is_closed(),
                has_data=view.me.has_data,
                epsilon_spent=self.node.epsilon_spent,
            ),
            gossip=_gossip(view, membership),
            answers=_answers(head, plan.private) if head else None,
            usage=usage,
            comparison=comparison,
            data=self._data(),
            noisy_rows=plan.private,
            progress=situation.progress,
            seconds_left=None if situation.progress in (None, 1.0) else self.forecast.seconds_left,
            warnings=situation.warnings,
            version=__version__,
            served_version=served,
            pinned=serving.pinned,
            scored_version=shown.version if shown else newest,
            versions=tuple(_listed(record, serving) for record in records),
            erasure=self._erasure(),
            label_holders=holders,
            likely_twins=twins,
        )

    def _served_instead(
        self, view: View, records: Sequence[VersionRecord], serving: Serving
    ) -> VersionRecord | None:
        """Between runs, the figures are those of the served version, which may not be the node's."""
        state = view.state
        if state and not state.done:
            return None
        newest = name_of(state) if state and state.served else None
        if state and state.is_version and self._last_step(view) in ("saving", "fitting", "choosing"):
            return None  # the new version is about to be judged
        return next((one for one in records if one.version == serving.version != newest), None)

    def _situation(
        self,
        view: View,
        serving: Serving,
        instead: VersionRecord | None,
        refused: Sequence[RefusedPeer],
        usage: UsageStatus,
    ) -> Situation:
        dataset, head = self.supervisor.rows.dataset, self.versions.answerer.head
        facts = DaemonFacts(
            is_loaded=self.supervisor.loaded,
            rows=self.supervisor.process.progress,
            last_step=self._last_step(view),
            serving=serving,
            served_instead=instead,
            advice=self.network.reception.advice,
            refusal=next(iter(refused), None),
            long_rows=self.supervisor.long_rows if self.supervisor.has_many_long_rows else 0,
            silent_tags=0 if head and head.kind == "own" else self.evaluator.silent_tags,
            problems=(
                *self.resources.folder.warnings,
                self.checkpointer.problem,
                *self.network.warnings,
                *(dataset.warnings if dataset and not view.rules.plan.private else ()),
                "" if view.rules.plan.private else self.resources.misfit,
                *self.versions.problems,
                DRIFTED if usage.drift and usage.drift.drifted else "",
                *(head.warnings if head else ()),
            ),
        )
        return describe(view, facts)

    def _last_step(self, view: View) -> LastStep | None:
        if view.activity.phase != "done":
            return None
        if self.checkpointer.is_behind:
            return "saving"
        if self.versions.fitter.due:
            return "fitting" if view.rules.plan.task in CLASSIFIER_TASKS else "choosing"
        if self.versions.is_choosing:
            return "choosing"
        return None if self.evaluator.current else "scoring"

    def _erasure(self) -> ErasureStatus | None:
        if (receipt := self.versions.receipts.receipt) is None:
            return None
        dropped, holding = receipt.names(dropped=True), receipt.names(dropped=False)
        return ErasureStatus(version=receipt.version, dropped=dropped, holding=holding)

    def _data(self) -> DataStatus | None:
        """The status port is no part of a privacy budget, so it shows only the count that members have."""
        dataset, offer = self.supervisor.rows.dataset, self.node.me.offer
        if dataset and self.resources.rules.plan.private:
            return DataStatus(rows=offer.rows + offer.validation_rows if offer else None)
        if not dataset:
            return None
        dropped, long_rows = sum(dataset.dropped.values()), self.supervisor.long_rows
        return DataStatus(rows=len(dataset.texts), dropped=dropped, long_rows=long_rows)

    def _refusals(self, view: View, membership: MembershipStatus) -> tuple[RefusedPeer, ...]:
        # An objection can name an encoder, and say what is to be done.
        objections = self.network.member.mesh.objections
        problems = {key: objections.get(key) or problem for key, problem in view.problems.items()}
        apart = [
            RefusedPeer(one.address or one.name, f"{one.name}: {problems[one.id]}")
            for one in membership.members
            if one.id in problems and not self.network.member.mesh.is_removed
        ]
        return (*apart, *self.network.reception.refused)[:MAX_REFUSALS]


def _members(
    view: View, situation: Situation, own: Headway, membership: MembershipStatus
) -> tuple[MemberStatus, ...]:
    listed = max(FEW_LABELS, MEMBERS_LABELS // len(view.members))
    members = [
        MemberStatus(
            name=one.name,
            id=one.member.id,
            address=membership.address_of(one.member.id),
            state=situation.phase if one.name == view.name else one.member.phase,
            rows=one.member.rows,
            labels=one.member.schema[:listed],
            label_count=len(one.member.schema),
            **(structs.asdict(told) if (told := own if one.name == view.name else one.headway) else {}),
        )
        for one in view.members
    ]
    return tuple(sorted(members, key=lambda member: member.name))


def _answers(head: ServedHead, private: bool) -> AnswersStatus:
    return AnswersStatus(
        labels="own" if head.kind == "own" else "shared",
        label_count=len(head.model.labels),
        own_head=head.holds_rows,
        reason=head.reason,
        metrics=None if private else head.metrics,
        correspondence=head.correspondence,
    )


def _gossip(view: View, membership: MembershipStatus) -> GossipStatus | None:
    if view.gossip and membership.has_removed_this_peer:
        return GossipStatus(partners=(), exchanges=view.gossip.exchanges)
    return GossipStatus(**vars(view.gossip)) if view.gossip else None


def _listed(record: VersionRecord, serving: Serving) -> VersionStatus:
    return VersionStatus(
        version=record.version,
        hash=record.hash,
        finished=record.finished,
        members=record.members,
        label_count=len(record.schema),
        metrics=Metrics.of(record.metrics and record.metrics.brief()),
        served=record.version == serving.version,
        scores=TaskScores.of(record.metrics),
    )

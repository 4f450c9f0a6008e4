"""Puts this folder's parts to work in one peer, and adds what they know to its status."""

import asyncio
from contextlib import suppress

from msgspec import structs

from fedp2p import __version__
from fedp2p.daemon.checkpointer import Checkpointer
from fedp2p.daemon.own_rows import OwnRows
from fedp2p.daemon.settings import Settings
from fedp2p.daemon.startup import Resources
from fedp2p.daemon.supervisor import LearnerSupervisor
from fedp2p.daemon.versions.answering import Answerer
from fedp2p.daemon.versions.history import History
from fedp2p.daemon.versions.promotion import Policy, Promoter
from fedp2p.daemon.versions.receipts import ReceiptKeeper
from fedp2p.daemon.versions.retraining import Retrainer
from fedp2p.errors import Failure
from fedp2p.network.wire import Meter
from fedp2p.protocol.concurrency import TaskSet
from fedp2p.protocol.node import Node
from fedp2p.protocol.state.state import State
from fedp2p.status.report import ErasureStatus, Status, VersionStatus
from fedp2p.storage.checkpoint import VersionRecord
from fedp2p.storage.versions import Serving, name_of
from fedp2p.tasks.classifier.scores.metrics import Metrics


class Versions:
    def __init__(
        self,
        resources: Resources,
        settings: Settings,
        node: Node,
        supervisor: LearnerSupervisor,
        checkpointer: Checkpointer,
        meter: Meter,
    ) -> None:
        folder, private, offload = resources.folder, resources.rules.plan.private, asyncio.to_thread
        self._node, self._store = node, folder.versions
        self.answerer = Answerer(node, self._store, supervisor, resources.provenance, settings.learner)
        policy = Policy(settings.promote, settings.keep_versions)
        self._promoter = Promoter(
            node, self._store, policy, self.answerer.trial, lambda: checkpointer.current, offload
        )
        self._retrainer = Retrainer(
            node,
            folder,
            lambda: OwnRows.read(settings, private),
            settings.reading,
            supervisor,
            offload,
            private,
        )
        self._receipts = ReceiptKeeper(node, folder.path)
        self._history = History(node, folder.audit, folder.journal, meter)
        _note_start(resources, settings)

    def start(self, tasks: TaskSet) -> None:
        for part in (self.answerer, self._promoter, self._retrainer, self._receipts, self._history):
            tasks.start(part.run())

    @property
    def is_choosing(self) -> bool:
        records, choice = self._choice()
        return bool(records) and choice.reviewed != records[-1].version and not self._promoter.problem

    def state_to_score(self) -> State | None:
        """That of the served model, while no run is under way, and if this peer's learner can read it."""
        state, (_, choice) = self._node.state, self._choice()
        if not (state and state.done) or self.is_choosing:
            return None
        if state.served and (not choice.version or choice.version == name_of(state)):
            return state
        version = self.answerer.kept
        fits = version and version.name == choice.version and self.answerer.is_of_this_plan(version)
        return version.checkpoint.state if version and fits else None

    def added_to(self, status: Status, tested: State | None) -> Status:
        """`tested` is the state that the status has the test scores and the comparison of."""
        state, (records, choice), receipt = self._node.state, self._choice(), self._receipts.receipt
        newest = name_of(state) if state and state.served else None
        warnings = [self._promoter.problem, self._retrainer.problem, self.answerer.problem]
        warnings += self._receipts.warnings
        if choice.passed_over and choice.reviewed != choice.version:
            warnings.append(
                f"version {choice.reviewed} is not served: {choice.passed_over}. "
                "`fedp2p models use latest` serves it"
            )
        status = structs.replace(
            status,
            served_version=choice.version or newest,
            pinned=choice.pinned,
            scored_version=newest,
            versions=tuple(_listed(record, choice) for record in records),
            erasure=receipt
            and ErasureStatus(
                version=receipt.version,
                dropped=receipt.names(dropped=True),
                holding=receipt.names(dropped=False),
            ),
            warnings=(*status.warnings, *filter(None, warnings)),
        )
        if not (tested and name_of(tested) == status.served_version):
            status = structs.replace(status, test=None, comparison=None)
        served = next((record for record in records if record.version == choice.version), None)
        if served is None or served.version == newest or status.state not in ("done", "failed"):
            return status
        detail = status.detail.replace("serving the model", f"serving version {served.version}")
        return structs.replace(
            status,
            detail=detail,
            model_hash=served.hash,
            labels=served.schema,
            metrics=Metrics.of(served.metrics),
            scored_version=served.version,
        )

    def _choice(self) -> tuple[list[VersionRecord], Serving]:
        with suppress(Failure):  # the promoter reports it
            return self._store.kept(), self._store.serving()
        return [], Serving()


def _listed(record: VersionRecord, choice: Serving) -> VersionStatus:
    return VersionStatus(
        version=record.version,
        hash=record.hash,
        finished=record.finished,
        members=record.members,
        label_count=len(record.schema),
        metrics=Metrics.of(record.metrics and record.metrics.brief()),
        served=record.version == choice.version,
    )


def _note_start(resources: Resources, settings: Settings) -> None:
    plan, change = resources.rules.plan, resources.plan_change
    summary = f"{settings.name} started in the federation {plan.federation}, with the encoder {plan.model}."
    resources.folder.audit.note(
        "started",
        f"{summary} The plan is new: {change}." if change else summary,
        name=settings.name,
        plan=plan,
        model_digest=resources.provenance.model_digest,
        closed=bool(resources.provenance.key),
        promote=settings.promote,
        fedp2p=__version__,
    )
    resources.rows.record(resources.folder.audit)

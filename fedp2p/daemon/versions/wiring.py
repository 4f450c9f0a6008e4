"""Puts this folder's parts to work in one peer."""

import asyncio
from contextlib import suppress

from fedp2p import __version__
from fedp2p.daemon.checkpointer import Checkpointer
from fedp2p.daemon.own_rows import OwnRows
from fedp2p.daemon.startup import Resources
from fedp2p.daemon.supervisor import LearnerSupervisor
from fedp2p.daemon.versions.answering import Answerer
from fedp2p.daemon.versions.history import History
from fedp2p.daemon.versions.own_heads import HeadFitter
from fedp2p.daemon.versions.promotion import Policy, Promoter
from fedp2p.daemon.versions.receipts import ReceiptKeeper
from fedp2p.daemon.versions.retraining import Retrainer
from fedp2p.errors import Failure
from fedp2p.network.wire import Meter
from fedp2p.protocol.concurrency import Signal, TaskSet
from fedp2p.protocol.node import Node
from fedp2p.protocol.state.state import State
from fedp2p.storage.checkpoint import VersionRecord
from fedp2p.storage.records import SavedAnswers, Serving
from fedp2p.storage.table import ANSWERS
from fedp2p.storage.versions import name_of


class Versions:
    def __init__(
        self,
        resources: Resources,
        node: Node,
        supervisor: LearnerSupervisor,
        checkpointer: Checkpointer,
        meter: Meter,
        changed: Signal,
    ) -> None:
        folder, private, offload = resources.folder, resources.rules.plan.private, asyncio.to_thread
        self._node, self._store, settings = node, folder.versions, resources.settings
        self.answerer = Answerer(
            node, self._store, supervisor, resources.provenance, settings.learner, changed, settings.answers
        )
        can_read, is_wanted = self.answerer.is_of_this_plan, settings.answers == "own"
        self.fitter = fitter = HeadFitter(node, self._store, supervisor, can_read, is_wanted, changed)
        policy = Policy(settings.promote, settings.keep_versions)
        self._promoter = Promoter(
            node,
            self._store,
            policy,
            self.answerer.trial,
            lambda: checkpointer.current,
            offload,
            changed,
            lambda: fitter.due,
        )
        self._retrainer = Retrainer(
            node,
            folder,
            lambda: OwnRows.read(settings, private),
            settings.reading,
            supervisor,
            offload,
            changed,
            private,
        )
        self.receipts = ReceiptKeeper(node, folder.path)
        self._history = History(node, folder.audit, folder.journal, meter)
        _note_start(resources)
        with suppress(Failure):  # `count_boot` has warned of the disk
            if (saved := SavedAnswers(settings.answers)) != (ANSWERS.read(folder.path) or SavedAnswers()):
                ANSWERS.write(folder.path, saved)

    def start(self, tasks: TaskSet) -> None:
        for part in (
            self.answerer,
            self.fitter,
            self._promoter,
            self._retrainer,
            self.receipts,
            self._history,
        ):
            tasks.start(part.run())

    @property
    def problems(self) -> list[str]:
        advice = receipt.advice if (receipt := self.receipts.receipt) else []
        return [
            self._promoter.problem,
            self._retrainer.problem,
            self.answerer.problem,
            self.fitter.problem,
            *advice,
        ]

    @property
    def is_choosing(self) -> bool:
        records, choice = self.kept()
        return bool(records) and choice.reviewed != records[-1].version and not self._promoter.problem

    def state_to_score(self) -> State | None:
        """That of the served model, while no run is under way, and if this peer's learner can read it."""
        state = self._node.state
        if not (state and state.done) or self.is_choosing or self.fitter.due:
            return None
        _, choice = self.kept()
        if state.served and (not choice.version or choice.version == name_of(state)):
            return state
        version = self.answerer.kept
        fits = version and version.name == choice.version and self.answerer.is_of_this_plan(version)
        return version.checkpoint.state if version and fits else None

    def kept(self) -> tuple[list[VersionRecord], Serving]:
        with suppress(Failure):  # the promoter reports it
            return self._store.kept(), self._store.serving()
        return [], Serving()


def _note_start(resources: Resources) -> None:
    plan, change, settings = resources.rules.plan, resources.plan_change, resources.settings
    basis = f"the task {plan.task}" if plan.from_a_file else f"the encoder {plan.model}"
    summary = f"{settings.name} started in the federation {plan.federation}, with {basis}."
    resources.folder.audit.note(
        "started",
        f"{summary} The plan is new: {change}." if change else summary,
        name=settings.name,
        plan=plan,
        model_digest=resources.provenance.model_digest,
        closed=resources.is_closed(),
        promote=settings.promote,
        fedp2p=__version__,
    )
    resources.rows.record(resources.folder.audit)

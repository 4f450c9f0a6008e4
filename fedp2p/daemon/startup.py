"""All that can be refused before a peer joins anyone. The state folder is touched last."""

import logging
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from fedp2p.config.plan import Plan
from fedp2p.daemon.membership.enrolment import enrol
from fedp2p.daemon.own_rows import OwnRows
from fedp2p.daemon.planning.adoption import first_choice
from fedp2p.daemon.planning.completion import Choice
from fedp2p.daemon.planning.resolution import SavedPlan, check_plan_may_change, plan_change
from fedp2p.daemon.settings import Settings
from fedp2p.data.language import foreign_texts
from fedp2p.errors import BadInput
from fedp2p.network.admission.ways import OPEN
from fedp2p.network.endpoints import bind
from fedp2p.options.plug_ins import strategy_for
from fedp2p.protocol.state.transitions import Rules
from fedp2p.storage.checkpoint import Provenance
from fedp2p.storage.membership import Enrolment
from fedp2p.storage.sources import write_sources
from fedp2p.storage.state_folder import StateFolder
from fedp2p.tasks.choice import built_in_task
from fedp2p.tasks.file.learner import FileLearner
from fedp2p.tasks.file.task import FileTask

log = logging.getLogger(__name__)


@dataclass
class Resources:
    rules: Rules
    rows: OwnRows  # as last read, or erased rows would return with a new id or encoder
    choice: Choice
    peer_socket: socket.socket
    status_socket: socket.socket
    folder: StateFolder
    enrolment: Enrolment
    settings: Settings  # which read its rows as its plan says
    misfit: str = ""  # of its encoder and its texts
    learner: FileLearner | None = None  # that has read the task file, until a supervisor takes it over

    def is_closed(self) -> bool:
        return not (self.settings.open or OPEN in self.enrolment.register.ways)

    @property
    def provenance(self) -> Provenance:
        return structs.replace(
            self.choice.provenance,
            key="closed" if self.is_closed() else "",
            has_data=self.rows.dataset is not None,
            text_columns=self.rows.dataset.text_columns if self.rows.dataset else (),
        )

    @property
    def plan_change(self) -> str:
        """How the plan differs from that of the saved state, if it does."""
        saved = self.folder.checkpoint
        return plan_change(saved.provenance, self.provenance) if saved else ""

    def use(self, choice: Choice) -> None:
        """A plan that was taken. Raises `BadInput`, and then changes nothing."""
        _check_answers(choice.plan, self.settings)
        settings, rows = _read_for(choice.plan, self.choice.plan, self.settings, self.rows)
        self.rules, self.choice, self.settings, self.rows = (
            _rules(choice, settings),
            choice,
            settings,
            rows,
        )
        _remember(self.folder, choice.plan, settings)
        self.misfit = _told_misfit(choice, rows)


@contextmanager
def acquire(plan: Plan, settings: Settings) -> Iterator[Resources]:
    """`plan` is a draft, which is checked before any encoder is fetched to complete it."""
    strategy_for(plan, settings.strategy_file)
    _check_answers(plan, settings)
    file = settings.task_file
    with FileLearner(file, plan, settings.learner) if file else nullcontext() as learner:
        yield from _acquired(plan, _reading_as(plan, settings), learner)


def _acquired(plan: Plan, settings: Settings, learner: FileLearner | None) -> Iterator[Resources]:
    rows = OwnRows.read_by(learner, settings) if learner else OwnRows.read(settings, plan.private)
    if rows.outline:
        choice = Choice.of_a_file(settings.plan_flags, rows.outline)
    else:
        choice = first_choice(settings, foreign_texts(rows.texts))
    settings, rows = _read_for(choice.plan, plan, settings, rows)
    rules = _rules(choice, settings)
    with (
        bind(settings.listen, "--listen") as peer_socket,
        bind(settings.status, "--status") as status_socket,
        closing(StateFolder(settings.state_dir, settings.fresh)) as folder,
    ):
        if folder.checkpoint:
            _check_same_tensors(folder.path, folder.checkpoint.provenance, choice)
            check_plan_may_change(folder.path, folder.checkpoint, choice.provenance)
        folder.count_boot()
        _remember(folder, choice.plan, settings)
        enrolment = enrol(settings, folder, choice)
        if settings.plan_note:
            log.info("%s", settings.plan_note)
        if settings.other_membership and len(enrolment.register.members) == 1:
            log.warning("%s", settings.other_membership)
        for moved, sock, flag in [
            (settings.listen, peer_socket, "--listen"),
            (settings.status, status_socket, "--status"),
        ]:
            if moved.port not in (0, port := sock.getsockname()[1]):
                log.info("port %d is taken, so %s is %s", moved.port, flag, replace(moved, port=port))
        for line in rows.summary():
            log.info("%s", line)
        misfit = _told_misfit(choice, rows)
        yield Resources(
            rules, rows, choice, peer_socket, status_socket, folder, enrolment, settings, misfit, learner
        )


def _check_answers(plan: Plan, settings: Settings) -> None:
    if plan.task == "entities" and settings.answers == "own":
        raise BadInput("a model of entities answers only in the shared kinds: drop --answers own")


def _check_same_tensors(folder: Path, saved: Provenance, choice: Choice) -> None:
    is_same_run = (saved.plan.task, saved.plan.seed) == (choice.plan.task, choice.plan.seed)
    if choice.outline and is_same_run and saved.model_digest != choice.model_digest:
        raise BadInput(choice.outline.differs_from(f"when it trained the model in {folder}"))


def _told_misfit(choice: Choice, rows: OwnRows) -> str:
    if misfit := choice.misfit(rows.texts):
        log.warning("%s", misfit)
    return misfit


def _read_for(plan: Plan, was: Plan, settings: Settings, rows: OwnRows) -> tuple[Settings, OwnRows]:
    """`rows` were read for `was`."""
    if all(getattr(plan, field) == getattr(was, field) for field in ("labels", "task", "private", "markup")):
        return settings, rows
    settings = _reading_as(plan, settings)
    return settings, OwnRows.read(settings, plan.private)


def _reading_as(plan: Plan, settings: Settings) -> Settings:
    own, extra = (
        replace(one, labels=plan.labels, multi_label=plan.multi_label, task=plan.task, markup=plan.markup)
        for one in (settings.reading, settings.extra_reading)
    )
    return replace(settings, reading=own, extra_reading=extra)


def _remember(folder: StateFolder, plan: Plan, settings: Settings) -> None:
    """The privacy of a plan that was taken binds as the user's own does."""
    folder.remember_flags({**SavedPlan(last=structs.asdict(plan)).privacy, **settings.plan_flags})
    write_sources(folder.path, settings.data, settings.reading)


def _rules(choice: Choice, settings: Settings) -> Rules:
    task = FileTask(choice.plan, choice.outline) if choice.outline else built_in_task(choice.plan)
    return Rules.of(task, lambda own: strategy_for(own, settings.strategy_file))

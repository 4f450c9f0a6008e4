"""All that can be refused before a peer joins anyone. The state folder is touched last."""

import logging
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from fedp2p.config.plan import Plan
from fedp2p.daemon.discovery import published_addresses
from fedp2p.daemon.invited.enrolment import enrol
from fedp2p.daemon.own_rows import OwnRows
from fedp2p.daemon.planning.adoption import first_choice
from fedp2p.daemon.planning.completion import Choice
from fedp2p.daemon.planning.resolution import check_plan_may_change, plan_change
from fedp2p.daemon.settings import Settings
from fedp2p.errors import BadInput
from fedp2p.network.endpoints import bind
from fedp2p.options.plug_ins import strategy_for, task_for
from fedp2p.protocol.state.transitions import Rules
from fedp2p.storage.checkpoint import Provenance
from fedp2p.storage.key import fingerprint
from fedp2p.storage.sources import write_sources
from fedp2p.storage.state_folder import StateFolder

log = logging.getLogger(__name__)


@dataclass
class Resources:
    rules: Rules
    rows: OwnRows  # as last read, or erased rows would return with a new id or encoder
    choice: Choice
    provenance: Provenance
    peer_socket: socket.socket
    status_socket: socket.socket
    folder: StateFolder

    @property
    def model_folder(self) -> Path:
        return self.choice.model_folder

    @property
    def plan_change(self) -> str:
        """How the plan differs from that of the saved state, if it does."""
        saved = self.folder.checkpoint
        return plan_change(saved.provenance, self.provenance) if saved else ""

    def with_choice(self, choice: Choice, settings: Settings) -> "Resources":
        provenance = _provenance(choice, settings)
        return replace(self, rules=_rules(choice.plan, settings), choice=choice, provenance=provenance)


@contextmanager
def acquire(plan: Plan, settings: Settings) -> Iterator[Resources]:
    """`plan` is a draft, which is checked before any encoder is fetched to complete it."""
    strategy_for(plan, settings.strategy_file)
    rows = OwnRows.read(settings, plan.private)
    choice = first_choice(settings)
    rules, provenance = _rules(choice.plan, settings), _provenance(choice, settings)
    with (
        bind(settings.listen, "--listen") as peer_socket,
        bind(settings.status, "--status") as status_socket,
        closing(StateFolder(settings.state_dir, settings.fresh)) as folder,
    ):
        if folder.checkpoint:
            _check_key(folder.path, folder.checkpoint.provenance, settings)
            check_plan_may_change(folder.path, folder.checkpoint, provenance)
        folder.count_boot()
        folder.remember_flags(settings.plan_flags)
        write_sources(folder.path, settings.data, settings.reading)
        if settings.invite_only:
            enrol(settings, folder, published_addresses(settings, peer_socket), choice)
        if settings.plan_note:
            log.info("%s", settings.plan_note)
        for moved, sock, flag in [
            (settings.listen, peer_socket, "--listen"),
            (settings.status, status_socket, "--status"),
        ]:
            if moved.port not in (0, port := sock.getsockname()[1]):
                log.info("port %d is taken, so %s is %s", moved.port, flag, replace(moved, port=port))
        for line in rows.summary():
            log.info("%s", line)
        yield Resources(rules, rows, choice, provenance, peer_socket, status_socket, folder)


def _rules(plan: Plan, settings: Settings) -> Rules:
    return Rules.of(task_for(plan, settings.task_file), lambda own: strategy_for(own, settings.strategy_file))


def _provenance(choice: Choice, settings: Settings) -> Provenance:
    return Provenance(
        plan=choice.plan,
        model_digest=choice.model_digest,
        model_commit=choice.model_commit,
        reading_digest=choice.reading_digest,
        has_data=bool(settings.data or settings.rows),
        key=fingerprint(settings.key) if settings.key else "invite-only" if settings.invite_only else "",
    )


def _check_key(path: Path, saved: Provenance, settings: Settings) -> None:
    if saved.key and not (settings.key or settings.invite_only or settings.open):
        raise BadInput(
            f"{path} holds the model of a closed federation, and its key ({saved.key}) is missing: give "
            "--key-file or run `fedp2p key import`, or add --open to let anyone on the network take the model"
        )

"""All that can be refused before a peer joins anyone. The state folder is touched last."""

import logging
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from fedp2p.config.plan import Plan
from fedp2p.daemon.planning.adoption import first_choice
from fedp2p.daemon.planning.completion import Choice
from fedp2p.daemon.planning.restart import check_same_plan
from fedp2p.daemon.plug_in import strategy_for
from fedp2p.daemon.settings import Settings
from fedp2p.data.dataset import Dataset
from fedp2p.data.extra import read_extra, with_extra
from fedp2p.data.reading import read_dataset
from fedp2p.errors import BadInput
from fedp2p.protocol.state.transitions import Rules
from fedp2p.storage.checkpoint import Provenance
from fedp2p.storage.key import fingerprint
from fedp2p.storage.state_folder import StateFolder
from fedp2p.transport.endpoints import bind

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Resources:
    rules: Rules
    dataset: Dataset | None
    test: Dataset | None
    choice: Choice
    provenance: Provenance
    peer_socket: socket.socket
    status_socket: socket.socket
    folder: StateFolder

    @property
    def model_folder(self) -> Path:
        return self.choice.model_folder

    def with_choice(self, choice: Choice, settings: Settings) -> "Resources":
        provenance = _provenance(choice, settings)
        return replace(self, rules=_rules(choice.plan, settings), choice=choice, provenance=provenance)


@contextmanager
def acquire(plan: Plan, settings: Settings) -> Iterator[Resources]:
    """`plan` is a draft, which is checked before any encoder is fetched to complete it."""
    strategy_for(plan, settings.plug_in)
    dataset = read_dataset(settings.data, settings.reading) if settings.data else None
    test_reading = settings.reading.knowing(dataset.labels if dataset else ())
    test = read_dataset([settings.test], test_reading) if settings.test else None
    if dataset and settings.extra:
        own_texts = dataset.texts + (test.texts if test else [])
        extra_set = read_extra(settings.extra, settings.extra_reading, own_texts, private=plan.private)
        dataset = with_extra(dataset, extra_set)
    choice = first_choice(settings)
    rules, provenance = _rules(choice.plan, settings), _provenance(choice, settings)
    with (
        bind(settings.listen, "--listen") as peer_socket,
        bind(settings.status, "--status") as status_socket,
        closing(StateFolder(settings.state_dir, settings.fresh)) as folder,
    ):
        if folder.checkpoint:
            _check_key(folder.path, folder.checkpoint.provenance, settings)
            check_same_plan(folder.path, folder.checkpoint.provenance, provenance)
        folder.count_boot()
        folder.remember_flags(settings.plan_flags)
        if settings.plan_note:
            log.info("%s", settings.plan_note)
        for moved, sock, flag in [
            (settings.listen, peer_socket, "--listen"),
            (settings.status, status_socket, "--status"),
        ]:
            if moved.port not in (0, port := sock.getsockname()[1]):
                log.info("port %d is taken, so %s is %s", moved.port, flag, replace(moved, port=port))
        if dataset:
            dropped = "".join(f"; dropped {count}, {reason}" for reason, count in dataset.dropped.items())
            extra = f", {dataset.extra_rows} of them extra" if settings.extra else ""
            log.info("read %d rows%s%s", len(dataset.texts), extra, dropped)
        yield Resources(rules, dataset, test, choice, provenance, peer_socket, status_socket, folder)


def _rules(plan: Plan, settings: Settings) -> Rules:
    return Rules(plan, strategy_for(plan, settings.plug_in))


def _provenance(choice: Choice, settings: Settings) -> Provenance:
    return Provenance(
        plan=choice.plan,
        model_digest=choice.model_digest,
        reading_digest=choice.reading_digest,
        key=fingerprint(settings.key) if settings.key else "",
        has_data=bool(settings.data),
    )


def _check_key(path: Path, saved: Provenance, settings: Settings) -> None:
    if saved.key and not settings.key and not settings.open:
        raise BadInput(
            f"{path} holds the model of a closed federation, and its key ({saved.key}) is missing: give "
            "--key-file or run `fedp2p key import`, or add --open to let anyone on the network take the model"
        )

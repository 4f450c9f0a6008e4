"""All that can be refused before a peer joins anyone. The state folder is touched last."""

import logging
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from fedp2p.config.plan import READING, Plan, shared_fields
from fedp2p.daemon.plug_in import strategy_for
from fedp2p.daemon.settings import Settings
from fedp2p.data.dataset import Dataset
from fedp2p.data.extra import read_extra, with_extra
from fedp2p.data.reading import read_dataset
from fedp2p.errors import BadInput
from fedp2p.learner.encoder import pretrained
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
    model_folder: Path
    provenance: Provenance
    peer_socket: socket.socket
    status_socket: socket.socket
    folder: StateFolder


@contextmanager
def acquire(plan: Plan, settings: Settings) -> Iterator[Resources]:
    rules = Rules(plan, strategy_for(plan, settings.plug_in))
    dataset = read_dataset(settings.data, settings.reading) if settings.data else None
    test_reading = settings.reading.knowing(dataset.labels if dataset else ())
    test = read_dataset([settings.test], test_reading) if settings.test else None
    if dataset and settings.extra:
        own_texts = dataset.texts + (test.texts if test else [])
        extra_set = read_extra(settings.extra, settings.extra_reading, own_texts, private=plan.private)
        dataset = with_extra(dataset, extra_set)
    model_folder = pretrained.locate(plan.model)
    provenance = Provenance(
        plan=plan,
        model_digest=pretrained.digest(model_folder),
        reading_digest=pretrained.reading_digest(model_folder),
        key=fingerprint(settings.key) if settings.key else "",
        has_data=dataset is not None,
    )
    with (
        bind(settings.listen, "--listen") as peer_socket,
        bind(settings.status, "--status") as status_socket,
        closing(StateFolder(settings.state_dir, settings.fresh)) as folder,
    ):
        if folder.checkpoint:
            _check_key(folder.path, folder.checkpoint.provenance, settings)
            _check_plan(folder.path, folder.checkpoint.provenance, provenance)
        folder.count_boot()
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
        yield Resources(rules, dataset, test, model_folder, provenance, peer_socket, status_socket, folder)


def _check_key(path: Path, saved: Provenance, settings: Settings) -> None:
    if saved.key and not settings.key and not settings.open:
        raise BadInput(
            f"{path} holds the model of a closed federation, and its key ({saved.key}) is missing: give "
            "--key-file or run `fedp2p key import`, or add --open to let anyone on the network take the model"
        )


def _check_plan(path: Path, saved: Provenance, current: Provenance) -> None:
    was, now = (shared_fields(one.plan, one.model_digest, one.reading_digest) for one in (saved, current))
    if was["model"] != now["model"]:
        was["model"], now["model"] = (
            f"{one.plan.model} ({one.model_digest[:8]})" for one in (saved, current)
        )
    for field in was:
        if was[field] != now[field]:
            change = (
                f"{field} has changed"
                if field == READING
                else f"--{field} was {was[field]}, and is now {now[field]}"
            )
            raise BadInput(
                f"{path} holds a model trained with another plan ({change}): go back to that plan, or give "
                "another --state-dir; or add --fresh, which drops an unfinished run"
            )

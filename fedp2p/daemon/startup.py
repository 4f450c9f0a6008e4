"""All that can be refused before a peer joins anyone. The state folder is touched last."""

import logging
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from fedp2p.data.dataset import Dataset
from fedp2p.data.extra import read_extra, with_extra
from fedp2p.data.reading import read_dataset
from fedp2p.errors import BadInput
from fedp2p.learning import pretrained
from fedp2p.network.endpoints import bind
from fedp2p.plan import Plan, shared_fields
from fedp2p.plug_in import strategy_for
from fedp2p.protocol.transitions import Rules
from fedp2p.settings import Settings
from fedp2p.storage.state_folder import StateFolder

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Resources:
    rules: Rules
    dataset: Dataset | None
    test: Dataset | None
    model_folder: Path
    model_digest: str
    peer_socket: socket.socket
    status_socket: socket.socket
    folder: StateFolder


@contextmanager
def acquire(plan: Plan, settings: Settings) -> Iterator[Resources]:
    rules = Rules(plan, strategy_for(plan, settings.plug_in))
    dataset = read_dataset(settings.data, settings.reading) if settings.data else None
    test = read_dataset([settings.test], settings.reading) if settings.test else None
    if dataset and settings.extra:
        own_texts = dataset.texts + (test.texts if test else [])
        extra_set = read_extra(settings.extra, settings.extra_reading, own_texts, private=plan.private)
        dataset = with_extra(dataset, extra_set)
    model_folder = pretrained.locate(plan.model)
    digest = pretrained.digest(model_folder)
    with (
        bind(settings.listen, "--listen") as peer_socket,
        bind(settings.status, "--status") as status_socket,
        closing(StateFolder(settings.state_dir, settings.fresh)) as folder,
    ):
        _check_saved_plan(folder, plan, digest)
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
        yield Resources(rules, dataset, test, model_folder, digest, peer_socket, status_socket, folder)


def _check_saved_plan(folder: StateFolder, plan: Plan, digest: str) -> None:
    if folder.checkpoint is None:
        return
    provenance = folder.checkpoint.provenance
    saved, now = shared_fields(provenance.plan, provenance.model_digest), shared_fields(plan, digest)
    if saved["model"] != now["model"]:
        saved["model"], now["model"] = (
            f"{provenance.plan.model} ({saved['model'][:8]})",
            f"{plan.model} ({digest[:8]})",
        )
    for field in now:
        if saved[field] != now[field]:
            raise BadInput(
                f"{folder.path} holds a model trained with another plan (--{field} was {saved[field]}, "
                f"and is now {now[field]}): add --fresh to discard it, or give another --state-dir"
            )

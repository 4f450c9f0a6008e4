"""A peer's options, from its flags and its config files."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from fedp2p.config.option import flag
from fedp2p.config.toml import read_toml
from fedp2p.daemon.settings import PlainSettings
from fedp2p.errors import BadInput
from fedp2p.learner.settings import LearnerSettings
from fedp2p.network.admission.certificates import MAX_NAME_CHARS
from fedp2p.network.endpoints import PEER_PORT, STATUS_PORT
from fedp2p.options.machine import ACCESS, MACHINE, AccessOptions, MachineOptions, SmallCount
from fedp2p.options.plan import PLAN
from fedp2p.options.rows import EXTRA_READING, READING, DataFile, data_file
from fedp2p.options.table import Given, converted, each, named, only, options_of, text

ADDRESS = "HOST:PORT"


@dataclass(frozen=True, kw_only=True)
class PeerOptions(PlainSettings, MachineOptions, AccessOptions):
    """All but those of the plan and of reading. `configure` makes `Settings` of them."""

    data: Annotated[
        tuple[DataFile, ...], flag("labelled rows; none to only serve", "FILE", repeats=True)
    ] = ()
    test: Annotated[DataFile | None, flag("labelled rows to report on; they steer nothing", "FILE")] = None
    extra: Annotated[DataFile | None, flag("another set's rows, to train on and never score", "FILE")] = None
    config: Annotated[
        tuple[Path, ...],
        flag("any flag as a key; flags win, and then a later file", "FILE.toml", repeats=True),
    ] = ()
    name: Annotated[str | None, flag("default: from the host and the data file")] = None
    listen: Annotated[str | None, flag(f"default: 0.0.0.0:{PEER_PORT}; no mDNS on loopback", ADDRESS)] = None
    status: Annotated[str | None, flag(f"default: 127.0.0.1:{STATUS_PORT}", ADDRESS)] = None
    join: Annotated[tuple[str, ...], flag("a member, where mDNS can't find one", ADDRESS, repeats=True)] = ()
    advertise: Annotated[str | None, flag("where others reach this peer, as behind NAT", ADDRESS)] = None
    no_mdns: Annotated[bool, flag("neither announce nor look for peers")] = False
    min_peers: Annotated[SmallCount | None, flag("members with data needed to start (default: 2)")] = None
    state_dir: Annotated[Path | None, flag("default: by federation and data path", "DIR")] = None
    cache_dir: Annotated[Path | None, flag("frozen features (default: in the state folder)", "DIR")] = None
    cache_limit: Annotated[float, flag("the most that the cache may take", "GB")] = (
        LearnerSettings.cache_bytes / 1e9
    )
    key_file: Annotated[Path | None, flag("admit its holders (default: this user's saved key)", "FILE")] = (
        None
    )
    invite_only: Annotated[bool, flag("found an invite-only federation; later starts don't need it")] = False
    invitation: Annotated[
        str | None, flag("join its federation, and take the plan; once", "CODE_OR_FILE")
    ] = None
    # These are how `demo` runs its peers.
    trainer_slots: Annotated[Path | None, flag("")] = None
    trainers: Annotated[SmallCount, flag("")] = 1


def _name(value: object, _: Path) -> str:
    if not 1 <= len(name := text(value).strip()) <= MAX_NAME_CHARS:
        raise ValueError(f"it must have 1 to {MAX_NAME_CHARS} characters")
    return name


def _gigabytes(value: object, _: Path) -> float:
    size: float = converted(text(value).upper().removesuffix("GB").strip(), float)
    if not 0.001 <= size <= 1e6:
        raise ValueError("give a size in gigabytes, such as 0.5 or 20")
    return size


def _code_or_file(value: object, folder: Path) -> str:
    path = converted(value, Path, folder)
    return str(path if os.path.exists(path) else value)  # noqa: PTH110 (never raises)


OWN = (
    options_of(
        PeerOptions,
        data=lambda value, folder: tuple(data_file(one, folder) for one in each(value)),
        test=data_file,
        extra=data_file,
        config=lambda value, folder: tuple(converted(one, Path, folder) for one in each(value)),
        name=_name,
        cache_limit=_gigabytes,
        invitation=_code_or_file,
    )
    | MACHINE
    | ACCESS
)
PEER = OWN | EXTRA_READING | READING | PLAN


def with_config_files(flags: Given) -> Given:
    """A later file wins over an earlier one, and flags over all."""
    merged: dict[str, Any] = {}
    for path in flags.get("config", ()):
        merged |= _read(path)
    return only({**merged, **flags}, PEER)


def _read(path: Path) -> dict[str, Any]:
    """An empty list or table gives None, and so undoes an earlier file's value."""
    table, known = read_toml(path, "--config"), [name for name in PEER if name != "config"]
    try:
        for key, value in table.items():
            if isinstance(value, dict) and key.replace("-", "_") not in known and _has_flags(value):
                raise BadInput(
                    f"the key {key!r} is unknown: remove the line [{key}], as flags go at the top level"
                )
        return {
            name: None if value in ([], {}) else PEER[name].check(value, path.parent)
            for name, value in named(table, known).items()
        }
    except BadInput as error:
        raise BadInput(f"in {path}: {error}") from error


def _has_flags(table: dict[str, Any]) -> bool:
    return any(key.replace("-", "_") in PEER for key in table)

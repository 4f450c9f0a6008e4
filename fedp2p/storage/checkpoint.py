"""A state on disk: one line of JSON, the snapshot, then the SHA-256 of both."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
from msgspec import structs

from fedp2p.config.plan import HubCommit, Plan
from fedp2p.errors import BadInput
from fedp2p.privacy.disclosure import Disclosure
from fedp2p.protocol.environment import Invalid
from fedp2p.protocol.state import snapshot
from fedp2p.protocol.state.scores import Scores
from fedp2p.protocol.state.state import State
from fedp2p.storage.files import Damaged, parse_record, write_atomically
from fedp2p.storage.migrations import checkpoints as older
from fedp2p.storage.migrations.plans import with_current_plan
from fedp2p.tasks.choice import built_in_task

FORMAT = 4
NEWEST, PREVIOUS = "checkpoint", "checkpoint.previous"
MAX_LINE_BYTES = 8 * 2**20  # it may spell out the schema three times
DIGEST_BYTES = 32


class VersionRecord(msgspec.Struct, frozen=True, kw_only=True):
    """A version's record. Members have the same one, but for `finished` and `place`."""

    version: str  # its number and the start of its hash, since forks and federations repeat numbers
    number: int
    hash: str
    finished: str  # when this member got it
    members: tuple[str, ...]  # that really trained it
    rows: tuple[int, ...]  # that each of the members trained on
    schema: tuple[str, ...] = msgspec.field(name="labels")
    metrics: Scores | None  # on the federation's validation rows
    epsilon: float | None  # the most that any of the members had spent, over all versions
    warnings: tuple[str, ...]
    federation_id: str
    provisional: bool  # as in `Origin`
    run: int
    erasures: int
    place: int  # in the order in which this member got its versions


class Provenance(msgspec.Struct, frozen=True, kw_only=True):
    """What is needed beside the state to use its model."""

    format: int = FORMAT
    plan: Plan
    model_digest: str
    model_commit: HubCommit = ""
    reading_digest: str | None = None  # format 1 has none of these
    key: str | None = None  # "" if the federation is open, and any other word if it is closed
    has_data: bool = True
    disclosure: Disclosure = Disclosure(complete=False)
    epsilon_spent: float | None = None
    text_columns: tuple[str, ...] = ()  # of this member's files, which were joined in this order
    record: VersionRecord | None = None  # in a version's file


@dataclass(frozen=True, eq=False)
class Checkpoint:
    provenance: Provenance
    state: State
    earlier: State | None = None  # a finished one, of which this file holds the only copy

    @property
    def finished(self) -> "Checkpoint | None":
        state = self.state if self.state.is_version else self.earlier
        return Checkpoint(self.provenance, state) if state else None


class _Heading(msgspec.Struct):
    """What says how to read the rest."""

    format: int
    plan: Plan


def write_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    write_atomically(folder / NEWEST, encoded(checkpoint), keep_old_as=folder / PREVIOUS)


def encoded(checkpoint: Checkpoint) -> list[bytes | memoryview]:
    provenance = structs.replace(checkpoint.provenance, format=FORMAT)
    pieces: list[bytes | memoryview] = [msgspec.json.encode(provenance) + b"\n"]
    pieces += [piece.data for piece in snapshot.encode(checkpoint.state)]
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return [*pieces, digest.digest()]


def last_checkpoint(folder: Path) -> Checkpoint | None:
    """The one that a peer would resume from."""
    for name in (NEWEST, PREVIOUS):
        with suppress(Damaged):
            if saved := read_checkpoint(folder / name):
                return saved
    return None


def last_provenance(folder: Path) -> Provenance | None:
    return read_provenance(folder / NEWEST) or read_provenance(folder / PREVIOUS)


def read_provenance(path: Path) -> Provenance | None:
    """Reads only the first line, so the checksum is not checked. Raises `BadInput` for a newer format."""
    with suppress(OSError, Damaged), path.open("rb") as file:
        return _provenance_in(file.readline(MAX_LINE_BYTES), path)
    return None


def read_checkpoint(path: Path) -> Checkpoint | None:
    """None if there is no such file. Raises `Damaged`, or `BadInput` for a newer format."""
    try:
        with path.open("rb") as file:
            line = file.readline(MAX_LINE_BYTES)
            provenance = _provenance_in(line, path)
            rest = np.fromfile(file, np.uint8)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise BadInput(f"can't read {path}: {error.strerror}") from error
    digest = hashlib.sha256(line)
    digest.update(rest[:-DIGEST_BYTES].data)
    if digest.digest() != rest[-DIGEST_BYTES:].tobytes():
        raise Damaged("its checksum is wrong")
    task, data = built_in_task(provenance.plan), rest[:-DIGEST_BYTES]
    try:
        if provenance.format < FORMAT:
            return Checkpoint(provenance, *older.states(data, provenance.format, task))
        return Checkpoint(provenance, snapshot.decode(data, task))
    except Invalid as error:
        raise Damaged(str(error)) from error


def _provenance_in(line: bytes, path: Path) -> Provenance:
    line = with_current_plan(line)
    heading = parse_record(line, path, _Heading, FORMAT)
    try:
        stored = msgspec.json.decode(line)
        stored = older.provenance(stored, heading.plan) if heading.format < FORMAT else stored
        record = stored.get("record")
        bare = (
            {"record": record | {"metrics": None}} if isinstance(record, dict) else {}
        )  # its task reads those
        provenance = msgspec.convert(stored | bare, Provenance)
        if not (provenance.record and record) or record["metrics"] is None:
            return provenance
        metrics = msgspec.convert(record["metrics"], built_in_task(heading.plan).scores_type)
    except (ValueError, KeyError) as error:
        raise Damaged(str(error)) from error
    return structs.replace(provenance, record=structs.replace(provenance.record, metrics=metrics))

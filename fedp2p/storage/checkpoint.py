"""A state on disk: one line of JSON, the snapshot, then the SHA-256 of both."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from fedp2p.errors import BadInput
from fedp2p.plan import Plan
from fedp2p.protocol import snapshot
from fedp2p.protocol.state import State
from fedp2p.protocol.surroundings import Invalid
from fedp2p.storage.files import Damaged, parse_record, write_atomically

FORMAT = 1
NEWEST, PREVIOUS = "checkpoint", "checkpoint.previous"
MAX_LINE_BYTES = 2**20
DIGEST_BYTES = 32


class Provenance(msgspec.Struct, frozen=True, kw_only=True):
    """What is needed beside the state to use its model."""

    format: int = FORMAT
    plan: Plan
    model_digest: str
    epsilon_spent: float | None = None


@dataclass(frozen=True, eq=False)
class Checkpoint:
    provenance: Provenance
    state: State


def write_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    pieces: list[bytes | memoryview] = [msgspec.json.encode(checkpoint.provenance) + b"\n"]
    pieces += [piece.data for piece in snapshot.encode(checkpoint.state)]
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    write_atomically(folder / NEWEST, [*pieces, digest.digest()], keep_old_as=folder / PREVIOUS)


def refuse_newer_format(path: Path) -> None:
    """Reads only the first line."""
    with suppress(OSError, Damaged), path.open("rb") as file:
        parse_record(file.readline(MAX_LINE_BYTES), path, Provenance, FORMAT)


def read_checkpoint(path: Path) -> Checkpoint | None:
    """None if there is no such file. Raises `Damaged`, or `BadInput` for a newer format."""
    try:
        with path.open("rb") as file:
            line = file.readline(MAX_LINE_BYTES)
            provenance = parse_record(line, path, Provenance, FORMAT)
            rest = np.fromfile(file, np.uint8)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise BadInput(f"can't read {path}: {error.strerror}") from error
    digest = hashlib.sha256(line)
    digest.update(rest[:-DIGEST_BYTES].data)
    if digest.digest() != rest[-DIGEST_BYTES:].tobytes():
        raise Damaged("its checksum is wrong")
    try:
        return Checkpoint(provenance, snapshot.decode(rest[:-DIGEST_BYTES]))
    except Invalid as error:
        raise Damaged(str(error)) from error

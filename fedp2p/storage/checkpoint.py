"""A state on disk: one line of JSON, the snapshot, then the SHA-256 of both."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from fedp2p.algorithms.metrics import Metrics, commonest, mistakes_in
from fedp2p.config.plan import Plan
from fedp2p.errors import BadInput
from fedp2p.privacy.disclosure import Disclosure
from fedp2p.protocol.environment import Invalid
from fedp2p.protocol.records import Origin
from fedp2p.protocol.state import snapshot
from fedp2p.protocol.state.state import State, short_hash
from fedp2p.storage.files import Damaged, parse_record, private_folder, write_atomically

FORMAT = 2
NEWEST, PREVIOUS = "checkpoint", "checkpoint.previous"
FINISHED = "finished"
MAX_LINE_BYTES = 2 * 2**20  # the plan may list every label
DIGEST_BYTES = 32


class Provenance(msgspec.Struct, frozen=True, kw_only=True):
    """What is needed beside the state to use its model."""

    format: int = FORMAT
    plan: Plan
    model_digest: str
    reading_digest: str | None = None  # format 1 has none of these
    key: str | None = None  # the fingerprint of the federation's, or "" if it is open
    has_data: bool = True
    disclosure: Disclosure = Disclosure(complete=False)
    epsilon_spent: float | None = None


@dataclass(frozen=True, eq=False)
class Checkpoint:
    provenance: Provenance
    state: State


def write_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    provenance = msgspec.structs.replace(checkpoint.provenance, format=FORMAT)
    pieces: list[bytes | memoryview] = [msgspec.json.encode(provenance) + b"\n"]
    pieces += [piece.data for piece in snapshot.encode(checkpoint.state)]
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    write_atomically(folder / NEWEST, [*pieces, digest.digest()], keep_old_as=folder / PREVIOUS)


def keep_finished(folder: Path, checkpoint: Checkpoint) -> None:
    """In a folder of its own, which `--state-dir` can name. Nothing but the user ever deletes it."""
    state = checkpoint.state
    assert state.served is not None
    place = folder / FINISHED / state.served.hash[:12]
    if not (place / NEWEST).exists():
        write_checkpoint(private_folder(place), checkpoint)


def refuse_newer_format(path: Path) -> None:
    read_provenance(path)


def read_provenance(path: Path) -> Provenance | None:
    """Reads only the first line, so the checksum is not checked. Raises `BadInput` for a newer format."""
    with suppress(OSError, Damaged), path.open("rb") as file:
        return parse_record(file.readline(MAX_LINE_BYTES), path, Provenance, FORMAT)
    return None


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
        state = snapshot.decode(rest[:-DIGEST_BYTES])
    except Invalid as error:
        raise Damaged(str(error)) from error
    if provenance.format == 1 and not provenance.plan.private:
        scores = {name: getattr(state.progress, name) for name in ("latest", "served_metrics")}
        state = state.with_progress(**{name: _with_confusions(one) for name, one in scores.items() if one})
    return Checkpoint(provenance, _upgraded(state) if provenance.format == 1 else state)


def _with_confusions(metrics: Metrics) -> Metrics:
    """Format 1 kept only the matrix."""
    labels = [score.label for score in metrics.classes]
    mistakes = mistakes_in(np.array(metrics.confusion, np.int64).reshape(len(labels), len(labels)))
    return msgspec.structs.replace(metrics, commonest_confusions=commonest(mistakes, labels))


def _upgraded(state: State) -> State:
    """Members may come to different ids. They merge, since they have trained on the same rows."""
    progress = state.progress
    name = short_hash(sorted(progress.credit) or state.position.hash)
    origin = Origin(name, finished=state.done or state.position.run > 1, inherited=True)
    is_solved_head = state.served is not None and state.position.run == 1 and not progress.step
    state = state.with_progress(origin=origin, served_is="solved" if is_solved_head else "tuned")
    served_round = progress.served_metrics.round if progress.served_metrics else 0
    is_earlier = origin.finished and not state.done and served_round <= progress.round - progress.step
    return state.with_progress(served_is="earlier") if is_earlier else state

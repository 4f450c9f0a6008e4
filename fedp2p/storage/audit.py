"""A member's dated record of what happened: one line of JSON for each event, only ever added to."""

import logging
import os
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from fedp2p.errors import BadInput, Failure
from fedp2p.machine.resources import sync_to_disk
from fedp2p.storage.files import Damaged, parse_record

log = logging.getLogger(__name__)

FORMAT = 1
AUDIT = "audit.jsonl"


class Event(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    at: str  # by this machine's clock
    event: str
    summary: str
    facts: dict[str, Any] = {}


def today() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Audit:
    """Any process may add to it. No summary or fact may hold a row's text."""

    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / AUDIT

    def add(self, event: str, summary: str, **facts: object) -> None:
        """Raises `Failure`, for what must not happen unrecorded."""
        line = msgspec.json.encode(Event(at=today(), event=event, summary=summary, facts=facts)) + b"\n"
        try:
            with open(self._path, "a+b", buffering=0, opener=_privately) as file:
                size = file.tell()
                torn = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
                if file.write(b"\n" + line if torn else line) < len(line):
                    raise OSError(0, "it was written only in part")
                sync_to_disk(file.fileno())
        except OSError as error:
            raise Failure(
                f"can't write {self._path}: {error.strerror}; free some space or fix its folder"
            ) from error

    def note(self, event: str, summary: str, **facts: object) -> None:
        """For what has happened already."""
        try:
            self.add(event, summary, **facts)
        except Failure as failure:
            log.warning("not in the audit record: %s (%s)", summary, failure)

    def events(self) -> Iterator[Event]:
        """Oldest first. A line that can't be read is an event too, so that no gap is silent."""
        try:
            with self._path.open("rb") as file:
                for number, line in enumerate(file, start=1):
                    try:
                        yield parse_record(line, self._path, Event, FORMAT)
                    except Damaged:
                        yield Event(at="", event="damaged", summary=f"Line {number} is damaged.")
        except FileNotFoundError:
            return
        except OSError as error:
            raise BadInput(f"can't read {self._path}: {error.strerror}") from error


def _privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)

"""The table of a state folder's small records, with their one reader and one writer.

A damaged record stops whoever reads it, if it has a `refusal`. Any other reads as its `stand_in`, and the
peer's next start sets it aside.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic

import msgspec

from fedp2p.errors import BadInput
from fedp2p.privacy.disclosure import HEAD, UNKNOWN_SUM, Claims
from fedp2p.storage import records
from fedp2p.storage.files import Damaged, RecordT, read_record, write_record
from fedp2p.storage.migrations import plans
from fedp2p.storage.migrations import records as older
from fedp2p.storage.receipt import Receipt


@dataclass(frozen=True)
class RecordFile(Generic[RecordT]):
    name: str
    kind: type[RecordT]
    format: int
    migration: older.Migration | None = None  # from any lower format
    if_missing: Callable[[Path], RecordT | None] | None = None  # from what an earlier release kept instead
    refusal: str = ""
    stand_in: RecordT | None = None
    outlasts_fresh: bool = True

    def read(self, folder: Path) -> RecordT | None:
        """None if there is none. Raises `BadInput`, for a newer format too."""
        return self.examine(folder)[0]

    def examine(self, folder: Path) -> tuple[RecordT | None, Damaged | None]:
        """Like `read`, with any damage."""
        try:
            return self._parse(folder), None
        except Damaged as damage:
            if self.refusal:
                raise BadInput(self.refusal.format(path=folder / self.name, damage=damage)) from damage
            return self.stand_in, damage

    def write(self, folder: Path, record: RecordT, keep_old_as: Path | None = None) -> None:
        """Raises `Failure`."""
        fields = msgspec.to_builtins(record, enc_hook=str)  # paths
        write_record(folder / self.name, {"format": self.format, **fields}, keep_old_as)

    def _parse(self, folder: Path) -> RecordT | None:
        stored = read_record(folder / self.name, dict, self.format)
        if stored is None:
            return self.if_missing(folder) if self.if_missing else None
        try:
            if self.migration and stored["format"] < self.format:
                stored = self.migration(stored, folder)
            return msgspec.convert(stored, self.kind, dec_hook=lambda _, text: Path(text))
        except (ValueError, LookupError, TypeError) as error:
            raise Damaged(str(error)) from error


IDENTITY = RecordFile("identity.json", records.Identity, 2, outlasts_fresh=False)
IDS = RecordFile("ids.json", records.Ids, 1)
MEMBERS = RecordFile("members.json", records.Members, 2, outlasts_fresh=False)
FLAGS = RecordFile("flags.json", records.SavedFlags, 3, plans.saved_flags, outlasts_fresh=False)
SOURCES = RecordFile("sources.json", records.Sources, 1, outlasts_fresh=False)
REQUEST = RecordFile("request.json", records.StandingRequest, 2, older.request, outlasts_fresh=False)
ROWS = RecordFile("rows.json", records.GivenRows, 1, if_missing=older.rows_last_read, outlasts_fresh=False)
RECEIPT = RecordFile("erasure.json", Receipt, 2, older.receipt)
SENT = RecordFile("sent.json", records.Sent, 4)
SUMMED = RecordFile(
    "summed.json",
    Claims,
    4,
    older.summed,
    stand_in=Claims(rosters={HEAD: UNKNOWN_SUM.roster}, heads=(UNKNOWN_SUM,)),  # it may have been sent whole
    outlasts_fresh=False,
)
LEDGER = RecordFile(  # starting again from zero would overspend
    "ledger.json",
    records.Ledger,
    4,
    refusal="the privacy ledger {path} is damaged, so the spent budget is unknown: "
    "restore it from a backup, or delete it if you accept spending the whole budget again",
)
SERVING = RecordFile(  # the newest version may be the very one that the user rolled back from
    "serving.json",
    records.Serving,
    1,
    refusal="{path} is damaged, so the served version is unknown: choose one with `fedp2p models use`",
)

# Going on without one of these would let removed members back in.
JOIN_AGAIN = (
    "restore it from a backup, or have this member removed, "
    "delete member-keys.json and register.json, and join again as a new member"
)
_NO_MEMBER = "{path} is damaged ({damage}): " + JOIN_AGAIN
KEYS = RecordFile("member-keys.json", records.Keys, 1, refusal=_NO_MEMBER)
JOINING_KEYS = RecordFile("joining-keys.json", records.Keys, 1, refusal=_NO_MEMBER)
REGISTER = RecordFile("register.json", records.Saved, 2, older.register, refusal=_NO_MEMBER)

ALL: tuple[RecordFile[Any], ...] = tuple(one for one in globals().values() if isinstance(one, RecordFile))
MIGRATED_BY_THE_CHECKPOINT: tuple[RecordFile[Any], ...] = (REQUEST, ROWS, RECEIPT)

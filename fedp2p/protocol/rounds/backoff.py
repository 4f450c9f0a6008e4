"""A member that fails an attempt sits out, for longer each time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fedp2p.protocol.records import Member

FIRST_PATIENCE_S = 8.0  # without any progress; it doubles for a member that has used it up
LONGEST_PATIENCE_S = 600.0
FIRST_BACK_OFF_S, LONGEST_BACK_OFF_S = 1.0, 30.0
HUNG_FACTOR = 4.0  # seconds out for each second that the others waited in vain


@dataclass
class _Record:
    boot: int
    patience_s: float = FIRST_PATIENCE_S
    back_off_s: float = FIRST_BACK_OFF_S
    failed_until: float = 0.0


class Backoff:
    def __init__(self) -> None:
        self._records: dict[str, _Record] = {}

    def sound(self, members: Sequence[Member], time: float) -> list[Member]:
        """Those that are not serving a back-off. A restart wipes a member's record."""
        old = self._records
        self._records = {
            member.id: record
            if (record := old.get(member.id)) and record.boot == member.boot
            else _Record(member.boot)
            for member in members
        }
        return [member for member in members if self._records[member.id].failed_until <= time]

    @property
    def has_failures(self) -> bool:
        """That no finished sum has followed."""
        return any(record.back_off_s > FIRST_BACK_OFF_S for record in self._records.values())

    @property
    def patience_s(self) -> float:
        """With work that does not move."""
        return max(record.patience_s for record in self._records.values())

    def failed(self, member_id: str, hung: bool, time: float) -> None:
        record = self._records[member_id]
        record.failed_until = time + (HUNG_FACTOR * record.patience_s if hung else record.back_off_s)
        record.back_off_s = min(2 * record.back_off_s, LONGEST_BACK_OFF_S)
        if hung:
            record.patience_s = min(2 * record.patience_s, LONGEST_PATIENCE_S)

    def cleared(self, member_ids: Iterable[str]) -> None:
        for member_id in member_ids:
            self._records[member_id].back_off_s = FIRST_BACK_OFF_S

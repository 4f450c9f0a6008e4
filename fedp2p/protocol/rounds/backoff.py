"""How the member in office treats members that fail or lag.

A member that fails an attempt sits out for longer each time. One that is only slow is always waited
for, so that its rows keep their weight. If it stays slow it is given fewer rows at that weight.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from fedp2p.protocol.records import Member, Seat
from fedp2p.protocol.timing import usual_seconds

FIRST_PATIENCE_S = 8.0  # without any progress; it doubles for a member that has used it up
LONGEST_PATIENCE_S = 600.0
FIRST_BACK_OFF_S, LONGEST_BACK_OFF_S = 1.0, 30.0
HUNG_FACTOR = 4.0  # seconds out for each second that the others waited in vain
TOLERATED_DELAY_S = 2.0
TOLERATED_DELAY_FACTOR = 2.0  # times what a round takes without the stragglers
TOLERATED_LATE_ROUNDS = 3  # in a row
LEAST_EFFORT = 0.25  # fewer rows would make its update too noisy for its weight


@dataclass
class _Record:
    boot: int
    patience_s: float = FIRST_PATIENCE_S
    back_off_s: float = FIRST_BACK_OFF_S
    failed_until: float = 0.0
    late_rounds: int = 0
    effort: float = 1.0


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
    def efforts(self) -> dict[str, float]:
        return {member_id: record.effort for member_id, record in self._records.items()}

    @property
    def has_failures(self) -> bool:
        """That no finished sum has followed."""
        return any(record.back_off_s > FIRST_BACK_OFF_S for record in self._records.values())

    @property
    def longest_patience_s(self) -> float:
        return max(record.patience_s for record in self._records.values())

    def patience_s(self, member_id: str) -> float:
        return self._records[member_id].patience_s

    def failed(self, member_id: str, hung: bool, time: float) -> None:
        record = self._records[member_id]
        record.failed_until = time + (HUNG_FACTOR * record.patience_s if hung else record.back_off_s)
        record.back_off_s = min(2 * record.back_off_s, LONGEST_BACK_OFF_S)
        if hung:
            record.patience_s = min(2 * record.patience_s, LONGEST_PATIENCE_S)

    def cleared(self, member_ids: Iterable[str]) -> None:
        for member_id in member_ids:
            self._records[member_id].back_off_s = FIRST_BACK_OFF_S

    def finished(self, roster: Sequence[Seat], seconds: Mapping[str, float]) -> None:
        self.cleared(seconds)
        usual = usual_seconds([(seconds[seat.id], seat.turn) for seat in roster])
        for seat in roster:
            record, delay = self._records[seat.id], seconds[seat.id] - usual
            late = delay > max(TOLERATED_DELAY_S, TOLERATED_DELAY_FACTOR * usual)
            record.late_rounds = record.late_rounds + 1 if late else 0
            if record.late_rounds >= TOLERATED_LATE_ROUNDS:
                record.effort = max(LEAST_EFFORT, record.effort / 2)
            elif delay <= 0:
                record.effort = min(1.0, record.effort * 2)

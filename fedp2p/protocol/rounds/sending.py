"""How well a sum hides one member's term, for that member's record."""

from collections.abc import Sequence

from fedp2p.data.spelling import as_spelt_in
from fedp2p.privacy.cover import FEWEST_ROWS
from fedp2p.privacy.disclosure import Caveat, Cover, Sending, SumSize
from fedp2p.privacy.masks import is_masked
from fedp2p.protocol.records import Announcement, Member, Seat
from fedp2p.protocol.sums.kinds import Sum
from fedp2p.protocol.sums.roster import distinct_rows, is_covered


def sending_of(kind: Sum, announcement: Announcement, seat: Seat, live: Sequence[Member]) -> Sending:
    if announcement.alone:
        return Sending(stage=announcement.stage)
    roster, plan = announcement.roster, kind.rules.plan
    masked = is_masked(plan, len(roster))
    others = sorted((one for one in roster if one.turn and one is not seat), key=lambda one: one.rows)
    cover = Cover(len(others), sum(one.rows for one in others)) if masked and is_covered(roster) else None
    read = (seat, *others[:-1]) if masked else (seat,)  # by the largest of the others
    size = SumSize(sum(distinct_rows(read)), sum(one.rows for one in read), sum(distinct_rows(roster)))
    is_of_all_rows = kind.trains and not kind.is_step
    applying: dict[Caveat, bool] = {
        "sole holder": masked and is_of_all_rows and _is_sole_holder(kind, announcement, seat, live),
        "few rows": is_of_all_rows and size.rows < _enough_rows(kind),
        "dominant": masked and seat.rows > sum(one.rows for one in others),
        "groups": masked and len(roster) < announcement.contributors,
        "coming and going": masked and not kind.trains and _members_changed(kind, announcement),
    }
    caveats = frozenset(caveat for caveat, applies in applying.items() if applies and not plan.private)
    return Sending(stage=announcement.stage, masked=masked, cover=cover, size=size, caveats=caveats)


def _enough_rows(kind: Sum) -> int:
    """Rows stand out in the sum of their label, too."""
    return max(kind.state.shape.width, FEWEST_ROWS * len(kind.state.model.schema))


def _is_sole_holder(kind: Sum, announcement: Announcement, seat: Seat, live: Sequence[Member]) -> bool:
    seated, schema = {one.id for one in announcement.roster}, kind.state.model.schema
    known = [one for one in live if one.id in seated and one.has_offered]
    held = {one.id: set(as_spelt_in(schema, one.schema).values()) for one in known}
    return held.keys() == seated and bool(held.pop(seat.id).difference(*held.values()))


def _members_changed(kind: Sum, announcement: Announcement) -> bool:
    return announcement.partial or announcement.shard_ids != kind.state.attendance.founders

"""Deals a sum's members into groups, and the groups into a tree.

A group lists its leader first. Of a list of groups, the first one's leader adds up all of them: its own
group's terms, and one sum from each branch of the rest. Aggregate mode has a single group.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from random import Random
from typing import TypeVar

from msgspec import structs

from fedp2p.privacy.cover import FEWEST_ROWS, covers, topped_up
from fedp2p.protocol.records import Announcement, Group, Lag, Member, Pace, Participants, Seat, StepWeights
from fedp2p.protocol.rounds import pace, weights
from fedp2p.protocol.state.state import short_hash
from fedp2p.protocol.sums.kinds import Sum
from fedp2p.protocol.sums.roster import is_covered

T = TypeVar("T")

GROUP_SIZE = 4  # at the least; three members would each need many more rows than their share for cover
BRANCHES = 4
MOST_OF_A_GROUP = 0.8  # of its rows, beyond which its sum is little more than one member's term
LARGE_GROUP = 16  # that is no longer merged for that


@dataclass(frozen=True)
class Deal:
    """Who is asked for a term, and by whom. Only a step in groups has more than the first two fields."""

    announcement: Announcement
    groups: tuple[Group, ...]
    limit_s: float = 0.0  # for a group's terms, if not zero
    due: int = 0  # the weight of all members, for one step
    apart: Sequence[Seat] = ()
    prepared: dict[str, int] = field(default_factory=dict)  # fills with the rows that those have ready

    def weighed(self, participants: Participants, summed: Container[str], before: Pace) -> Participants:
        """With the weight of the groups that came, and the steps that their members make up for."""
        if not self.announcement.in_groups:
            return participants
        seats = [seat for seat in self.announcement.roster if seat.id in summed]
        return structs.replace(
            participants,
            weights=StepWeights(self.announcement.step_weight, sum(seat.weight for seat in seats), self.due),
            made_up={seat.shard_id: steps for seat in seats if (steps := before.lag_of(seat.id).missed)},
        )


def deal_for(
    kind: Sum, whole: Announcement, members: Sequence[Member], live: Sequence[Member], first_try: bool
) -> Deal:
    plan, progress = kind.rules.plan, kind.state.progress
    if plan.mode == "aggregate":
        return Deal(whole, (tuple(seat.id for seat in whole.roster),))
    seed = plan.seed, progress.position.run, progress.step, progress.stage
    unfit = pace.unfit_to_lead(progress.pace, live)
    if not (kind.is_step and plan.steps_in_groups):
        return Deal(whole, as_tree(dealt(whole.roster, seed, hiding=False), whole.aggregator, unfit))
    hiding = plan.masks_possible and covers([member.rows for member in members])
    seats, apart = _seated(kind, whole.roster, members, hiding)
    hands = dealt(seats if hiding or whole.alone else [_to_be_read_alone(one) for one in seats], seed, hiding)
    roster, weight = tuple(seat for hand in hands for seat in hand), sum(seat.weight for seat in seats)
    can_go_on = len(hands) > 1 and first_try  # a second try takes its time
    return Deal(
        structs.replace(whole, roster=roster, step_seats=len(roster), step_weight=weight),
        as_tree(hands, whole.aggregator, unfit),
        pace.time_limit_s(progress, seats) if can_go_on else 0.0,
        weights.due(whole.roster),
        apart,
    )


def dealt(seats: Sequence[Seat], seed: object, hiding: bool) -> list[list[Seat]]:
    """With `hiding`, each group's sum has cover of its own. The seats as a whole must be able to give it."""
    deck = [seat for seat in seats if seat.turn]
    Random(short_hash(seed)).shuffle(deck)
    count = max(1, len(deck) // GROUP_SIZE)
    groups = [deck[first::count] for first in range(count)]
    if hiding:
        _merge(groups, _needs_more_rows, fewest=2)
        _merge(groups, _is_thin, fewest=1)
    for seat in seats:
        if not seat.turn:  # no cover for anyone, but it needs the last result
            min(groups, key=len).append(seat)
    return [_topped_up(group) for group in groups] if hiding else groups


def as_tree(groups: Sequence[Sequence[Seat]], aggregator: str, unfit: Mapping[str, int]) -> tuple[Group, ...]:
    """The aggregator's group comes first, even if it has none. The others are led by their least `unfit`."""
    ordered = [
        tuple(sorted((seat.id for seat in group), key=lambda one: (one != aggregator, unfit.get(one, 0))))
        for group in groups
    ]
    own = next((group for group in ordered if group[0] == aggregator), ())
    return (own, *(group for group in ordered if group != own))


def branches(groups: Sequence[T]) -> list[Sequence[T]]:
    """Of all but the first."""
    rest = groups[1:]
    edges = [len(rest) * number // BRANCHES for number in range(BRANCHES + 1)]
    return [rest[start:stop] for start, stop in pairwise(edges) if stop > start]


def depth(groups: Sequence[Group]) -> int:
    return 1 + max(map(depth, branches(groups)[-1:]), default=0)


def members_of(groups: Sequence[Group]) -> list[str]:
    return [one for group in groups for one in group]


def whole_groups(groups: Sequence[Group], present: Container[str]) -> set[str]:
    """The members of those groups that lack nobody."""
    return {one for group in groups if all(member in present for member in group) for one in group}


def _seated(
    kind: Sum, roster: Sequence[Seat], members: Sequence[Member], hiding: bool
) -> tuple[list[Seat], list[Seat]]:
    """Those in the step, and those that work apart. Cover comes before speed."""
    lags, apart = kind.state.progress.pace.lags, pace.working_apart(kind.rules.task, kind.state, members)
    seated = weights.reweighted(roster, members, lags, apart)
    if _can_cover(seated) if hiding else any(seat.turn for seat in seated):
        least = 1 if hiding else FEWEST_ROWS
        return seated, [structs.replace(one, turn=max(least, one.turn)) for one in roster if one.id in apart]
    unprepared = {member_id: Lag(missed=lag.missed) for member_id, lag in lags.items()}
    return weights.reweighted(roster, members, unprepared, ()), []


def _to_be_read_alone(seat: Seat) -> Seat:
    (turn,) = topped_up([seat.turn], [seat.rows], masked=False)
    return structs.replace(seat, turn=turn, prepared=seat.prepared and turn == seat.turn)


def _can_cover(seats: Sequence[Seat]) -> bool:
    return covers([_most_rows(seat) for seat in seats])


def _merge(groups: list[list[Seat]], is_wanting: Callable[[Sequence[Seat]], bool], fewest: int) -> None:
    while len(groups) > fewest and (wanting := next(filter(is_wanting, groups), None)):
        groups.remove(wanting)
        min(groups, key=len).extend(wanting)


def _needs_more_rows(group: Sequence[Seat]) -> bool:
    """Extra rows for cover take time, and make a step's batch larger than the one that its rate suits."""
    return len(group) < 2 * GROUP_SIZE and not is_covered(tuple(group))


def _is_thin(group: Sequence[Seat]) -> bool:
    rows = [seat.rows for seat in group]
    return not _can_cover(group) or (len(group) < LARGE_GROUP and max(rows) > MOST_OF_A_GROUP * sum(rows))


def _most_rows(seat: Seat) -> int:
    return min(seat.turn, seat.rows) if seat.prepared or not seat.turn else seat.rows


def _topped_up(group: list[Seat]) -> list[Seat]:
    turns = topped_up([seat.turn for seat in group], [_most_rows(seat) for seat in group])
    return [structs.replace(seat, turn=turn) for seat, turn in zip(group, turns, strict=True)]

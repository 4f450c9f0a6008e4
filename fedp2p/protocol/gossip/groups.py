"""Deals a sum's members into groups, and the groups into a tree.

A group lists its leader first. Of a list of groups, the first one's leader adds up all of them: its own
group's terms, and one sum from each branch of the rest.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from itertools import pairwise
from random import Random
from typing import TypeVar

from msgspec import structs

from fedp2p.privacy.cover import covers, topped_up
from fedp2p.protocol.records import Group, Seat
from fedp2p.protocol.state.state import short_hash
from fedp2p.protocol.sums.roster import is_covered

T = TypeVar("T")

GROUP_SIZE = 4  # at the least; three members would each need many more rows than their share for cover
BRANCHES = 4
MOST_OF_A_GROUP = 0.8  # of its rows, beyond which its sum is little more than one member's term
LARGE_GROUP = 16  # that is no longer merged for that


def can_cover(seats: Sequence[Seat]) -> bool:
    return covers([_most_rows(seat) for seat in seats])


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


def as_tree(groups: Sequence[Sequence[Seat]], chair: str, unfit: Mapping[str, int]) -> tuple[Group, ...]:
    """The chair's group comes first, even if it has none. The others are led by their least `unfit`."""
    ordered = [
        tuple(sorted((seat.id for seat in group), key=lambda one: (one != chair, unfit.get(one, 0))))
        for group in groups
    ]
    own = next((group for group in ordered if group[0] == chair), ())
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


def _merge(groups: list[list[Seat]], is_wanting: Callable[[Sequence[Seat]], bool], fewest: int) -> None:
    while len(groups) > fewest and (wanting := next(filter(is_wanting, groups), None)):
        groups.remove(wanting)
        min(groups, key=len).extend(wanting)


def _needs_more_rows(group: Sequence[Seat]) -> bool:
    """Extra rows for cover take time, and make a step's batch larger than the one that its rate suits."""
    return len(group) < 2 * GROUP_SIZE and not is_covered(tuple(group))


def _is_thin(group: Sequence[Seat]) -> bool:
    rows = [seat.rows for seat in group]
    return not can_cover(group) or (len(group) < LARGE_GROUP and max(rows) > MOST_OF_A_GROUP * sum(rows))


def _most_rows(seat: Seat) -> int:
    return min(seat.turn, seat.rows) if seat.prepared or not seat.turn else seat.rows


def _topped_up(group: list[Seat]) -> list[Seat]:
    turns = topped_up([seat.turn for seat in group], [_most_rows(seat) for seat in group])
    return [structs.replace(seat, turn=turn) for seat, turn in zip(group, turns, strict=True)]

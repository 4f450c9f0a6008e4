"""Who takes part in a round, and with how many rows. Nothing here depends on ids or arrival order."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, pairwise
from random import Random

from fedp2p.privacy.cover import FEWEST_MEMBERS, covers, rows_to_hold_back, topped_up
from fedp2p.protocol.records import Member, Seat
from fedp2p.protocol.state.state import Progress, short_hash
from fedp2p.protocol.state.transitions import Rules
from fedp2p.strategies import recipe

Roster = tuple[Seat, ...]
GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


def is_covered(roster: Roster) -> bool:
    """Rows that are held back make a sum too: the difference from a whole one."""
    held_back = [seat.held_back for seat in roster]
    return covers(distinct_rows(roster)) and (not any(held_back) or covers(held_back))


def distinct_rows(roster: Roster) -> list[int]:
    return [min(seat.turn, seat.rows) for seat in roster]


def of_all_rows(members: Sequence[Member]) -> Roster:
    return tuple(_seat(member, member.rows, member.rows) for member in _ordered(members))


def of_validation_rows(members: Sequence[Member], holding_back: bool) -> Roster:
    return tuple(
        _seat_for(one, one.offer.validation_rows, holding_back) for one in _ordered(members) if one.offer
    )


def of_a_step(rules: Rules, progress: Progress, members: Sequence[Member], alone: bool = False) -> Roster:
    """A slow member may do only part of its turn. Its weight stays whole."""
    plan, members = rules.plan, _ordered(members)
    seed, all_rows = (plan.seed, progress.position.run), sum(member.rows for member in members)
    usual = recipe.rows_per_round(plan, all_rows, rules.task.schedule, progress.founders_rows)
    batch = progress.accumulation * usual
    hiding = plan.masks_possible and covers([member.rows for member in members])
    if plan.fraction < 1:
        count = max(FEWEST_MEMBERS if hiding else 1, round(plan.fraction * len(members)))
        drawn = draw(members, count, seed, progress.step)
        members = _with_cover(drawn, members, seed, progress.step) if hiding else drawn
    held = [member.rows for member in members]
    if rules.strategy.trains_locally:
        return tuple(
            _seat(one, one.rows * plan.local_epochs, one.rows * plan.local_epochs) for one in members
        )
    weights = turns = sync_turns(batch, members, seed, progress.step)
    even = [batch * rows // sum(held) for rows in held]
    within_reach = [rows for rows, turn in zip(held, turns, strict=True) if turn]
    too_few_for_groups = plan.steps_in_groups and 2 * even.count(0) > len(even)
    if too_few_for_groups or (hiding and not (covers(even) and covers(within_reach))):
        # Small members would often have no row. They give some every time, at their exact weight.
        weights, turns = held, [max(1, turn) for turn in even]
    turns = [
        math.ceil(turn * progress.pace.lag_of(one.id).effort)
        for one, turn in zip(members, turns, strict=True)
    ]
    return tuple(map(_seat, members, turns if alone else topped_up(turns, held, hiding), weights))


def _with_cover(drawn: list[Member], members: Sequence[Member], seed: object, step: int) -> list[Member]:
    """The drawn members, and as many more as their rows need to hide each other."""
    spare = [member for member in members if member not in drawn]
    Random(short_hash(seed, step, "cover")).shuffle(spare)
    while not covers([member.rows for member in drawn]):
        drawn = [*drawn, spare.pop()]
    return _ordered(drawn)


def _ordered(members: Sequence[Member]) -> list[Member]:
    return sorted(members, key=lambda member: (member.rows, member.name, member.id))


def _seat_for(member: Member, rows: int, holding_back: bool) -> Seat:
    held_back = rows_to_hold_back(rows) if holding_back else 0
    return _seat(member, rows - held_back, rows - held_back, held_back)


def _seat(member: Member, turn: int, weight: int, held_back: int = 0) -> Seat:
    noise = member.offer.noise if member.offer else 0.0
    return Seat(member.id, member.boot, member.shard_id, member.rows, turn, weight, held_back, noise)


def sync_turns(batch: int, members: Sequence[Member], seed: object, step: int) -> list[int]:
    """Members with the same schema share evenly, which keeps a round short. Between such groups rows
    are drawn at random, so a round's mix varies as it does in a batch of pooled rows, on
    which the rates were tuned."""
    groups: dict[tuple[str, ...], list[Member]] = {}
    for member in members:
        groups.setdefault(member.schema, []).append(member)
    weights = [sum(member.rows for member in group) for group in groups.values()]
    drawn = Counter(Random(short_hash(seed, step)).choices(list(groups), weights, k=batch))
    turns: dict[str, int] = {}
    for schema, group in groups.items():
        shares = share_out(drawn[schema], [member.rows for member in group], step)
        turns |= {member.id: share for member, share in zip(group, shares, strict=True)}
    return [turns[member.id] for member in members]


def share_out(batch: int, rows: Sequence[int], step: int) -> list[int]:
    """Whole turns that add up to `batch`. A moving offset evens out the fractions over time."""
    total = sum(rows)
    offset = int(step * GOLDEN_RATIO % 1 * total)
    edges = [(batch * before + offset) // total for before in accumulate(rows, initial=0)]
    return [high - low for low, high in pairwise(edges)]


def draw(members: Sequence[Member], count: int, seed: object, step: int) -> list[Member]:
    """Deal from a deck that is shuffled when it runs out, so nobody waits long for a turn."""
    count = min(count, len(members))
    deal, hand = divmod(step, math.ceil(len(members) / count))
    deck = sorted(range(len(members)), key=lambda index: short_hash(seed, deal, index))
    return [members[index] for index in sorted((deck * 2)[hand * count : (hand + 1) * count])]

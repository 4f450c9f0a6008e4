"""Who takes part in a round, and with how many rows. Nothing here depends on ids or arrival order."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, pairwise
from random import Random

from fedp2p import recipe
from fedp2p.protocol.masks import FEWEST_TO_MASK
from fedp2p.protocol.records import Member, Seat, Task
from fedp2p.protocol.state import Progress, short_hash
from fedp2p.protocol.transitions import Rules

GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


def seat(rules: Rules, progress: Progress, task: Task, members: Sequence[Member]) -> tuple[Seat, ...]:
    plan = rules.plan
    members = sorted(members, key=lambda member: (member.rows, member.name, member.id))
    batch = recipe.rows_per_round(plan, sum(member.rows for member in members))
    if task == "step" and plan.fraction < 1:
        fewest = FEWEST_TO_MASK if plan.masking == "required" else 1
        count = max(fewest, round(plan.fraction * len(members)))
        members = draw(members, count, (plan.seed, progress.position.run), progress.step)
    turns = [member.rows for member in members]
    if task == "step" and rules.strategy.trains_locally:
        turns = [rows * plan.local_epochs for rows in turns]
    elif task == "step" and not plan.private:
        turns = sync_turns(batch, members, (plan.seed, progress.position.run), progress.step)
    return tuple(
        Seat(member.id, member.boot, member.rows, turn, member.offer.noise if member.offer else 0.0)
        for member, turn in zip(members, turns, strict=True)
    )


def sync_turns(batch: int, members: Sequence[Member], seed: object, step: int) -> list[int]:
    """Members with the same labels share evenly, which keeps a round short. Between such groups rows
    are drawn at random, so a round's mix of labels varies as it does in a batch of pooled rows, on
    which the rates were tuned."""
    groups: dict[tuple[str, ...], list[Member]] = {}
    for member in members:
        groups.setdefault(member.labels, []).append(member)
    weights = [sum(member.rows for member in group) for group in groups.values()]
    drawn = Counter(Random(short_hash(seed, step)).choices(list(groups), weights, k=batch))
    turns: dict[str, int] = {}
    for labels, group in groups.items():
        shares = share_out(drawn[labels], [member.rows for member in group], step)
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

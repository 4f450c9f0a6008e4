"""Whose rows a sum can hide, and when it has to be masked."""

from collections import Counter
from collections.abc import Collection, Sequence

from msgspec import structs

from fedp2p.config.plan import Plan
from fedp2p.data.spelling import are_among, spaced
from fedp2p.privacy.cover import FEWEST_MEMBERS, FEWEST_ROWS, FEWEST_ROWS_OF_A_NAME, covers
from fedp2p.protocol.records import Member
from fedp2p.protocol.state.state import State
from fedp2p.protocol.state.task import Task

TOO_SMALL = (
    f"it has under {FEWEST_ROWS} training rows, and the sums could not hide so few; it follows the model, "
    "and gives its rows once it has more, or other members' rows can cover them"
)
TOO_RARE = (
    f"too few of its rows have a {{0}} that may be shared, which takes {FEWEST_ROWS_OF_A_NAME} rows or a "
    "second holder; it follows the model without giving any"
)


def too_small(plan: Plan, live: Sequence[Member]) -> set[str]:
    """Those that follow without giving. Under --epsilon the noise is the cover, and no count is exact."""
    empty = {one.id for one in live if one.has_offered and not one.rows}
    if plan.private or len(live) == 1 or plan.masking == "required":  # which waits for cover
        return empty
    small = {one.id for one in live if one.has_offered and one.rows < FEWEST_ROWS}
    are_covered = small and plan.masks_possible and covers([one.rows for one in live if one.has_offered])
    return empty if are_covered else small


def with_followers(plan: Plan, live: Sequence[Member]) -> Sequence[Member]:
    """The members, with an excuse for each that is too small."""
    if not (small := too_small(plan, live)):
        return live
    return [
        structs.replace(one, excuse="small", trouble=TOO_SMALL) if one.id in small else one for one in live
    ]


def as_givers(task: Task, live: Sequence[Member], state: State | None = None) -> Sequence[Member]:
    """The members as the run under way counts them or, with none, as the next one would.

    A rare name stays out of that, with its rows, unless another giver has it, the plan names it, or only one
    member has data.
    """
    if not any(one.offer and one.offer.rare for one in live):
        return with_followers(task.plan, live)
    if state and not state.done:
        return _within(task, live, state.model.schema)
    if task.fixed_schema or sum(one.has_data for one in live) < 2:
        return with_followers(task.plan, live)
    givers = [one for one in live if one.ready]
    while True:  # a member that is left with too few rows is no second holder
        members = _within(task, live, _shareable(givers))
        ready = {one.id for one in members if one.ready}
        if all(one.id in ready for one in givers):
            return members
        givers = [one for one in givers if one.id in ready]


def _shareable(givers: Sequence[Member]) -> set[str]:
    holders = Counter(name for one in givers for name in set(map(spaced, one.schema)))
    names = set[str]()
    for offer in (one.offer for one in givers if one.offer):
        names |= set(offer.schema).difference(name for name in offer.rare_names if holders[spaced(name)] < 2)
    return names


def _within(task: Task, live: Sequence[Member], schema: Collection[str]) -> list[Member]:
    known, too_rare = set(schema), TOO_RARE.format(task.noun)
    members = with_followers(task.plan, [one.within(known) for one in live])
    return [
        structs.replace(now, trouble=too_rare) if now.excuse == "small" and now.rows < was.rows else now
        for was, now in zip(live, members, strict=True)
    ]


def could_mask(plan: Plan, live: Sequence[Member], schema: Collection[str] | None = None) -> list[Member]:
    """All that have rows to give or are preparing them, if those are enough for masks.

    A private run's terms have their noise either way, and it can't start again. So it does not count on
    members whose budget is spent, or whose rows don't fit its `schema`.
    """
    small = too_small(plan, live)
    holders = [one for one in live if one.has_data and one.id not in small]
    if small and any(one.preparing for one in live):  # whose rows may cover them
        holders = [one for one in live if one.has_data]
    if plan.private and schema is None:
        holders = [one for one in holders if not one.needs_budget]
    elif plan.private and schema:
        holders = [one for one in holders if one.excuse != "spent" and are_among(one.schema, schema)]
    return holders if plan.masks_possible and len(holders) >= FEWEST_MEMBERS else []

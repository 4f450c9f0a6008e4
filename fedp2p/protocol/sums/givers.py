"""Whose rows a sum can hide, and when it has to be masked."""

from collections.abc import Collection, Sequence

from msgspec import structs

from fedp2p.config.plan import Plan
from fedp2p.data.spelling import are_among
from fedp2p.privacy.cover import FEWEST_MEMBERS, FEWEST_ROWS, covers
from fedp2p.protocol.records import Member

TOO_SMALL = (
    f"it has under {FEWEST_ROWS} training rows, and the sums could not hide so few; it follows the model, "
    "and gives its rows once it has more, or other members' rows can cover them"
)


def too_small(plan: Plan, live: Sequence[Member]) -> set[str]:
    """Those that follow without giving. Under --epsilon the noise is the cover, and no count is exact."""
    if plan.private or len(live) == 1 or plan.masking == "required":  # which waits for cover
        return set()
    small = {one.id for one in live if one.has_offered and one.rows < FEWEST_ROWS}
    are_covered = small and plan.masks_possible and covers([one.rows for one in live if one.has_offered])
    return set() if are_covered else small


def with_followers(plan: Plan, live: Sequence[Member]) -> Sequence[Member]:
    """The members, with an excuse for each that is too small."""
    if not (small := too_small(plan, live)):
        return live
    return [
        structs.replace(one, excuse="small", trouble=TOO_SMALL) if one.id in small else one for one in live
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

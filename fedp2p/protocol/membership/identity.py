"""Which federations are one.

A federation gets its id when its first run starts. Peers that start apart get different ids, and may
still merge while that loses no finished model and no run is given up for a stranger's.
"""

from collections.abc import Collection, Mapping

from fedp2p.protocol.records import MAX_SENTENCE_CHARS, Lineage


def are_strangers(ours: Lineage | None, theirs: Lineage | None) -> bool:
    if ours is None or theirs is None or ours.origin.id == theirs.origin.id:
        return False
    trained_together = bool(set(ours.shard_ids) & set(theirs.shard_ids))
    unfinished = [one for one in (ours, theirs) if not one.origin.finished]
    if not unfinished:
        return not (trained_together and ours.origin.provisional and theirs.origin.provisional)
    if trained_together:
        return False
    return look_unrelated(ours.schema, theirs.schema) or (
        len(unfinished) == 1 and bool(unfinished[0].shard_ids)
    )


def why_apart(
    our_plan: Mapping[str, str], ours: Lineage | None, their_plan: Mapping[str, str], theirs: Lineage | None
) -> str:
    """Empty if the two can train together."""
    differences = [
        f"{field} differs: {here:.200} here, {there:.200} there"
        for field in {**our_plan, **their_plan}
        if (here := our_plan.get(field, "unset")) != (there := their_plan.get(field, "unset"))
    ]
    if differences or not (ours and theirs and are_strangers(ours, theirs)):
        return "; ".join(differences)[:MAX_SENTENCE_CHARS]
    return (
        f"it belongs to another federation ({ours.origin.id:.8} here, {theirs.origin.id:.8} there), so each "
        "keeps its own model. For one to join the other, start its peers with another --state-dir, or with "
        "--fresh, which drops an unfinished run"
    )


def look_unrelated(one: Collection[str], other: Collection[str]) -> bool:
    if not frozenset(one).isdisjoint(other):
        return False
    return (len(one) > 1 and len(other) > 1) or _numeric(one) != _numeric(other)


def _numeric(schema: Collection[str]) -> bool:
    return all(name.lstrip("-").replace(".", "", 1).isdecimal() for name in schema)

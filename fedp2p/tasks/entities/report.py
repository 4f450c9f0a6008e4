"""A tagger's figures in words."""

from collections.abc import Iterator, Sequence

from fedp2p.data.spelling import as_spelt_in
from fedp2p.errors import listed, plural
from fedp2p.privacy.cover import FEWEST_ROWS_OF_A_NAME
from fedp2p.tasks.entities.model import Redaction, Reliability
from fedp2p.tasks.entities.redaction import DEFAULT_THRESHOLD

FEW_ENTITIES = 200


def expected_redaction(reliability: Reliability, threshold: float, kinds: Sequence[str]) -> str:
    looks = f"it looks only for {', '.join(kinds)}"
    if (measured := reliability.at(threshold)) is None:
        return f"{looks}. No validation rows have measured what it misses, so read what it gives"
    bound = "" if measured.threshold == threshold else f" at {measured.threshold:g}, which removes less"
    few = " That is few to go by." if reliability.entities < FEW_ENTITIES else ""
    return (
        f"{looks}. On {plural(reliability.rows, 'validation row')} with {reliability.entities:,} entities"
        f"{bound}, it {_outcome(measured)}.{few} On other kinds of text it may miss more"
    )


def entity_warnings(own: Sequence[str], shared: Sequence[str], silent: int) -> Iterator[str]:
    """For a member's status. `silent` counts the kinds that it never uses, if those are many."""
    if left_out := set(own) - as_spelt_in(shared, own).keys():
        yield (
            f"the model lacks this peer's {listed(left_out)}. A kind needs {FEWEST_ROWS_OF_A_NAME} rows or a "
            "second member, and until then is learnt only as an entity of some kind: check its spelling, add "
            "rows, or name it in --labels on every member"
        )
    if silent:
        yield (
            f"this peer never marks {silent:,} of the {len(shared):,} kinds, so its rows say nothing about "
            "those: list the kinds that they were really checked for in --annotates"
        )


def redaction_lines(reliability: Reliability) -> Iterator[str]:
    if reliability.redaction:
        yield "What `fedp2p redact` does to these rows:"
    for one in reliability.redaction:
        default = " (the default)" if one.threshold == DEFAULT_THRESHOLD else ""
        yield f"  --min-score {one.threshold:g}{default}: {_outcome(one)}"


def _outcome(one: Redaction) -> str:
    return (
        f"missed {one.missed:.1%} of the entities' characters, left some part of {one.partly_left:.1%} of "
        f"the entities, and removed {one.lost:.1%} of the other characters"
    )

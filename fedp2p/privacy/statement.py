"""What protects a peer's rows, in words. Status, the dashboard, model cards and the manual all use these."""

from typing import Literal

from msgspec import Struct

from fedp2p.config.plan import Plan
from fedp2p.privacy.cover import FEWEST_ROWS
from fedp2p.privacy.disclosure import Disclosure

DELTA = 1e-5
WEAK_EPSILON = 10.0  # above this, the bound allows a row to change the odds over 22,000-fold

OPEN = (
    "Anyone who can reach this federation can join it and take the model. "
    "To close it, restart every member without `--open`."
)
THIN_COVER = (
    "some of this peer's terms were in sums with too few other members or rows to hide them; "
    "--masking required waits instead"
)
UNKNOWN = "Part of what this peer sent was not recorded, so how well that was protected is unknown."
SOLE_HOLDER = "Masks can't hide a label's sole holder: that label's part of a sum is that member's alone."
FEW_ROWS = (
    "Masks can't hide few rows in a wide Gram matrix: if the other members' rows in the head's sum are "
    "fewer than the encoder's features, its reader can test whether a given text is among them."
)
UNEVEN = (
    "A member that holds most of the rows dominates every sum, and members that collude can subtract theirs."
)
COMING_AND_GOING = (
    "When a member comes or goes, the validation sums show how many validation rows of each label it has."
)
SAME_ROWS = (
    "Masks can't hide the difference between two federations: after `--fresh`, or in another state folder, "
    "the head's sum is sent whole again, and a member that read both sums learns what changed."
)
WHOLE_TURNS = (
    "Under any strategy but `sync`, a round that is repeated without a member has nearly the same terms, so "
    "the difference of the two sums is close to that member's update."
)
GROUPS = (
    "In gossip mode, other members read the sum of each group of a step. A member stands out in that sum if "
    "it holds most of the group's rows, is a label's sole holder there, or makes up for missed steps."
)
NOISE_SCOPE = (
    "The ε covers every sum, score and row count that this peer sends, against adding or removing one row. "
    "It does not cover label names, which are public, or how long the peer takes to compute."
)


class Safeguard(Struct, frozen=True):
    name: Literal["key", "masks", "noise"]
    on: bool
    title: str
    text: str


class Privacy(Struct, frozen=True, kw_only=True):
    """Part of the status, so the changelog lists any field that goes."""

    closed: bool
    masked: bool
    epsilon: float | None = None  # spent so far
    epsilon_limit: float | None = None
    delta: float | None = None
    hidden_among: int = 0  # the fewest other members with rows in any sum that held this peer's
    hiding_rows: int = 0  # the fewest rows that those others held
    history: Literal["recorded", "unknown"] = "recorded"
    safeguards: tuple[Safeguard, ...] = ()
    limits: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # the safeguards and limits, as sentences


def statement(
    plan: Plan, sent: Disclosure, *, closed: bool | None, has_data: bool, epsilon_spent: float | None
) -> Privacy:
    """`closed` is None where that was not recorded."""
    silent = sent.complete and not sent.sent and not has_data
    safeguards = (_key(sent, closed), _masks(plan, sent, silent), _noise(plan, sent, epsilon_spent, silent))
    limits = () if silent else _limits(plan, sent)
    cover = sent.cover if sent.masked else None
    return Privacy(
        closed=bool(closed),
        masked=sent.masked,
        epsilon=epsilon_spent,
        epsilon_limit=plan.epsilon,
        delta=DELTA if plan.private else None,
        hidden_among=cover.members if cover else 0,
        hiding_rows=cover.rows if cover else 0,
        history="recorded" if sent.complete else "unknown",
        safeguards=safeguards,
        limits=limits,
        notes=(*(f"{one.title}. {one.text}" for one in safeguards), *limits),
    )


def model_guarantee(plan: Plan, weakest_epsilon: float | None) -> str:
    """Of a model, whoever holds it."""
    if not plan.private:
        return "It was trained without differential privacy, so its weights may reveal something of its rows."
    if weakest_epsilon is None:
        return "It was trained with differential privacy, but its contributors' ε is unknown."
    weak = " An ε this large promises next to nothing." if weakest_epsilon > WEAK_EPSILON else ""
    return (
        f"It was trained with differential privacy for each row, at ε = {weakest_epsilon:g} and "
        f"δ = {DELTA:g}. That is the guarantee of its least protected contributor.{weak}"
    )


def _key(sent: Disclosure, closed: bool | None) -> Safeguard:
    if closed is None:
        return Safeguard(
            "key", False, "This federation may have been open", "Its use of a key was not recorded."
        )
    if not closed:
        return Safeguard("key", False, "This federation is open", OPEN)
    text = "Only peers that a member has admitted can join, and traffic between them is encrypted."
    earlier = " This peer has also sent terms while it was open." if sent.without_key else ""
    return Safeguard("key", True, "This federation is closed", text + earlier)


def _masks(plan: Plan, sent: Disclosure, silent: bool) -> Safeguard:
    def off(title: str, text: str) -> Safeguard:
        return Safeguard("masks", False, title, text)

    if silent:
        return off("This peer sends no updates", "It has no rows, and has sent nothing about any.")
    if not plan.masks_possible:
        reader = "Other members" if plan.mode == "gossip" else "The aggregator"
        return off("Updates are not masked", f"{reader} can read them, and an update can give texts away.")
    if sent.exposed:
        return off(
            "Some updates were not masked" if sent.cover else "No update was masked",
            f"A sum hides a term only beside rows of two other members, {FEWEST_ROWS} or more in all. This "
            "peer has sent terms with less cover. Another member could read those, and they can give texts "
            "away.",
        )
    if not sent.complete:
        since = "All that it has sent since was masked." if sent.cover else "It has sent nothing since."
        return off("Earlier updates may not have been masked", f"This peer's record has a gap. {since}")
    if sent.cover is None:
        return off("No update has been sent yet", "Updates are masked once three members have rows.")
    return Safeguard(
        "masks",
        True,
        "Updates are masked",
        f"Others have seen this peer's terms only in sums, each with rows of at least {sent.cover.members} "
        f"other members, who hold {sent.cover.rows:,} rows or more.",
    )


def _noise(plan: Plan, sent: Disclosure, spent: float | None, silent: bool) -> Safeguard:
    def off(title: str, text: str) -> Safeguard:
        return Safeguard("noise", False, title, text)

    if plan.epsilon is None:
        return off(
            "No noise is added", "The model may reveal something of single rows. `--epsilon` limits that."
        )
    if silent:
        return off(
            "This peer adds no noise", "It has no rows. Each member's own ε protects that member's rows."
        )
    budget = f"This peer has spent ε = {spent or 0:.3g} of {plan.epsilon:g}, at δ = {DELTA:g}."
    if sent.without_noise:
        return off(
            "Some updates had no noise", f"{budget} That does not cover what it sent without `--epsilon`."
        )
    if not sent.complete:
        return off(
            "Noise covers the recorded updates",
            f"{budget} That may leave out earlier releases and an exact row count.",
        )
    if max(plan.epsilon, spent or 0) > WEAK_EPSILON:
        return off("The noise is too weak to rely on", f"{budget} An ε this large promises next to nothing.")
    return Safeguard("noise", True, "Noise protects each row", f"{budget} Less is more private.")


def _limits(plan: Plan, sent: Disclosure) -> tuple[str, ...]:
    masks_alone = plan.masks_possible and not plan.private
    applying = {
        UNKNOWN: not sent.complete,
        SOLE_HOLDER: plan.masks_possible,
        FEW_ROWS: masks_alone and plan.start == "solved",
        SAME_ROWS: masks_alone and plan.start == "solved",
        UNEVEN: plan.masks_possible,
        GROUPS: plan.masks_possible and plan.steps_in_groups,
        COMING_AND_GOING: masks_alone,
        WHOLE_TURNS: masks_alone and plan.base_strategy != "sync",
        NOISE_SCOPE: plan.private,
    }
    return tuple(sentence for sentence, applies in applying.items() if applies)

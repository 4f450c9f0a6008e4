"""What protects a peer's rows, in words. Status, the dashboard, model cards and the manual all use these."""

from typing import Literal

from msgspec import Struct

from fedp2p.config.plan import Plan
from fedp2p.privacy.cover import FEWEST_ROWS
from fedp2p.privacy.disclosure import DELTA, Caveat, Disclosure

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
CAVEATS: dict[Caveat, str] = {
    "exact": "An earlier release sent this peer's rows in an exact Gram matrix, which shows the texts in it.",
    "sole holder": "One of this peer's labels has no other holder, so its sums are this peer's alone.",
    "few rows": "The head's sums hid this peer's rows among few others, so each row stands out in them.",
    "dominant": "This peer held most of the rows in a sum, so masks did little to hide its part.",
    "groups": "Other members read the sums of this peer's small groups, in which it stands out more.",
    "coming and going": (
        "The members changed during a run, so the validation sums show how many validation rows of each "
        "label those have that came or went, this peer among them if it did."
    ),
}
STEPS = (
    "A member that knows a text can tell from the steps' sums whether this peer trained on it. "
    "`fedp2p leaks` measures that."
)
ENTITY_STEPS = (
    "For entities, each step's sum is of a few dozen pieces of text, and reaches the encoder's lowest layer. "
    "A member may be able to tell which words they hold, names among them. `fedp2p leaks` tests only the "
    "model for this task. The rows that hide a step's term are pieces, and several may be of one document."
)
TASK_FILE = (
    "A task file runs with this user's rights, and fedp2p can't check what it does with rows. fedp2p sends "
    "row counts, initial values, updates of the trained tensors, and sums of the task's scores."
)
FILE_STEPS = (
    "The steps' sums can show whether this peer trained on a row, and may allow rows to be rebuilt. "
    "`fedp2p leaks` can't measure that for a task file."
)
FILE_COMING_AND_GOING = (
    "The members changed during a run, so the validation sums tell something of the scores of those that "
    "came or went, this peer among them if it did."
)
WHOLE_TURNS = (
    "Under any strategy but `sync`, a round that is repeated without a member has nearly the same terms, so "
    "the difference of the two sums is close to that member's update."
)
NOISE_SCOPE = (
    "The ε covers every sum, score and row count that this peer sends, against adding or removing one {}. "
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
        delta=sent.delta if plan.private else None,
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
        f"It was trained with differential privacy for each row or group, at ε = {weakest_epsilon:g} and "
        f"δ = {DELTA:g} or less. That is the guarantee of its least protected contributor.{weak}"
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

    risk = (
        ", under their noise" if plan.private and not sent.without_noise else ", and they can give texts away"
    )
    if silent:
        return off("This peer sends no updates", "It has no rows, and has sent nothing about any.")
    if not plan.masks_possible:
        reader = "Other members" if plan.mode == "gossip" else "The aggregator"
        return off("Updates are not masked", f"{reader} can read them, and an update can give texts away.")
    if sent.exposed:
        return off(
            "Some updates were not masked" if sent.cover else "No update was masked",
            f"A sum hides a term only beside rows of two other members, {FEWEST_ROWS} or more in all. This "
            f"peer has sent terms with less cover. Another member could read those{risk}.",
        )
    if not sent.complete:
        since = "All that it has sent since was masked." if sent.cover else "It has sent nothing since."
        return off("Earlier updates may not have been masked", f"This peer's record has a gap. {since}")
    if sent.cover is None:
        return off("No update has been sent yet", "Updates are masked once three members have rows.")
    counted = ", going by their noisy counts" if plan.private else ""
    left = min((size.held for size in sent.sums.values()), default=0)
    apart = f" A member that takes out its own term is left with as few as {left:,} rows." if left else ""
    return Safeguard(
        "masks",
        True,
        "Updates are masked",
        f"Others have seen this peer's terms only in sums, each with rows of at least {sent.cover.members} "
        f"other members, who hold {sent.cover.rows:,} rows or more{counted}.{apart}",
    )


def _noise(plan: Plan, sent: Disclosure, spent: float | None, silent: bool) -> Safeguard:
    def off(title: str, text: str) -> Safeguard:
        return Safeguard("noise", False, title, text)

    if plan.epsilon is None:
        remedy = "is not built for entities" if plan.task == "entities" else "limits that"
        remedy = "is not available with a task file" if plan.from_a_file else remedy
        return off(
            "There is no guarantee for single rows",
            f"The model may reveal something of single rows. `--epsilon` {remedy}.",
        )
    if silent:
        return off(
            "This peer adds no noise", "It has no rows. Each member's own ε protects that member's rows."
        )
    budget = f"This peer has spent ε = {spent or 0:.3g} of {plan.epsilon:g}, at δ = {sent.delta:g}."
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
    return Safeguard("noise", True, f"Noise protects each {_unit(sent)}", f"{budget} Less is more private.")


def _unit(sent: Disclosure) -> str:
    return "person" if sent.for_people else "row"


def _limits(plan: Plan, sent: Disclosure) -> tuple[str, ...]:
    """Only those that hold for what this peer has sent."""
    caveats = CAVEATS | {"coming and going": FILE_COMING_AND_GOING} if plan.from_a_file else CAVEATS
    steps = FILE_STEPS if plan.from_a_file else ENTITY_STEPS if plan.task == "entities" else STEPS
    applying = {
        UNKNOWN: not sent.complete,
        TASK_FILE: plan.from_a_file,
        **{sentence: caveat in sent.caveats for caveat, sentence in caveats.items()},
        steps: "step" in sent.sums,
        WHOLE_TURNS: "step" in sent.sums and sent.cover is not None and plan.base_strategy != "sync",
        NOISE_SCOPE.format(_unit(sent)): plan.private,
    }
    return tuple(sentence for sentence, applies in applying.items() if applies)

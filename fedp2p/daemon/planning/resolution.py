"""Where each field of a plan comes from. Nothing here reads a file or the network.

The first of these that has a field gives it: the user's flags, the state folder, the federation, the encoder,
the defaults. A federation's plan is refused if it would override the user's flags or
weaken the folder's privacy, and otherwise counts as given.
"""

from dataclasses import dataclass
from pathlib import Path

from msgspec import structs

from fedp2p.config.plan import (
    ENCODER_SETTINGS,
    READING,
    TEXT_SETTINGS,
    Plan,
    PlanFlags,
    as_flags,
    draft,
    shared_fields,
)
from fedp2p.errors import BadInput
from fedp2p.options.table import only
from fedp2p.storage.checkpoint import Checkpoint, Provenance


@dataclass(frozen=True)
class SavedPlan:
    """What a state folder knows."""

    folder: Path = Path()
    last: PlanFlags | None = None  # the flags of its last start
    checkpoint: Checkpoint | None = None
    has_ledger: bool = False
    taken: bool = False  # its plan is a federation's, even before it has a checkpoint
    other_encoder: bool = False  # the user now names one with other weights than the checkpoint's
    fresh: bool = False  # the user leaves all this behind

    @property
    def flags(self) -> PlanFlags:
        """The last start may have lowered ε, and ended before its next checkpoint."""
        trained = structs.asdict(self.checkpoint.provenance.plan) if self.checkpoint else {}
        return trained | {field: value for field, value in (self.last or {}).items() if value is not None}

    @property
    def privacy(self) -> PlanFlags:
        """The flags that are never lost by omission."""
        masking, epsilon = self.flags.get("masking"), self.flags.get("epsilon")
        return ({"masking": masking} if masking == "required" else {}) | (
            {"epsilon": epsilon} if epsilon else {}
        )


@dataclass(frozen=True)
class OfferedPlan:
    """By a member of the federation. It has a model only if that can be fetched by name."""

    member: str
    flags: PlanFlags


@dataclass(frozen=True)
class Resolution:
    plan: Plan
    flags: PlanFlags  # those that bind this peer; the rest may still be taken from a federation
    note: str  # for the log, once nothing is left to refuse


def resolve(
    given: PlanFlags,
    saved: SavedPlan | None = None,
    offered: OfferedPlan | None = None,
    declared: PlanFlags | None = None,
) -> Resolution:
    saved = saved or SavedPlan()
    if offered:
        given = _agreed(given, SavedPlan() if saved.fresh else saved, offered)
    flags = given if saved.fresh else _restored(given, saved)
    plan = draft({**(declared or {}), **flags})
    if field := next((field for field in plan.plug_ins if field not in given), None):
        # A state folder may be a copy of anyone's, so it never says which code to run.
        raise BadInput(
            f"{saved.folder} was used with a {field} file ({getattr(plan, field)}): "
            f"give that file to --{field} again, or add --fresh, which drops an unfinished run"
        )
    return Resolution(plan, flags, _note(plan, flags, given, saved))


def differences_from(theirs: Plan, own: PlanFlags) -> str:
    """The encoder is compared by its content, and ε may differ in value."""
    here, there = shared_fields(structs.replace(theirs, **own), ""), shared_fields(theirs, "")
    return "; ".join(
        f"--{flag} is {here[flag]:.200} here and {there[flag]:.200} in the federation"
        for flag in here
        if here[flag] != there[flag]
    )


def plan_change(saved: Provenance, current: Provenance) -> str:
    """The first difference in words, or ""."""
    was, now = (shared_fields(one.plan, one.model_digest, one.reading_digest) for one in (saved, current))
    if was["model"] != now["model"]:
        was["model"], now["model"] = (
            f"{one.plan.model} ({one.model_digest[:8]})" for one in (saved, current)
        )
    field = next((field for field in was if was[field] != now[field]), None)
    if field is None:
        return ""
    return (
        f"{field} has changed" if field == READING else f"--{field} was {was[field]}, and is now {now[field]}"
    )


def check_plan_may_change(path: Path, saved: Checkpoint, current: Provenance) -> None:
    """A user may change the plan for the next version. An encoder's files must not change under its name."""
    was, change = saved.provenance, plan_change(saved.provenance, current)
    if was.plan.federation != current.plan.federation:
        raise BadInput(
            f"{path} belongs to another federation (--federation was {was.plan.federation}, and is now "
            f"{current.plan.federation}): go back to that one, or give another --state-dir; or add --fresh "
            "to leave it, which keeps its versions"
        )
    same_files = plan_change(was, structs.replace(current, plan=was.plan)) == ""
    other_module = was.plan.from_a_file and was.plan.task != current.plan.task
    deliberate = same_files or was.plan.model != current.plan.model or other_module
    if change and not (deliberate and saved.state.origin.finished):
        raise BadInput(
            f"{path} holds a model trained with another plan ({change}): go back to that plan, or give "
            "another --state-dir; or add --fresh, which drops an unfinished run"
        )


def _agreed(given: PlanFlags, saved: SavedPlan, offered: OfferedPlan) -> PlanFlags:
    """The whole plan. It never overrides a flag of the user's, and never names code or a file to open."""
    theirs, own = Plan(**offered.flags), {**saved.privacy, **given}
    if own.get("epsilon") and not theirs.private:
        raise BadInput(
            "the federation trains without --epsilon, and this peer was given it, now or before; "
            "to join all the same, start once with --fresh and without --epsilon"
        )
    if own.get("masking") == theirs.masking == "auto" and not theirs.masks_possible:
        raise BadInput("the federation's --robust rules masks out, and this peer asks for them")
    for field in theirs.plug_ins:
        if own.get(field) != getattr(theirs, field):
            raise BadInput(
                f"the federation uses a {field} file ({getattr(theirs, field)}), and code is never taken "
                f"from it: get the file from {offered.member}, read it, and give it to --{field}"
            )
    model = own.get("model") or offered.flags.get("model") or (saved.last or {}).get("model")
    if not model:
        raise BadInput(
            f"the federation's encoder can't be fetched by name: copy its folder from {offered.member}, "
            "and give the copy to --model"
        )
    if differences := differences_from(theirs, own):
        raise BadInput(f"{differences}: drop or change those flags here")
    flags = structs.asdict(theirs) | own | {"model": model}
    # An unset ε would count as the user's wish to drop one that the state folder remembers.
    return {field: value for field, value in flags.items() if field != "epsilon" or value}


def _restored(given: PlanFlags, saved: SavedPlan) -> PlanFlags:
    if saved.checkpoint:
        return _after_training(given, saved, saved.checkpoint)
    if saved.last is None:
        if saved.has_ledger and "epsilon" not in given:
            raise BadInput(
                f"{saved.folder} was used under --epsilon, and has no record of its value: "
                "give --epsilon again, or add --fresh to train without it"
            )
        return given
    if saved.taken or given.keys() <= {"federation"}:
        return {**saved.last, **given}
    # Nothing binds yet, so new flags replace the last ones.
    flags = {**only(saved.last, ["federation"]), **saved.privacy, **given}
    try:
        draft(flags)
    except BadInput as error:
        raise BadInput(f"{error}; {saved.folder} keeps its privacy flags unless you add --fresh") from error
    return flags


def _after_training(given: PlanFlags, saved: SavedPlan, checkpoint: Checkpoint) -> PlanFlags:
    """The saved plan with the given flags. What had followed from a flag that changes follows anew."""
    was, usual = checkpoint.provenance.plan, draft(given)
    asked = structs.replace(was, **{field: getattr(usual, field) for field in given})
    check_plan_may_change(saved.folder, checkpoint, structs.replace(checkpoint.provenance, plan=asked))
    flags = {**structs.asdict(was), **saved.privacy, **given}
    changed, derived = Plan(**flags), set(ENCODER_SETTINGS if saved.other_encoder else ())
    if changed.tune != was.tune and was.strategy == structs.replace(was, strategy=None).strategy_name:
        derived.add("strategy")
    if was.from_a_file and not changed.from_a_file:
        derived.update(TEXT_SETTINGS)
    if (changed.task == "entities") != (was.task == "entities"):
        derived.update(("markup", "max_length", "pieces", "prompt"))
    if changed.wide_possible != was.wide_possible:
        derived.add("wide")
    return {field: value for field, value in flags.items() if field in given or field not in derived}


def _note(plan: Plan, flags: PlanFlags, given: PlanFlags, saved: SavedPlan) -> str:
    """Names what a new peer with the given flags would not have had."""
    if saved.fresh and "epsilon" not in given and (epsilon := saved.privacy.get("epsilon")):
        return f"--fresh drops --epsilon {epsilon}, so no noise is added"
    usual = draft(given)
    taken = [field for field in flags if field not in given and getattr(plan, field) != getattr(usual, field)]
    return f"from the plan saved in {saved.folder}: {as_flags(plan, taken)}" if taken else ""

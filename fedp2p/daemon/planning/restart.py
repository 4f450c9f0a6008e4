"""What a restart omits comes from its state folder."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec import structs

from fedp2p.config.plan import ENCODER_SETTINGS, READING, Plan, PlanFlags, draft, shared_fields
from fedp2p.errors import BadInput
from fedp2p.learner.encoder import pretrained
from fedp2p.storage import registry
from fedp2p.storage.checkpoint import Checkpoint, Provenance
from fedp2p.storage.journal import LEDGER
from fedp2p.storage.places import default_state_dir
from fedp2p.storage.saved_plan import default_folders, last_checkpoint, last_flags, trained_with


@dataclass(frozen=True)
class Restored:
    flags: PlanFlags  # if there is a checkpoint, all but those that follow from a changed one
    note: str = ""  # for the log, once nothing is left to refuse


def find_state_dir(given: PlanFlags, data: Sequence[Path], fresh: bool) -> Path:
    """With no --federation, the one that these files were used in is meant."""
    usual = default_state_dir(draft(given).federation, data)
    if "federation" in given or fresh or os.path.lexists(usual):
        return usual
    idle = {name: folder for name, folder in default_folders(data).items() if not registry.running_in(folder)}
    if len(idle) > 1:
        raise BadInput(
            f"this peer has a state folder in several federations ({', '.join(sorted(idle))}): "
            f"choose one with --federation, or give --federation {Plan().federation} to start another"
        )
    return next(iter(idle.values()), usual)


def restore(given: PlanFlags, state_dir: Path, fresh: bool) -> Restored:
    if not os.path.isdir(state_dir):  # noqa: PTH112 (never raises)
        return Restored(given)
    last, checkpoint = last_flags(state_dir), last_checkpoint(state_dir)
    saved = checkpoint.provenance if checkpoint else None
    # The last start may have lowered ε, and ended before its next checkpoint.
    epsilon = (last or {}).get("epsilon") or (saved.plan.epsilon if saved else None)
    if fresh:
        dropped = epsilon and "epsilon" not in given
        return Restored(given, f"--fresh drops --epsilon {epsilon}, so no noise is added" if dropped else "")
    own: dict[str, object] = {"epsilon": epsilon} if epsilon else {}
    if last and last.get("masking") == "required":
        own["masking"] = "required"
    if checkpoint:
        flags = _after_training({**own, **given}, given, checkpoint, state_dir)
    elif last is not None:
        flags = _before_training(given, last, state_dir)
    elif "epsilon" not in given and (state_dir / LEDGER).exists():
        raise BadInput(
            f"{state_dir} was used under --epsilon, and has no record of its value: "
            "give --epsilon again, or add --fresh to train without it"
        )
    else:
        flags = given
    plan = draft(flags)
    if plan.base_strategy != plan.strategy_name and "strategy" not in given:
        # A state folder may be a copy of anyone's, so it never says which code to run.
        raise BadInput(
            f"{state_dir} was used with a strategy file ({plan.strategy}): "
            "give that file to --strategy again, or add --fresh, which drops an unfinished run"
        )
    return Restored(flags, _note(plan, flags, given, state_dir))


def saved_encoder(flags: PlanFlags, state_dir: Path) -> pretrained.RecordedEncoder | None:
    """That of the checkpoint, unless the flags name another."""
    saved = trained_with(state_dir) if os.path.isdir(state_dir) else None  # noqa: PTH112 (never raises)
    if saved is None or saved.plan.model != flags.get("model"):
        return None
    return pretrained.RecordedEncoder(saved.model_digest, saved.reading_digest, saved.model_commit)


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
    deliberate = same_files or was.plan.model != current.plan.model
    if change and not (deliberate and saved.state.origin.finished):
        raise BadInput(
            f"{path} holds a model trained with another plan ({change}): go back to that plan, or give "
            "another --state-dir; or add --fresh, which drops an unfinished run"
        )


def _after_training(wanted: PlanFlags, given: PlanFlags, saved: Checkpoint, state_dir: Path) -> PlanFlags:
    """The saved plan with the wanted flags. What had followed from a flag that changes follows anew."""
    was = saved.provenance.plan
    flags = structs.asdict(was) | dict(wanted)
    changed, usual = Plan(**flags), draft(given)
    settled = {field: getattr(usual, field) for field in given}
    derived: set[str] = set()
    if changed.tune != was.tune and was.strategy == structs.replace(was, strategy=None).strategy_name:
        derived.add("strategy")
    if changed.wide_possible != was.wide_possible:
        derived.add("wide")
    if (
        changed.model != was.model
        and pretrained.digest(pretrained.locate(changed.model)) != saved.provenance.model_digest
    ):
        derived.update(ENCODER_SETTINGS)
    flags = {field: value for field, value in flags.items() if field in given or field not in derived}
    check_plan_may_change(
        state_dir, saved, structs.replace(saved.provenance, plan=Plan(**(structs.asdict(was) | settled)))
    )
    return flags


def _before_training(given: PlanFlags, last: PlanFlags, state_dir: Path) -> PlanFlags:
    """Nothing binds yet, so new flags replace the last ones. But privacy is never lost by omission."""
    if not given.keys() - {"federation"}:
        return {**last, **given}
    kept = ["federation", "epsilon", *(["masking"] if last.get("masking") == "required" else [])]
    flags = {**{field: last[field] for field in kept if field in last}, **given}
    try:
        draft(flags)
    except BadInput as error:
        raise BadInput(f"{error}; {state_dir} keeps its privacy flags unless you add --fresh") from error
    return flags


def _note(plan: Plan, flags: PlanFlags, given: PlanFlags, state_dir: Path) -> str:
    """Names what a new peer with the given flags would not have had."""
    usual = draft(given)
    shown = shared_fields(plan, plan.model) | {"epsilon": str(plan.epsilon)}
    taken = [
        field.replace("_", "-")
        for field in flags
        if field not in given and getattr(plan, field) != getattr(usual, field)
    ]
    words = " ".join(f"--{flag} {shown[flag]:.200}" for flag in taken)
    return words and f"from the plan saved in {state_dir}: {words}"

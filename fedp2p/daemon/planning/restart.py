"""What a restart omits comes from its state folder."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec import structs

from fedp2p.config.plan import READING, Plan, PlanFlags, draft, shared_fields
from fedp2p.errors import BadInput
from fedp2p.storage import registry
from fedp2p.storage.checkpoint import Provenance
from fedp2p.storage.journal import LEDGER
from fedp2p.storage.places import default_state_dir
from fedp2p.storage.saved_plan import default_folders, last_flags, trained_with


@dataclass(frozen=True)
class Restored:
    flags: PlanFlags  # all of them, if there is a checkpoint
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
    last, saved = last_flags(state_dir), trained_with(state_dir)
    # The last start may have lowered ε, and ended before its next checkpoint.
    epsilon = (last or {}).get("epsilon") or (saved.plan.epsilon if saved else None)
    if fresh:
        dropped = epsilon and "epsilon" not in given
        return Restored(given, f"--fresh drops --epsilon {epsilon}, so no noise is added" if dropped else "")
    own = {"epsilon": epsilon} if epsilon else {}
    if saved:
        settled = draft(given)
        plan = structs.replace(saved.plan, **own | {field: getattr(settled, field) for field in given})
        check_same_plan(state_dir, saved, structs.replace(saved, plan=plan))
        flags: PlanFlags = structs.asdict(plan)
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


def check_same_plan(path: Path, saved: Provenance, current: Provenance) -> None:
    was, now = (shared_fields(one.plan, one.model_digest, one.reading_digest) for one in (saved, current))
    if was["model"] != now["model"]:
        was["model"], now["model"] = (
            f"{one.plan.model} ({one.model_digest[:8]})" for one in (saved, current)
        )
    for field in was:
        if was[field] != now[field]:
            change = (
                f"{field} has changed"
                if field == READING
                else f"--{field} was {was[field]}, and is now {now[field]}"
            )
            raise BadInput(
                f"{path} holds a model trained with another plan ({change}): go back to that plan, or give "
                "another --state-dir; or add --fresh, which drops an unfinished run"
            )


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

"""The plan's flags as they were given, and the user's own files among them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from fedp2p.config.option import as_key
from fedp2p.config.plan import TEXT_SETTINGS, Plan, PlanFlags, draft
from fedp2p.config.plug_in import PlugIn
from fedp2p.errors import BadInput
from fedp2p.options.plan import PLAN
from fedp2p.options.table import Given, only
from fedp2p.strategies.choice import built_in_strategy
from fedp2p.strategies.strategy import Strategy


@dataclass(frozen=True)
class PlanOptions:
    flags: PlanFlags  # only those that were given, with a file's name in the plan in place of the file
    strategy_file: PlugIn | None = None
    task_file: PlugIn | None = None


def plan_options(given: Given) -> PlanOptions:
    flags = only(given, PLAN)
    if flags.pop("multi_label", False) and flags.setdefault("task", "tags") != "tags":
        raise BadInput("--multi-label means --task tags: drop it, or drop --task")
    files = {name: value for name, value in flags.items() if isinstance(value, PlugIn)}
    if strategy := files.get("strategy"):
        kind = strategy.subclass_of(Strategy)
        flags["strategy"] = f"{'fedavg' if kind.trains_locally else 'sync'}+{kind.__name__}-{strategy.digest}"
    if task := files.get("task"):
        refuse_beside_a_task_file(given, TEXT_SETTINGS)
        # Only a process with torch runs the file. Its name may differ between members, and its class's can't.
        named = re.search(r"(?m)^class (\w{1,60})\([\w.]*TorchTask\b", task.source)
        flags["task"] = f"{named[1] if named else 'file'}-{task.digest}"
    draft(flags)  # refuses flags that can't work together
    return PlanOptions(flags, strategy, task)


def strategy_for(plan: Plan, file: PlugIn | None) -> Strategy:
    return file.subclass_of(Strategy)(plan) if file else built_in_strategy(plan)


def refuse_beside_a_task_file(given: Given, names: Iterable[str], or_task: bool = True) -> None:
    if unused := [f"--{as_key(name)}" for name in only(given, names)]:
        raise BadInput(
            f"{', '.join(unused)} would have no effect, as a task file reads its own rows and builds its own "
            f"model: drop {'them' if unused[1:] else 'it'}{', or drop --task' * or_task}"
        )

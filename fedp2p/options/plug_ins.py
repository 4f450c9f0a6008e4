"""The plan's flags as they were given, and the user's own files among them."""

from dataclasses import dataclass
from pathlib import PurePath

from fedp2p.config.plan import Plan, PlanFlags, draft
from fedp2p.config.plug_in import PlugIn
from fedp2p.errors import BadInput
from fedp2p.options.plan import PLAN
from fedp2p.options.table import Given, only
from fedp2p.protocol.state.task import Task
from fedp2p.strategies.choice import built_in_strategy
from fedp2p.strategies.strategy import Strategy
from fedp2p.tasks.choice import built_in_task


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
        _check_task(task)
        flags["task"] = f"{PurePath(task.file).stem}-{task.digest}"
    draft(flags)  # refuses flags that can't work together
    return PlanOptions(flags, strategy, task)


def strategy_for(plan: Plan, file: PlugIn | None) -> Strategy:
    return file.subclass_of(Strategy)(plan) if file else built_in_strategy(plan)


def task_for(plan: Plan, file: PlugIn | None) -> Task:
    return file.subclass_of(Task)(plan, file) if file else built_in_task(plan)


def _check_task(file: PlugIn) -> None:
    kind = file.subclass_of(Task)
    if not isinstance(getattr(kind, "worker", None), str):
        raise BadInput(f'the task in {file.file} must name its worker: worker = f"{{__name__}}:MyWorker"')
    if (kind.model_type, kind.scores_type, kind.notes_type) != (
        Task.model_type,
        Task.scores_type,
        Task.notes_type,
    ):
        raise BadInput(
            f"the task in {file.file} has its own type of model, scores or notes, so its versions could "
            "not be read without that file: subclass Task itself, and keep its types"
        )

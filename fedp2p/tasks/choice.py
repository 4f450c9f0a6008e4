"""Tasks by name."""

from fedp2p.config.plan import Plan
from fedp2p.protocol.state.task import Task
from fedp2p.tasks.entities.task import Entities
from fedp2p.tasks.file.task import FileTask
from fedp2p.tasks.labels.task import OneLabel
from fedp2p.tasks.tags.task import SeveralTags

BUILT_IN: dict[str, type[Task]] = {"labels": OneLabel, "tags": SeveralTags, "entities": Entities}


def built_in_task(plan: Plan) -> Task:
    """For a task from a file, one that can read its states, but can't train."""
    return BUILT_IN.get(plan.task, FileTask)(plan)

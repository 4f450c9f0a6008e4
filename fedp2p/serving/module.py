"""A task file's module, with the weights of a version or an export."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fedp2p.errors import BadInput
from fedp2p.export.tensors import TENSORS_FILE, TrainedTensors
from fedp2p.options.plan import PLAN
from fedp2p.options.plug_ins import PlanOptions, plan_options
from fedp2p.serving.source import of_a_task_file
from fedp2p.storage.versions import Version
from fedp2p.tasks.file.model import ModuleWeights

if TYPE_CHECKING:
    import torch

    from fedp2p.tasks.file.program import TaskProgram


def load_module(
    task: str | os.PathLike[str],
    path: str | os.PathLike[str] | None = None,
    *,
    version: str | int | None = None,
    device: str = "cpu",
) -> Any:
    """The `torch.nn.Module` that the task file builds, with its trained weights and in eval mode.

    `path` is a state folder or an export, and by default this machine's newest state folder. `version` is a
    name or number from `fedp2p models`, and by default the served one. The file must be the one that trained
    it. Raises `BadInput` with a message that says what to do.
    """
    wanted = plan_options({"task": PLAN["task"].check(os.fspath(task))})
    folder = None if path is None else Path(path).expanduser()
    trained = trained_in(folder, None if version is None else str(version))
    from fedp2p.learner.device import choose_device  # imports torch

    with _keeping_the_random_state():
        return program_with(wanted, trained, choose_device(device)).module.eval()


def tensors_of(version: Version) -> TrainedTensors:
    plan, tensors = version.provenance.plan, ModuleWeights.of(version.model).tensors()
    return TrainedTensors(tensors, version.name, plan.task, version.provenance.model_digest, plan.seed)


def trained_in(folder: Path | None, wanted: str | None) -> TrainedTensors:
    if folder and (folder / TENSORS_FILE).exists():
        if wanted is not None:
            raise BadInput(f"{folder} is an export, which holds one version: drop --version")
        return TrainedTensors.read(folder)
    if found := of_a_task_file(folder, wanted):
        return tensors_of(found[1])
    where = f"the model in {folder}" if folder else "this machine's newest model"
    raise BadInput(
        f"{where} is missing, or is no task file's: name the state folder of a peer that had --task"
    )


def program_with(wanted: PlanOptions, trained: TrainedTensors, device: "torch.device") -> "TaskProgram":
    import torch

    from fedp2p.tasks.file.program import TaskProgram

    if (file := wanted.task_file) is None:
        raise BadInput("name the FILE.py that trained this model")
    if (name := wanted.flags["task"]) != trained.task:
        raise BadInput(
            f"version {trained.version} was trained by the task {trained.task}, and {file.file} is {name}: "
            "give the file as it was then, comments and all, or read an export's tensors with safetensors"
        )
    program = TaskProgram(file, trained.seed, device, quotes=True)
    layout = {name: one.shape for name, one in trained.tensors.items()}
    if (program.outline.digest, program.outline.layout) != (trained.digest, layout):
        raise BadInput(program.outline.differs_from(f"when it trained version {trained.version}"))
    program.take(torch.cat([torch.tensor(trained.tensors[name]).flatten() for name in program.trained]))
    return program


@contextmanager
def _keeping_the_random_state() -> Iterator[None]:
    """A module is built under a seed, and the caller's own draws must not follow from that."""
    import torch

    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng():
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)

"""What `inspect`, `evaluate`, `export` and `demo` do for a task file, which has no texts and no labels."""

import json
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from rich.console import Console
from rich.progress import Progress

from fedp2p.cli.flags.saved_model import tell
from fedp2p.config.plan import Plan
from fedp2p.config.plug_in import PlugIn
from fedp2p.data.dataset import Dataset
from fedp2p.errors import BadInput, plural, printable
from fedp2p.export.card import write_card
from fedp2p.export.tensors import TENSORS_FILE
from fedp2p.learner.encoder.hub import NO_TELEMETRY
from fedp2p.learner.settings import LearnerSettings
from fedp2p.options.plug_ins import PlanOptions, plan_options, refuse_beside_a_task_file
from fedp2p.options.rows import READING
from fedp2p.privacy.statement import model_guarantee
from fedp2p.serving.machine import Machine
from fedp2p.serving.module import program_with, tensors_of, trained_in
from fedp2p.storage.versions import Version
from fedp2p.tasks.file.learner import FileLearner, split_rows
from fedp2p.tasks.file.outline import size_of
from fedp2p.tasks.file.scores import TaskScores, scores_from

if TYPE_CHECKING:
    from fedp2p.tasks.file.program import TaskProgram


def inspect_rows(arguments: Namespace) -> None:
    """Every row goes through the task's code, and an error is shown whole."""
    wanted = _wanted(arguments)
    assert wanted.task_file is not None
    from fedp2p.tasks.file.program import TaskProgram  # imports torch

    program = TaskProgram(wanted.task_file, Plan().seed, Machine().torch_device(), quotes=True)
    rows, layout = program.read([arguments.file]).as_dataset(), program.outline.layout
    program.mean_gradient(rows.texts[: program.declared.rows_at_once], lambda _: None)
    scores, held = _scored(program, rows.texts), len(split_rows(rows)[1])
    facts = {
        "task": wanted.flags["task"],
        "rows": len(rows.texts),
        "validation_rows": held,
        "groups": len(set(rows.groups) - {""}),
        "warnings": rows.warnings,
        "trained_tensors": len(layout),
        "trained_values": size_of(layout),
        "digest": program.outline.digest,
        "scores": msgspec.to_builtins(scores),
    }
    lines = [
        f"Task          {facts['task']}",
        f"Usable rows   {len(rows.texts):,}, of which {held:,} would validate",
        f"Groups        {facts['groups'] or 'none'}",
        f"Rate          {program.declared.rate:g}",
        f"Epochs        {program.declared.epochs or 'as for a classifier'}",
        f"Trained       {plural(size_of(layout), 'value')} in {plural(len(layout), 'tensor')}",
        f"Digest        {program.outline.digest}, which must be the same at all members",
        f"Untrained     {scores.in_words()}",
        *(f"Warning: {warning}" for warning in rows.warnings),
    ]
    print(json.dumps(facts) if arguments.json else "\n".join(map(printable, lines)))


def evaluate_module(arguments: Namespace) -> None:
    wanted = _wanted(arguments, "wrong", "keep", "answers", "token_file")
    if arguments.url:
        raise BadInput("no server answers for a task file: drop --from, and give --state-dir")
    trained = trained_in(arguments.state_dir, arguments.version)
    program = program_with(wanted, trained, Machine(arguments.device, arguments.threads).torch_device())
    print(printable(f"Using version {trained.version}"), file=sys.stderr)
    scores = _scored(program, program.read([arguments.data]).rows)
    print(msgspec.json.encode(scores).decode() if arguments.json else printable(scores.in_words()))


def check_export_flags(arguments: Namespace) -> None:
    if arguments.format not in (None, "safetensors"):
        raise BadInput(f"a task file's model is exported as safetensors: drop --format {arguments.format}")
    refuse_beside_a_task_file(vars(arguments), [*READING, "bits", "data", "model", "answers"], or_task=False)


def write_export(version: Version, partial: Path) -> None:
    trained, record, plan = tensors_of(version), version.record, version.provenance.plan
    trained.write(partial)
    scores = TaskScores.of(record.metrics)
    lines = [
        f"# Version {trained.version} of the task {trained.task}",
        f"`{TENSORS_FILE}` has the trained tensors, under their names in the module's `state_dict`. "
        "The task file builds the rest of the module.",
        '```python\nmodule = fedp2p.load_module("FILE.py", "THIS_FOLDER")\n```',
        f"Its scores on the members' validation rows: {scores.in_words() if scores else 'none'}.",
        model_guarantee(plan, None),
        *(f"Warning: {printable(warning)}." for warning in record.warnings),
    ]
    write_card(partial, "\n\n".join(lines) + "\n")
    tell(*record.warnings if version.finished else ["this is the best model so far of an unfinished run"])


def demo_rows(arguments: Namespace, file: PlugIn, plan: Plan) -> tuple[Dataset, Dataset | None]:
    """Those to split, and those to test on."""
    refuse_beside_a_task_file(vars(arguments), [*READING, "cache_dir"])
    if arguments.data is None:
        raise BadInput("the built-in sample is not for a task file: give --data")
    if arguments.split not in (None, "iid"):
        raise BadInput(f"--split {arguments.split} deals by label, and a task file has none: drop it")
    with FileLearner(file, plan, LearnerSettings(None, arguments.device, arguments.threads)) as learner:
        survey = learner.survey([arguments.data], arguments.test)
    assert survey.rows is not None
    return survey.rows, survey.test


def _wanted(arguments: Namespace, *unused: str) -> PlanOptions:
    refuse_beside_a_task_file(vars(arguments), [*READING, *unused])
    os.environ.setdefault(NO_TELEMETRY, "1")
    return plan_options(vars(arguments))


def _scored(program: "TaskProgram", rows: Sequence[str]) -> TaskScores:
    with Progress(console=(console := Console(stderr=True)), transient=True) as progress:
        bar = progress.add_task("Scoring", total=len(rows), visible=console.is_terminal)
        tally = program.tally(rows, lambda done: progress.advance(bar, done))
    scores = scores_from(tally, program.declared.scores, 0)
    assert scores is not None
    return scores

"""Which model a command uses: a state folder's, an export's, or that of a running server."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar, get_args

from rich.console import Console
from rich.progress import Progress

from fedp2p.cli.flags.parser import add_machine_flags
from fedp2p.config.plan import CLASSIFIER_TASKS
from fedp2p.errors import BadInput, printable
from fedp2p.options.machine import TOKEN_VARIABLE, read_token
from fedp2p.serving.machine import Machine
from fedp2p.serving.own import served_head
from fedp2p.serving.predictor import BATCH_TEXTS, Predictor
from fedp2p.serving.remote import RemotePredictor
from fedp2p.serving.source import ModelSource
from fedp2p.storage.records import Answers
from fedp2p.tasks.classifier.model import Classifier

T = TypeVar("T")


def add_model_flags(parser: ArgumentParser, from_url: bool, shared_only: bool = False) -> None:
    group = parser.add_argument_group("which model")
    source = group.add_mutually_exclusive_group()
    source.add_argument(
        "--state-dir", type=Path, metavar="DIR", help="or an export (default: this machine's newest)"
    )
    if from_url:
        source.add_argument("--from", dest="url", metavar="URL", help="a running peer, or `fedp2p serve`")
        group.add_argument(
            "--token-file", type=Path, metavar="FILE", help=f"for --from (default: {TOKEN_VARIABLE})"
        )
    group.add_argument("--version", metavar="VERSION", help="from `fedp2p models` (default: the served one)")
    if shared_only:
        parser.set_defaults(answers="shared")
    else:
        group.add_argument(
            "--answers", choices=get_args(Answers), help="whose labels (default: as its peer does)"
        )
    group.add_argument("--model", metavar="NAME_OR_DIR", help="the pretrained encoder, if it has moved")
    add_machine_flags(parser, threads_help="default: one for each core")


def source_from(arguments: Namespace, classifier_for: str = "") -> ModelSource:
    """`classifier_for` names a command that works with no other task."""
    machine = Machine(arguments.device, arguments.threads, arguments.model)
    source = ModelSource(arguments.state_dir, arguments.version, machine, tell, arguments.answers)
    if source.version:
        task = source.version.provenance.plan.task
    else:
        task = "entities" if source.predictor().about.entities else "labels"
    if classifier_for and task not in CLASSIFIER_TASKS:
        raise BadInput(f"`{classifier_for}` needs a model of labels or tags, and this one's task is {task}")
    if source.version is None:
        line = f"Using the export in {source.folder}: version {source.predictor().version}"
    elif source.version.finished:
        line = f"Using the model in {source.folder}: version {source.version.name}"
    else:
        line = f"Using the model in {source.folder}, the best so far of an unfinished run"
    print(printable(line), file=sys.stderr)
    tell(*source.version.record.warnings if source.version else ())
    classifies = source.version and isinstance(source.version.model, Classifier)
    head = served_head(source.version, source.answers) if source.version and classifies else None
    if head and source.answers == "auto" and (head.kind != "shared" or head.model.lists):
        whose = "this member's own" if head.kind == "own" else "the shared"
        tell(f"it answers in {whose} labels, as {head.reason}")
    return source


def predictor_from(arguments: Namespace) -> Predictor:
    if not arguments.url:
        return source_from(arguments).predictor()
    if arguments.version:
        raise BadInput("a server answers with the version that it serves: drop --version, or --from")
    if arguments.answers not in (None, "auto"):
        raise BadInput("a server answers in the labels that it serves: drop --answers, or --from")
    return RemotePredictor(arguments.url, read_token(arguments.token_file))


def tell(*notes: str) -> None:
    for note in notes:
        print(printable(f"Note: {note}"), file=sys.stderr)


def with_progress(rows: Iterable[T], total: int) -> Iterator[T]:
    """With no bar where it would be drawn over the rows that a command prints."""
    hidden = total <= BATCH_TEXTS or (sys.stdout.isatty() and isinstance(rows, Iterator))
    with Progress(console=Console(stderr=True), redirect_stdout=False, disable=hidden) as progress:
        yield from progress.track(rows, total, description=f"Reading {total:,} texts")

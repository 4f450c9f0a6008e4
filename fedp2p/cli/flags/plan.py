"""The plan's flags, shared by `peer` and `demo`."""

import re
from argparse import ArgumentParser, Namespace
from pathlib import Path

import msgspec

from fedp2p.config.plan import DEFAULT_MODEL, DEFAULT_WIDE, Plan, PlanFlags, draft
from fedp2p.config.toml import expectation
from fedp2p.daemon.plug_in import read_plug_in
from fedp2p.data.labels import parse_labels
from fedp2p.errors import BadInput

# Field, then how its value is shown, and its help. `Plan` has the types and bounds.
FLAGS = {
    "federation": ("NAME", "keeps federations on one network apart (default: default)"),
    "model": ("NAME_OR_DIR", f"the encoder (default: the federation's, or else {DEFAULT_MODEL})"),
    "mode": ("aggregate|gossip", "an elected aggregator, or small changing groups (default: aggregate)"),
    "strategy": (
        "NAME",
        "sync (default), fedavg (with --tune full), fedprox, fedadam, scaffold, average, or FILE.py",
    ),
    "tune": ("head|lora|full", "which weights train (default: lora)"),
    "epochs": ("N", "passes over all rows in a run (default: 3; more for few rows, fewer for many)"),
    "local_epochs": ("N", "passes between averages, under fedavg (default: 1)"),
    "fraction": ("C", "the share of the members drawn for each round (default: 1)"),
    "max_length": ("N", f"tokens read of each text (default: the encoder's own, or {Plan().max_length})"),
    "pieces": ("N", "read a long text in up to N pieces of --max-length tokens (default: 1)"),
    "prompt": ("TEXT", "goes before every text (default: the encoder's own, or none)"),
    "seed": ("N", "(default: 0)"),
    "labels": ("A,B", "drop rows with other labels (default: all the members' labels)"),
    "rate": ("R", "the peak learning rate (default: by --tune and --strategy)"),
    "batch_size": ("N", "rows in a sync round (default: 64 or 128), or in a local step (default: 16)"),
    "pooling": (
        "first|mean|max|minmax",
        "how tokens become one vector (default: the encoder's own, or first)",
    ),
    "hidden": ("N,N", "sizes of the head's hidden layers (default: none)"),
    "activation": ("relu|tanh|gelu", "after each hidden layer (default: relu)"),
    "dropout": ("P", "in the head (default: 0)"),
    "start": ("solved|zero", "the head that training starts from (default: solved)"),
    "wide": ("N", f"random features that the solved head may add; 0 for none (default: {DEFAULT_WIDE})"),
    "bits": ("16|8", "the width of an update's values; 8 suits slow links (default: 16)"),
    "masking": ("auto|required|off", "hide each update in the sum (default: auto)"),
    "robust": ("off|clip|trimmed|median", "resist bad updates, at the price of masks (default: off)"),
    "epsilon": ("E", "train with differential privacy, within this budget"),
}


def add_plan_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group(
        "the plan, which all members must share", "A restart takes those that it omits from its saved plan."
    )
    for field, (metavar, description) in FLAGS.items():
        group.add_argument(_flag(field), metavar=metavar, help=description)
    group.add_argument(
        "--multi-label", action="store_true", default=None, help="a text has any number of labels"
    )


def plan_flags_from(arguments: Namespace) -> PlanFlags:
    """Only those that were given."""
    given = {
        field: _parsed(field, text) for field in FLAGS if (text := getattr(arguments, field)) is not None
    }
    given |= {"multi_label": True} if arguments.multi_label else {}
    draft(given)  # refuses flags that can't work together
    return given


def _parsed(field: str, text: str) -> object:
    if any("\ud800" <= char <= "\udfff" for char in text):  # bytes that no encoding explained
        raise BadInput(f"{_flag(field)} can't be {text!r}: write it in UTF-8")
    value: object = text
    if field == "labels":
        value = parse_labels(text)
    elif field == "hidden":
        value = [size.strip() for size in text.split(",") if size.strip()]
    elif field == "model" and text:
        value = _model(text)
    elif field == "strategy" and (plug_in := read_plug_in(text)):
        value = plug_in.name
    elif field in ("fraction", "rate", "dropout", "epsilon"):
        value = re.sub(r"^\.", "0.", text)
    try:
        if (value := getattr(msgspec.convert({field: value}, Plan, strict=False), field)) is None:
            raise BadInput(f"{_flag(field)} can't be {text!r}: give a number, or leave the flag out")
    except msgspec.ValidationError as error:
        choices = FLAGS[field][0].split("|")
        remedy = f"choose from {', '.join(choices)}" if len(choices) > 1 else expectation(error)
        raise BadInput(f"{_flag(field)} can't be {text!r}: {remedy}") from error
    return value


def _model(text: str) -> str:
    try:
        folder = Path(text).expanduser()
        return str(folder.resolve()) if folder.is_dir() else text  # `predict` may run from another folder
    except (OSError, RuntimeError) as error:
        raise BadInput(f"--model {text} can't be opened: give a model's folder or its name") from error


def _flag(field: str) -> str:
    return "--" + field.replace("_", "-")

"""The plan's options. `Plan` describes them, and here are those that name something on this machine."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta

from fedp2p.config.plan import BUILT_IN_TASKS, Plan
from fedp2p.config.plug_in import PlugIn
from fedp2p.decoding import decoded
from fedp2p.options.rows import labels
from fedp2p.options.table import Option, converted, options_of, text


def _encoder(value: object, folder: Path) -> str:
    """A folder gets its whole path, since `predict` may run from another."""
    name: str = converted(value, Annotated[str, Meta(min_length=1)])
    try:
        places = [start / Path(name).expanduser() for start in (folder, Path())]
        return next((text(place.resolve()) for place in places if place.is_dir()), name)
    except (OSError, RuntimeError):
        raise ValueError("give a model's folder or its name") from None


def _name_or_file(value: object, folder: Path) -> str | PlugIn:
    if not (name := text(value)).endswith(".py"):
        return name
    path = converted(name, Path, folder)
    try:
        return PlugIn(str(path), decoded(path.read_bytes()))
    except OSError as error:
        raise ValueError(f"can't read {path} ({error.strerror})") from None
    except UnicodeError:
        raise ValueError("save that file as UTF-8") from None


def _task(value: object, folder: Path) -> str | PlugIn:
    task = _name_or_file(value, folder)
    if isinstance(task, str) and task not in BUILT_IN_TASKS:
        raise ValueError(f"choose from {', '.join(BUILT_IN_TASKS)}, or name a FILE.py")
    return task


PLAN = options_of(Plan, labels=labels, model=_encoder, strategy=_name_or_file, task=_task) | {
    "multi_label": Option(
        "multi_label", bool, description="a text has any number of labels: the task is tags"
    )
}

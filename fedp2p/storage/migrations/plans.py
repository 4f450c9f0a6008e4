"""Plans as earlier releases stored them. A saved federation keeps its plan, whatever the defaults become."""

from pathlib import Path
from typing import Any

import msgspec

LACKING_IN_FORMAT_1 = {"task": "labels", "prompt": "", "pieces": 1, "wide": 0}  # as that release trained
LACKING_IN_FORMAT_3 = {"markup": "keep", "recipe": "long"}


def current_flags(stored: dict[str, Any]) -> dict[str, Any]:
    """Some of a plan's fields. A switch once stood for the task."""
    flags = dict(stored)
    if "multi_label" in flags:
        flags["task"] = "tags" if flags.pop("multi_label") else "labels"
    return flags


def saved_flags(stored: dict[str, Any], folder: Path) -> dict[str, Any]:
    return {"flags": current_flags(stored["flags"])}


def with_current_plan(line: bytes) -> bytes:
    """The first line of a checkpoint or a version. A damaged one is left for its reader to name."""
    try:
        record = msgspec.json.decode(line, type=dict[str, msgspec.Raw])
        plan = msgspec.json.decode(record["plan"], type=dict[str, Any])
    except (msgspec.DecodeError, KeyError, ValueError, RecursionError):
        return line
    return msgspec.json.encode(
        {**record, "plan": LACKING_IN_FORMAT_1 | LACKING_IN_FORMAT_3 | current_flags(plan)}
    )

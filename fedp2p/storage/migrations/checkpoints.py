"""Checkpoints and versions of formats 1 and 3, whose models were all classifiers."""

from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from fedp2p.config.limits import MAX_MEMBERS
from fedp2p.config.plan import Plan
from fedp2p.privacy.fixed_point import Bytes
from fedp2p.protocol.state import snapshot
from fedp2p.protocol.state.state import State, short_hash
from fedp2p.protocol.state.task import Task
from fedp2p.tasks.classifier.scores.metrics import Metrics, commonest, mistakes_in
from fedp2p.tasks.classifier.scores.noisy_scores import with_margins

Stored = dict[str, Any]


def provenance(stored: Stored, plan: Plan) -> Stored:
    if record := stored.get("record"):
        record["provisional"] = record.pop("inherited")
        record["metrics"] = _scores(record["metrics"], stored["format"], plan)
    return stored | ({"disclosure": disclosure(stored["disclosure"])} if "disclosure" in stored else {})


def disclosure(stored: Stored) -> Stored:
    """Without --epsilon, those releases summed exact Gram matrices."""
    return stored | {"caveats": ["exact"] if stored.get("without_noise") else []}


def states(data: Bytes, found: int, task: Task) -> tuple[State, State | None]:
    """The state, and any finished one within it: format 1 kept no other copy of that during a later run."""
    serves_earlier = False

    def header(packed: bytes) -> bytes:
        nonlocal serves_earlier
        try:
            stored = msgspec.msgpack.decode(packed)
            old = _as_of_format_3(stored) if found == 1 else stored["progress"]
            serves_earlier = old.get("served_is") == "earlier" and old["stage"] != "done"
            return msgspec.msgpack.encode(_header(stored, old, found, task.plan))
        except (KeyError, TypeError) as error:
            raise ValueError(f"it is not of format {found}") from error

    state = snapshot.decode(data, task, header)
    if not (serves_earlier and state.served):
        return state, None
    progress = replace(
        state.progress,
        position=msgspec.structs.replace(state.position, run=state.position.run - 1),
        stage="done",
        step=state.progress.steps,
    )
    heritage = replace(state.heritage, version=1)
    earlier = replace(state, progress=progress, heritage=heritage, model=state.served, memory={})
    scoring = replace(state.scoring, served=None, best=None, floor=None, scorers="")
    return replace(state, served=None, scoring=scoring), earlier


def _as_of_format_3(stored: Stored) -> Stored:
    """Format 1 had no federation's id, no version numbers, and no names for a run's members."""
    old, served = stored["progress"], stored["served_labels"] is not None
    (run, _, _, link), shard_ids, done = old["position"], sorted(old["credit"]), old["stage"] == "done"
    finished, served_round = done or run > 1, (old.get("served_metrics") or {}).get("round", 0)
    if finished and not done and served_round <= old["round"] - old["step"]:
        served_is = "earlier"
    else:
        served_is = "solved" if served and run == 1 and not old["step"] else "tuned"
    members = [  # only a first run counted them
        {"id": 2 * short_hash(shard_id), "name": f"unnamed-{number}", "tag": shard_id, "rows": 0}
        for number, shard_id in enumerate(shard_ids[:MAX_MEMBERS] if run == 1 else [], 1)
    ]
    return old | {  # type: ignore[no-any-return]
        "origin": [short_hash(shard_ids or link), finished, True],
        "version": 1 + (finished and not (done and served)),
        "members": members,
        "served_is": served_is,
        "founders": shard_ids if old["stage"] == "solve" else [],
    }


def _header(stored: Stored, old: Stored, found: int, plan: Plan) -> Stored:
    """Each of today's records takes the fields that it knows from the one that held them all."""
    run, _, height, link = old["position"]
    answered = old.get("answered", {})
    for member in (*old.get("members", ()), *old.get("former", ())):
        member["shard_id"] = member.pop("tag")
    # Only each member's last request was kept, so all that were made before this run count as over.
    requests = {
        "answered": dict.fromkeys(answered.values(), run),
        "forgotten": run,
        "asked": dict.fromkeys(answered, run),
        "excused": {member["id"]: run for member in old.get("former", ())},
    }
    solved = old["stage"] != "solve" and not old.get("head_is_unsolved")
    pace = old.get("pace", {})
    pace["accumulation"] = pace.get("stride", 1)
    return stored | {
        "progress": old
        | {"position": [run, height, link], "accumulation": old.get("stride", 1), "pace": pace},
        "heritage": old | {"requests": requests},
        "attendance": old
        | {"solvers": old.get("founders", ()) if solved else (), "owed": old.get("head_is_owed", False)},
        "scoring": old
        | {
            "history": [_scores(one, 3, plan) for one in old.get("history", ())],
            "latest": _scores(old.get("latest"), found, plan),
            "served": _scores(old.get("served_metrics"), found, plan),
            "served_is": "solved" if old.get("served_is") == "solved" else "tuned",
            "on_all_rows": old.get("scored_on_all", True),
        },
        "notes": {name.removeprefix("head_").removeprefix("is_"): value for name, value in old.items()},
        "model": _outline(stored, ""),
        "served": stored["served_is_model"]
        or (bool(stored["served_labels"]) and _outline(stored, "served_")),
    }


def _outline(stored: Stored, prefix: str) -> Stored:
    labels, details = stored[f"{prefix}labels"], stored.get(f"{prefix}details", {})
    body, width = stored["shape"]["body"], stored["shape"]["width"]
    return {
        "schema": labels,
        "arrays": {
            "values": [body + len(labels) * (width + 1)],
            "feature_scaling": [2, width],
            "wide": [len(labels), stored.get(f"{prefix}wide", 0)],
            "outlier_basis": [details.get("usual", 0), width],
        },
        "settings": {"calibration": details.get("calibration", {}), "feature_seed": details.get("draw", 0)},
    }


def _scores(stored: Stored | None, found: int, plan: Plan) -> Any:
    """Noisy scores had no margins, and format 1 kept only the matrix of confusions."""
    if stored is None:
        return None
    metrics = msgspec.convert(stored, Metrics)
    if plan.private:
        metrics = with_margins(metrics)
    elif found == 1:
        labels = [score.label for score in metrics.classes]
        mistakes = mistakes_in(np.array(metrics.confusion, np.int64).reshape(len(labels), len(labels)))
        metrics = msgspec.structs.replace(metrics, commonest_confusions=commonest(mistakes, labels))
    return msgspec.to_builtins(metrics)

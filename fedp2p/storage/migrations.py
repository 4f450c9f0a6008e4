"""Brings what earlier releases stored up to today's formats, as it is read."""

from typing import Any

import msgspec
import numpy as np

from fedp2p.config.limits import MAX_MEMBERS
from fedp2p.protocol.records import UNNAMED, Origin, Participant
from fedp2p.protocol.state.state import State, short_hash
from fedp2p.storage.audit import Audit
from fedp2p.storage.given_rows import GivenRows
from fedp2p.storage.requests import StandingRequest
from fedp2p.tasks.classifier.scores.metrics import Metrics, commonest, mistakes_in
from fedp2p.tasks.classifier.scores.noisy_scores import with_margins


def header_before_format_4(packed: bytes) -> bytes:
    """It kept only each member's last request, so all that were made before this run count as over."""
    header: dict[str, Any] = msgspec.msgpack.decode(packed)
    progress = header["progress"]
    run, _, height, link = progress["position"]
    answered = progress.get("answered", {})
    progress["position"] = [run, height, link]
    progress["requests"] = {
        "answered": dict.fromkeys(answered.values(), run),
        "forgotten": run,
        "asked": dict.fromkeys(answered, run),
        "excused": {member["id"]: run for member in progress.get("former", ())},
    }
    for member in (*progress.get("members", ()), *progress.get("former", ())):
        member["shard_id"] = member.pop("tag")
    progress["accumulation"] = progress.pop("stride", 1)
    if progress["stage"] != "solve" and not progress.get("head_is_unsolved"):
        progress["solvers"] = progress.get("founders", ())
    return msgspec.msgpack.encode(header)


def state_of_format(found: int, state: State, private: bool) -> State:
    scores = {name: getattr(state.progress, name) for name in ("latest", "served_metrics")}
    if private and found < 4:
        state = state.with_progress(
            history=tuple(map(with_margins, state.progress.history)),
            **{name: with_margins(one) for name, one in scores.items() if one},
        )
    elif found == 1:
        state = state.with_progress(**{name: _with_confusions(one) for name, one in scores.items() if one})
    state = _with_origin(state) if found == 1 else state
    return _numbered(state) if found < 3 else state


def dated(standing: StandingRequest, state: State | None) -> StandingRequest:
    """A request of format 1 named no run. It was made no later than in its folder's."""
    request = msgspec.structs.replace(standing.request, run=state.position.run if state else 0)
    return StandingRequest(request=request, cache_to_clear=standing.cache_to_clear)


def rows_last_read(audit: Audit) -> GivenRows | None:
    """Before checkpoints of format 4, only the audit record counted a member's rows."""
    counts = [event.facts.get("rows") for event in audit.events() if event.event == "rows"]
    return GivenRows(rows=counts[-1]) if counts and isinstance(counts[-1], int) else None


def _with_confusions(metrics: Metrics) -> Metrics:
    """Format 1 kept only the matrix."""
    labels = [score.label for score in metrics.classes]
    mistakes = mistakes_in(np.array(metrics.confusion, np.int64).reshape(len(labels), len(labels)))
    return msgspec.structs.replace(metrics, commonest_confusions=commonest(mistakes, labels))


def _with_origin(state: State) -> State:
    """Members may come to different ids. They merge, since they have trained on the same rows."""
    progress = state.progress
    name = short_hash(sorted(progress.credit) or state.position.hash)
    origin = Origin(name, finished=state.done or state.position.run > 1, inherited=True)
    is_solved_head = state.served is not None and state.position.run == 1 and not progress.step
    state = state.with_progress(origin=origin, served_is="solved" if is_solved_head else "tuned")
    served_round = progress.served_metrics.round if progress.served_metrics else 0
    is_earlier = origin.finished and not state.done and served_round <= progress.round - progress.step
    return state.with_progress(served_is="earlier") if is_earlier else state


def _numbered(state: State) -> State:
    """Its finished model is the first version. Its members had no names, and only a first run counts them."""
    progress = state.progress
    tags = list(progress.credit)[:MAX_MEMBERS] if progress.position.run == 1 else []
    members = tuple(
        Participant(2 * short_hash(shard_id), f"{UNNAMED}{number}", shard_id, 0)
        for number, shard_id in enumerate(sorted(tags), 1)
    )
    second = progress.origin.finished and not state.is_version
    return state.with_progress(version=1 + second, members=members)

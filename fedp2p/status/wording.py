"""A peer's `state`, `detail` and warnings, worded from its node's view and what its daemon knows."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from fedp2p.errors import listed, plural
from fedp2p.privacy.statement import THIN_COVER
from fedp2p.protocol.state.state import State
from fedp2p.protocol.view import View
from fedp2p.status.report import PeerState, RefusedPeer
from fedp2p.storage.checkpoint import VersionRecord
from fedp2p.storage.records import Serving
from fedp2p.storage.shortfalls import shortfalls
from fedp2p.tasks.entities.report import entity_warnings

WHAT_A_YES_GIVES = (
    "A yes gives it, and whoever it trains with, your label names, row counts and every model, but no text. "
    "It can then train into the model, erase versions and admit others. Masks can't hide two members from "
    "each other, so your updates are hidden only once a third has joined."
)
LastStep = Literal["saving", "fitting", "choosing", "scoring"]
LAST_STEPS: dict[LastStep, str] = {
    "saving": "saving the final model",
    "fitting": "fitting this member's own head",
    "choosing": "comparing the new version with the served one",
    "scoring": "scoring the final model",
}


@dataclass(frozen=True, kw_only=True)
class DaemonFacts:
    """The defaults are those of a node with no daemon, as in the simulator."""

    is_loaded: bool = True  # its learner
    rows: tuple[int, int] = (0, 0)  # done and in all, of its learner's current or last call
    last_step: LastStep | None = None  # that a finished run still awaits here
    serving: Serving = field(default_factory=Serving)
    served_instead: VersionRecord | None = None  # of its node's model, between runs
    advice: str = "start the others"  # if too few are here
    refusal: RefusedPeer | None = None  # the first
    long_rows: int = 0  # if there are many
    silent_tags: int = 0  # likewise
    problems: tuple[str, ...] = ()  # the errors and advice of its parts


@dataclass(frozen=True)
class Situation:
    phase: PeerState
    detail: str
    progress: float | None  # the share that is done
    warnings: tuple[str, ...]


def describe(view: View, daemon: DaemonFacts | None = None) -> Situation:
    daemon = daemon or DaemonFacts()
    return Situation(*_doing(view, daemon), warnings=tuple(_warnings(view, daemon)))


def long_rows_note(rows: int) -> str:
    return (
        f"the token limit cuts {rows:,} of this peer's texts short: "
        "to read more, raise --max-length or --pieces on every member"
    )


def _doing(view: View, daemon: DaemonFacts) -> tuple[PeerState, str, float | None]:
    phase, state = view.activity.phase, view.state
    rows, share = _rows_done(*daemon.rows, private=view.rules.plan.private)
    if phase == "preparing":
        if daemon.is_loaded and rows:
            work = "reading" if view.rules.plan.task == "entities" else "running the frozen layers over"
            return phase, f"{work} {rows}", share
        return phase, "reading its rows" if daemon.is_loaded else "loading the model", None
    if phase == "done" and state:
        if step := daemon.last_step:
            return "training", LAST_STEPS[step] + (f": {rows}" if rows and step == "scoring" else ""), 1.0
        return phase, _done(view, state, daemon.served_instead), 1.0
    if phase == "training" and state:
        here = f"; {rows} here" if rows and view.rules.strategy.trains_locally else ""
        return phase, _training(view, state) + here, min(1.0, state.progress.step / state.progress.steps)
    detail = _failed(state) if phase == "failed" and state else _waiting(view, daemon.advice)
    if len(view.members) == 1 and (refusal := daemon.refusal):
        detail += f". Seen, but no member: {refusal.address}: {refusal.reason}"
    return phase, detail, None


def _rows_done(done: int, total: int, private: bool) -> tuple[str, float | None]:
    if total in (0, done):
        return "", None
    if private:  # in tenths, or it would give the exact count away
        share = 10 * done // total / 10
        return f"{share:.0%} of the rows", share
    return f"{done:,} of {plural(total, 'row')}", done / total


def _waiting(view: View, advice: str) -> str:
    if view.me.trouble:
        return f"this peer sits out: {view.me.trouble}"
    if wait := view.activity.wait:
        return f"{wait.reason}; {advice}" if wait.for_peers else wait.reason
    return "fetching the newest model" if view.activity.is_behind else "about to start"


def _training(view: View, state: State) -> str:
    progress, activity = state.progress, view.activity
    detail = f"round {progress.round} of {progress.rounds}"
    detail = f"version {state.heritage.version}, {detail}" if state.heritage.version > 1 else detail
    if activity.joins_later:
        return f"{detail}; this peer has a new {view.rules.task.noun}, so its rows join the next version"
    if activity.overdue:
        names = {one.member.id: one.name for one in view.members}
        return f"{detail}; waiting for {listed(names.get(one, 'a lost member') for one in activity.overdue)}"
    if activity.long_sum:
        return f"{detail}; {activity.long_sum}"
    return f"{detail}; settling on the final model" if progress.step >= progress.steps else detail


def _done(view: View, state: State, instead: VersionRecord | None) -> str:
    me, progress = view.me, state.progress
    serving = f"serving version {instead.version}" if instead else "serving the model"
    if wait := view.activity.wait:
        why = f"this peer sits out: {me.trouble}" if me.excuse == "unconfirmed" else wait.reason
        return f"{serving}; {why}"
    detail = f"finished after {plural(progress.round, 'round')}; {serving}"
    detail = f"version {state.heritage.version} {detail}" if instead else detail
    if state.is_untrained:
        detail = f"too few labels may be shared to train on; {serving}"
    if me.trouble:
        return f"{detail}. This peer sits out: {me.trouble}"
    if view.rules.plan.private and me.offer and not state.attendance.credit.get(me.shard_id):
        unseen = f". Version {state.heritage.version}" if instead else ", which"
        return f"{detail}{unseen} has not seen this peer's rows: another version needs more privacy budget"
    if any(one.member.preparing for one in view.members):
        return f"{detail} while another member prepares"
    if progress.stopped_early and progress.step and not instead:
        return f"{detail} that was solved before the steps, as tuning didn't help; --epochs makes it go on"
    return detail


def _failed(state: State) -> str:
    serving = "The best model so far is still served. " if state.served else ""
    serving = "The earlier version is still served. " if state.origin.finished else serving
    return f"the run failed: {state.progress.failure}. {serving}Once that is mended, restart a member"


def _warnings(view: View, daemon: DaemonFacts) -> Iterator[str]:
    state, concerns, serving = view.state, view.concerns, daemon.serving
    yield from filter(None, daemon.problems)
    if daemon.long_rows:
        yield long_rows_note(daemon.long_rows)
    if state and view.rules.plan.task == "entities":
        yield from entity_warnings(view.me.schema, state.model.schema, daemon.silent_tags)
    elif state and daemon.silent_tags:
        yield (
            f"this peer never uses {daemon.silent_tags:,} of the {len(state.model.schema):,} tags, so its "
            "rows say nothing about those: give --annotates all if the rows were checked for them, or else "
            "list this peer's own tags there"
        )
    if advice := _numbers_and_words(view):
        yield advice
    if daemon.served_instead:
        yield from (f"version {serving.version}: {one}" for one in daemon.served_instead.warnings)
    elif state:
        yield from shortfalls(view.rules.task, state)
    if concerns.left_out and not daemon.served_instead:
        yield f"the last run had none of the rows of {listed(concerns.left_out)}, whose status says why"
    if concerns.had_thin_cover:
        yield THIN_COVER
    if concerns.slow_link:
        yield concerns.slow_link
    if serving.passed_over and serving.reviewed != serving.version:
        yield (
            f"version {serving.reviewed} is not served: {serving.passed_over}. "
            "`fedp2p models use latest` serves it"
        )


def _numbers_and_words(view: View) -> str:
    names: dict[bool, list[str]] = {True: [], False: []}
    for one in view.members:
        if schema := one.member.schema:
            names[all(name.lstrip("-").replace(".", "", 1).isdecimal() for name in schema)].append(one.name)
    if view.rules.task.fixed_schema or not (names[True] and names[False]):
        return ""
    return (
        f"the {view.rules.task.noun}s of {listed(names[True])} are numbers, and those of "
        f"{listed(names[False])} are words: if they mean the same, --label-map makes them one"
    )

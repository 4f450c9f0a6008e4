"""Sets what members keep and serve against what their users really asked for."""

from collections.abc import Sequence
from itertools import pairwise

from fedp2p.protocol.state.state import State
from fedp2p.storage.audit import Audit
from tests.harness.machine import Machine
from tests.harness.referee import Violation
from tests.harness.toy import ERASED_LABEL, SIGNATURES


def check_versions(machines: Sequence[Machine]) -> None:
    """Once all have settled."""
    erasures = sum(order.erase for machine in machines for order in machine.orders)
    given_up = {label for machine in machines for label in machine.labels_given_up}
    for machine in machines:
        _check_events(machine, erasures, given_up)
        _check_served(machine, given_up)
        if any(one.has_erased_rows for one in machines if one.host.origin == machine.host.origin):
            _check_erased(machine)


def _check_events(machine: Machine, erasures: int, given_up: set[str]) -> None:
    name, events = machine.host.name, list(Audit(machine.path).events())
    dropped, promoted = (
        [machine.finished[event.facts["version"]] for event in events if event.event == kind]
        for kind in ("dropped", "promoted")
    )
    if any(state.heritage.erasures >= erasures for state in dropped):
        raise Violation(f"{name} dropped a version that no user had asked to erase")
    for old, new in pairwise(promoted):
        if lost := set(old.model.labels) - set(new.model.labels) - given_up:
            raise Violation(f"{name} promoted a version that lacks the labels {lost}, unasked")
        removed = {one.name for one in old.attendance.members if one.id in machine.host.node.removed_members}
        if absent := _givers(old, 0.9) - _givers(new, 0.1) - removed:
            raise Violation(f"{name} promoted a version that lacks the rows of {absent}, unasked")


def _check_served(machine: Machine, given_up: set[str]) -> None:
    name, state, version = machine.host.name, machine.host.state, machine.store.open()
    if not (state and state.is_version) or (version and version.model.hash == state.model_hash):
        return
    objection = machine.store.serving().passed_over
    if not (version and objection):
        raise Violation(f"{name} does not serve the federation's version, and gives no reason")
    if "lacks the labels" in objection and set(version.model.labels) - set(state.model.labels) <= given_up:
        raise Violation(f"{name} holds back a version for a loss that was asked for")


def _check_erased(machine: Machine) -> None:
    """A member that passed the new version over has yet to erase, and the receipt says so."""
    name, state, served = machine.host.name, machine.host.state, machine.store.open()
    models = [state.model] if state else []
    if served and served.record.erasures:
        models += [machine.finished[record.version].model for record in machine.store.kept()]
    if any(ERASED_LABEL in model.labels or model.body[SIGNATURES:].any() for model in models):
        raise Violation(f"{name} holds a model with a trace of erased rows")


def _givers(state: State, share: float) -> set[str]:
    attendance, step = state.attendance, state.progress.step
    if state.scoring.served_is == "solved":
        return {one.name for one in attendance.members if one.shard_id in attendance.solvers}
    return {one.name for one in attendance.members if attendance.turns.get(one.shard_id, 0) >= share * step}

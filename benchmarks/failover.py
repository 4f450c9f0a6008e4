"""What each fault costs one federation of real peers on a private LAN. Needs root.

    python -m tests.harness.lan 4 python -m benchmarks.failover DATA_DIR

DATA_DIR holds depression-train.csv. In one run, a fourth peer joins late with a cold cache, the
aggregator is killed and returns, the next is frozen and thaws, and then every peer is killed.
No aggregator holds half of the rows.
"""

import argparse
import json
import signal
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from benchmarks.records import OUT, measured
from benchmarks.sites import Organisations
from fedp2p.config.plan import DEFAULT_MODEL
from fedp2p.status.report import Status
from fedp2p.storage.checkpoint import NEWEST, read_checkpoint
from tests.harness.federation import (
    WHOLE_RUN_S,
    agree_on_the_end,
    all_see_each_other,
    kill,
    past_round,
    scratch_folder,
    shards_of,
    signal_with_learner,
    until,
)
from tests.harness.lan import HostPeer, require_private_lan

HOSTS = 4
QUICK_POLL_S = 0.05
WATCHED_BEFORE_CUT_S = 6.0  # longer than the most that may be lost
ROUNDS_TO_SETTLE = 3


def late_join(federation: Organisations, flags: list[str]) -> dict[str, float]:
    watched, began = federation.running[0], time.monotonic()
    joiner = federation.start(HOSTS, *flags, f"--cache-dir={federation.folder / 'cold'}")
    ready_at: list[int] = []

    def has_taken_part(status: Status) -> bool:
        if any((member.name, member.state) == (f"h{HOSTS}", "training") for member in status.members):
            ready_at.append(status.round)
        return bool(ready_at) and status.round > ready_at[0] + ROUNDS_TO_SETTLE

    ends = _round_endings(watched, has_taken_part)
    assert joiner.status().round >= ready_at[0]
    rounds_s = sorted(later - earlier for earlier, later in pairwise(ends.values()))
    return {
        "seconds_to_take_part": time.monotonic() - began,
        "rounds_meanwhile": max(ends) - min(ends),
        "median_round_seconds": rounds_s[len(rounds_s) // 2],
        "longest_round_seconds": rounds_s[-1],
    }


def lose_aggregator(federation: Organisations, fault: signal.Signals) -> dict[str, float]:
    host, share = _aggregator(federation)
    assert share < 0.5, "the others would have to wait for it"
    name, victim = f"h{host}", federation.peers[host]
    rest = [peer for peer in federation.running if peer is not victim]
    signal_with_learner(victim, fault)
    lost_at, its_last_round = time.monotonic(), max(peer.status().round for peer in rest)

    def goes_on(statuses: list[Status]) -> bool:
        nonlocal its_last_round
        _check_running(statuses[0])
        if all(status.aggregator == name for status in statuses):  # a last result was on its way
            its_last_round = max(status.round for status in statuses)
        return any(status.aggregator != name and status.round > its_last_round for status in statuses)

    until(rest, goes_on, "a round under a new aggregator", poll_s=2 * QUICK_POLL_S)
    returned_at = time.monotonic()
    if fault == signal.SIGKILL:
        federation.restart(host)
    else:
        signal_with_learner(victim, signal.SIGCONT)
    until(federation.running, _train_together, "its return")
    return {
        "its_share_of_rows": share,
        "seconds_without_rounds": returned_at - lost_at,
        "seconds_to_rejoin": time.monotonic() - returned_at,
    }


def power_cut(federation: Organisations) -> dict[str, float]:
    aggregator = federation.peers[_aggregator(federation)[0]]
    cut_at = time.monotonic() + WATCHED_BEFORE_CUT_S
    ends = _round_endings(aggregator, lambda _: time.monotonic() > cut_at)
    kill(*federation.running)
    saved = max(_saved_round(federation.state_dir(host)) for host in federation.peers)
    assert saved >= min(ends), f"over {WATCHED_BEFORE_CUT_S} s of training were lost"
    for host in federation.peers:
        federation.restart(host)
    resumed = until(federation.running, bool, "all listening")
    assert max(status.round for status in resumed) >= saved
    until(federation.running, past_round(max(ends)), "the run going on")
    return {
        "rounds_lost": max(0, max(ends) - saved),
        "seconds_of_training_lost": cut_at - max(at for number, at in ends.items() if number <= saved),
        "seconds_until_past_the_cut": time.monotonic() - cut_at,
    }


def _round_endings(peer: HostPeer, enough: Callable[[Status], bool]) -> dict[int, float]:
    """When each round was first seen to be over."""
    ends: dict[int, float] = {}

    def noted(statuses: list[Status]) -> bool:
        _check_running(statuses[0])
        ends.setdefault(statuses[0].round, time.monotonic())
        return enough(statuses[0])

    until([peer], noted, "the rounds to time", poll_s=QUICK_POLL_S)
    return ends


def _settled(federation: Organisations) -> list[Status]:
    first = until(federation.running, _train_together, "all training", WHOLE_RUN_S)[0]
    return until(federation.running, past_round(first.round + ROUNDS_TO_SETTLE), "more rounds")


def _aggregator(federation: Organisations) -> tuple[int, float]:
    """Its host, and its share of the rows."""
    status = _settled(federation)[0]
    rows = {member.name: member.rows for member in status.members}
    assert status.aggregator is not None
    return int(status.aggregator.removeprefix("h")), rows[status.aggregator] / sum(rows.values())


def _train_together(statuses: list[Status]) -> bool:
    _check_running(statuses[0])
    views = {(status.state, status.aggregator) for status in statuses}
    return all_see_each_other(statuses) and views == {("training", statuses[0].aggregator)}


def _check_running(status: Status) -> None:
    assert status.state != "done", "the run ended before the last fault: raise --epochs"


def _saved_round(state_dir: Path) -> int:
    checkpoint = read_checkpoint(state_dir / NEWEST)
    return checkpoint.state.progress.round if checkpoint else 0


def measure(data: Path, plan: list[str]) -> dict[str, Any]:
    flags = [*plan, "--min-peers=3", f"--cache-dir={OUT / 'cache'}"]
    with scratch_folder() as folder, Organisations(folder, ["open"] * HOSTS, "key") as federation:
        *shards, late_shard = shards_of(data / "depression-train.csv", HOSTS, folder)
        for host, shard in enumerate(shards, start=1):
            federation.start(host, f"--data={shard}", *flags)
        _settled(federation)
        faults: dict[str, Callable[[], dict[str, float]]] = {
            "late joiner": partial(late_join, federation, [f"--data={late_shard}", *flags]),
            "aggregator killed": partial(lose_aggregator, federation, signal.SIGKILL),
            "aggregator frozen": partial(lose_aggregator, federation, signal.SIGSTOP),
            "every peer killed": partial(power_cut, federation),
        }
        costs = {name: fault() for name, fault in faults.items()}
        last_fault_round = federation.running[0].status().round
        statuses = until(federation.running, agree_on_the_end, "one model", WHOLE_RUN_S, poll_s=1.0)
    return {
        **costs,
        "round_after_the_faults": last_fault_round,
        "rounds": statuses[0].round,
        "peers": len(statuses),
        "hashes": len({status.model_hash for status in statuses}),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--epochs", default="8", help="the run must outlast the faults")
    arguments = parser.parse_args()
    require_private_lan(HOSTS)
    plan = [f"--model={arguments.model}", f"--epochs={arguments.epochs}"]
    print(json.dumps(measured("failover", " ".join(plan), partial(measure, arguments.data, plan)), indent=2))


if __name__ == "__main__":
    main()

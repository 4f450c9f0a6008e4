"""Strains that take too long for the tests, on the built-in sample. Linux only.

    python -m benchmarks.endurance [CASE...]

crowd: many peers on two cores, none of which may be taken for dead.
level: memory, open files, threads and the state folder over many rounds.
large: three peers tune every weight of a large model, in turn, with default limits and timeouts.
"""

import argparse
import json
import os
import re
import sys
import time
from contextlib import closing, suppress
from functools import partial
from typing import Any

import msgspec

from benchmarks.gauges import PeakMemory
from benchmarks.quality import fedp2p_json
from benchmarks.records import measured
from benchmarks.traced_peer import MARK
from fedp2p.data.dataset import SAMPLE_TRAIN
from fedp2p.experiment.local_peer import LocalPeer
from tests.harness.federation import (
    TINY_MODEL,
    WHOLE_RUN_S,
    Federation,
    agree_on_the_end,
    few_sample_rows,
    past_round,
    processes_of,
    scratch_folder,
    shards_of,
    until,
)

LARGE_MODEL = "FacebookAI/roberta-base"
SAMPLES = 10
LEVEL_PEERS = 3


def crowd(peers: int, model: str) -> dict[str, Any]:
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:2])
    try:
        with scratch_folder() as folder:
            demo = fedp2p_json(
                "demo", "--out", folder, "--data", SAMPLE_TRAIN, "--peers", peers, "--model", model
            )
            return _troubles(
                demo["seconds"], demo["peers"], [log.read_text() for log in folder.glob("peer*.log")]
            )
    finally:
        os.sched_setaffinity(0, allowed)


def large(model: str) -> dict[str, Any]:
    launcher, memory = [sys.executable, "-m", "benchmarks.traced_peer"], PeakMemory()
    plan = [f"--model={model}", "--tune=full", "--epochs=3", "--min-peers=3", "--trainers=1"]
    with scratch_folder() as folder, closing(Federation(folder, *plan)) as federation:
        began, places = (
            time.monotonic(),
            [f"--trainer-slots={folder / 'slots'}", f"--cache-dir={folder / 'cache'}"],
        )
        for shard in shards_of(few_sample_rows(folder), 3, folder):
            federation.start(shard.stem, f"--data={shard}", *places, launcher=launcher)
        peers = federation.running
        statuses = until(peers, agree_on_the_end, "one model", WHOLE_RUN_S, poll_s=1)
        memory.sample(peer.process.pid for peer in peers)
        logs = [peer.log_path.read_text() for peer in peers]
        return _troubles(time.monotonic() - began, msgspec.to_builtins(statuses), logs) | {
            "transfer_megabytes": [int(re.findall(rf"{MARK}(\d+)", log)[-1]) / 1e6 for log in logs],
            "peak_megabytes": memory.megabytes,
        }


def _troubles(seconds: float, peers: list[dict[str, Any]], logs: list[str]) -> dict[str, Any]:
    assert len(logs) == len(peers)
    # What follows a peer's "done" is the others being stopped.
    lines = "\n".join(log.partition(" done: ")[0] for log in logs).splitlines()
    return {
        "peers": len(peers),
        "seconds": seconds,
        "rounds": peers[0]["round"],
        "hashes": len({peer["model_hash"] for peer in peers}),
        "fewest_members_at_the_end": min(len(peer["members"]) for peer in peers),
        "false_deaths": sum("stopped answering" in line for line in lines),
        "rounds_thrown_away": sum("thrown away" in line for line in lines),
        "warnings": sorted(
            {line.partition("warning: ")[2] for line in lines if "is open" not in line} - {""}
        ),
        "most_megabytes_sent": max(peer["traffic"]["sent_bytes"] for peer in peers) / 1e6,
    }


def level(rounds: int, model: str, mode: str) -> dict[str, list[float]]:
    """Each figure is the largest of any peer, with its learner."""
    # An epoch is several rounds, so the run outlasts the last sample.
    flags = [f"--model={model}", f"--mode={mode}", f"--epochs={rounds}", f"--min-peers={LEVEL_PEERS}"]
    series: dict[str, list[float]] = {}
    with scratch_folder() as folder, closing(Federation(folder, *flags)) as federation:
        peers = [
            federation.start(shard.stem, f"--data={shard}")
            for shard in shards_of(SAMPLE_TRAIN, LEVEL_PEERS, folder)
        ]
        for sample in range(1, SAMPLES + 1):
            (status,) = until(peers[:1], past_round(rounds * sample // SAMPLES), "more rounds", WHOLE_RUN_S)
            series.setdefault("round", []).append(status.round)
            usages = [_usage(peer) for peer in peers]
            for figure in usages[0]:
                series.setdefault(figure, []).append(max(usage[figure] for usage in usages))
    return series


def _usage(peer: LocalPeer) -> dict[str, float]:
    daemon, learner = processes_of(peer)
    stored_bytes = 0
    for path in peer.state_dir.rglob("*"):
        with suppress(FileNotFoundError):  # a checkpoint is being renamed
            stored_bytes += 0 if path.suffix == ".partial" else path.stat().st_size
    return {
        "daemon_megabytes": round(daemon.memory_info().rss / 1e6, 1),
        "learner_megabytes": round(learner.memory_info().rss / 1e6, 1),
        "open_files": daemon.num_fds() + learner.num_fds(),
        "threads": daemon.num_threads() + learner.num_threads(),
        "state_folder_megabytes": round(stored_bytes / 1e6, 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["crowd", "level", "level-gossip", "large"])
    parser.add_argument("--model", help=f"default: {TINY_MODEL}, and {LARGE_MODEL} for `large`")
    parser.add_argument("--peers", type=int, default=20, help="in the crowd")
    parser.add_argument("--rounds", type=int, default=1000, help="over which to stay level")
    arguments = parser.parse_args()
    small = arguments.model or TINY_MODEL
    cases: dict[str, partial[dict[str, Any]]] = {
        "crowd": partial(crowd, arguments.peers, small),
        "level": partial(level, arguments.rounds, small, "aggregate"),
        "level-gossip": partial(level, arguments.rounds, small, "gossip"),
        "large": partial(large, arguments.model or LARGE_MODEL),
    }
    for name in arguments.cases:
        key = " ".join(map(str, [name, *cases[name].args]))
        result = measured("endurance", key, cases[name])
        print(
            key,
            *(f"  {figure}: {json.dumps(value)}" for figure, value in result.items()),
            sep="\n",
            flush=True,
        )


if __name__ == "__main__":
    main()

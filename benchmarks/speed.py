"""Time, memory and traffic of whole federations on this machine, which should be otherwise idle. Linux only.

    python -m benchmarks.speed DATA_DIR [CASE...]

DATA_DIR holds depression-train.csv. A case is `sample` (what `make demo` runs), a number of peers
(a demo with a cold cache), or `masks` (one epoch's rounds alone, with masks and without).
"""

import argparse
import json
import re
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from benchmarks.federation import (
    WHOLE_RUN_S,
    Federation,
    agree_on_the_end,
    past_round,
    scratch_folder,
    shards_of,
    until,
)
from benchmarks.records import OUT, measured
from fedp2p.plan import DEFAULT_MODEL

SAMPLE_EVERY_S = 0.5


def cold_demo(*flags: str) -> dict[str, Any]:
    peaks: dict[int, dict[int, int]] = defaultdict(dict)  # by daemon, then by process
    with scratch_folder() as folder, (folder / "result.json").open("w+") as result:
        began = time.monotonic()
        demo = psutil.Popen([sys.executable, "-m", "fedp2p", "demo", "--json", *flags], stdout=result)
        while demo.poll() is None:
            with suppress(psutil.Error, OSError):  # a process has just ended
                for daemon in demo.children():
                    for process in (daemon, *daemon.children()):
                        peak = max(_peak_resident_bytes(process), peaks[daemon.pid].get(process.pid, 0))
                        peaks[daemon.pid][process.pid] = peak
            time.sleep(SAMPLE_EVERY_S)
        seconds = time.monotonic() - began
        if demo.returncode:
            raise subprocess.CalledProcessError(demo.returncode, "fedp2p demo")
        result.seek(0)
        peers = json.load(result)["peers"]
    moved = sorted(peer["traffic"]["sent_bytes"] + peer["traffic"]["received_bytes"] for peer in peers)
    return {
        "seconds": seconds,
        "rounds": peers[0]["round"],
        "peak_megabytes": max(sum(peak.values()) for peak in peaks.values()) / 1e6,
        "median_megabytes": moved[(len(moved) - 1) // 2] / 1e6,
        "most_megabytes": moved[-1] / 1e6,
    }


def _peak_resident_bytes(process: psutil.Process) -> int:
    """The kernel's own high-water mark, so no peak falls between two samples."""
    found = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())
    return 1024 * int(found[1]) if found else process.memory_info().rss


def timed_rounds(train: Path, peers: int, model: str, masking: str) -> dict[str, Any]:
    flags = [f"--model={model}", f"--masking={masking}", f"--min-peers={peers}", "--threads=1", "--epochs=1"]
    with (
        scratch_folder() as folder,
        closing(Federation(folder, *flags, f"--cache-dir={OUT / 'cache'}")) as federation,
    ):
        for shard in shards_of(train, peers, folder):
            federation.start(shard.stem, f"--data={shard}")
        watched = federation.running[:1]
        until(watched, past_round(0), "the first round", WHOLE_RUN_S)
        began = time.monotonic()
        until(watched, lambda seen: seen[0].round == seen[0].rounds, "the last round", WHOLE_RUN_S)
        seconds = time.monotonic() - began
        statuses = until(federation.running, agree_on_the_end, "one model")
    assert all(status.privacy.masked == (masking != "off") for status in statuses)
    return {"seconds": seconds, "rounds": statuses[0].round, "model_hash": statuses[0].model_hash}


def compare_masks(train: Path, peers: int, model: str) -> str:
    masked, plain = (
        measured(
            "speed", f"masking {masking} {peers} {model}", partial(timed_rounds, train, peers, model, masking)
        )
        for masking in ("auto", "off")
    )
    models = "the same model" if masked["model_hash"] == plain["model_hash"] else "different models"
    return (
        f"{peers} peers, {masked['rounds']} rounds: {masked['seconds']:.1f} s masked, "
        f"{plain['seconds']:.1f} s not ({masked['seconds'] / plain['seconds'] - 1:+.1%}), {models}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("cases", nargs="*", default=["sample", "1", "5", "masks"])
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--masked-peers", type=int, default=10)
    arguments = parser.parse_args()
    train, model, pooled_s = arguments.data / "depression-train.csv", arguments.model, None
    for name in arguments.cases:
        if name == "masks":
            print(f"masks: {compare_masks(train, arguments.masked_peers, model)}", flush=True)
            continue
        flags = [] if name == "sample" else [f"--data={train}", f"--peers={name}"]
        run = measured("speed", f"{name} {model}", partial(cold_demo, f"--model={model}", *flags))
        ratio = f" ({run['seconds'] / pooled_s:.2f} times one peer's)" if pooled_s and flags else ""
        pooled_s = run["seconds"] if name == "1" else pooled_s
        print(
            f"{name}: {run['seconds']:.0f} s{ratio} for {run['rounds']} rounds; at most "
            f"{run['peak_megabytes']:.0f} MB resident in a peer and its learner; "
            f"{run['median_megabytes']:.0f} MB moved by a peer, "
            f"{run['most_megabytes']:.0f} MB by the busiest",
            flush=True,
        )


if __name__ == "__main__":
    main()

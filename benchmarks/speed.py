"""Time, memory and traffic of whole federations on this machine, which should be otherwise idle. Linux only.

    python -m benchmarks.speed DATA_DIR [CASE...] [--seeds N] [--checkout DIR]

DATA_DIR holds depression-train.csv, banking-train.csv and banking-test.csv. A case is `sample` (what
`make demo` runs), a number of peers (a demo on the first, with a cold cache), one of `BANKING` (which are
scored afterwards), `rows-N` (five peers and one epoch, on N times the rows), or `masks` (one epoch's rounds
alone, with masks and without).
"""

import json
import os
import subprocess
import sys
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from random import Random
from statistics import median
from typing import Any

import psutil

from benchmarks.gauges import PeakMemory, processor_seconds
from benchmarks.quality import SKEWED
from benchmarks.records import OUT, case_parser, measured
from fedp2p.config.plan import DEFAULT_MODEL
from fedp2p.data.dataset import Dataset
from fedp2p.data.partition import write_shards
from fedp2p.data.reading import Reading, read_dataset
from fedp2p.machine.resources import cores
from tests.harness.federation import (
    WHOLE_RUN_S,
    Federation,
    agree_on_the_end,
    past_round,
    scratch_folder,
    shards_of,
    until,
)

FEDP2P = [sys.executable, "-m", "fedp2p"]
SAMPLE_EVERY_S = 0.5
BANKING = {
    "banking": "",
    "banking-short": "--epochs 1",
    "banking-head": "--tune head",
    "banking-minilm-head": "--tune head --model sentence-transformers/all-MiniLM-L6-v2",
    "banking-distilbert": "--model distilbert/distilbert-base-uncased --wide 0 --batch-size 64 --epochs 3",
}


def cold_demo(checkout: Path, *flags: str, test: Path | None = None) -> dict[str, Any]:
    memory, marks, scores = PeakMemory(), [], {}
    place = {"cwd": checkout, "env": os.environ | {"PYTHONPATH": str(checkout)}}
    with scratch_folder() as folder, (folder / "result.json").open("w+") as result:
        began = time.monotonic()
        demo = psutil.Popen([*FEDP2P, "demo", "--json", f"--out={folder}", *flags], stdout=result, **place)
        while demo.poll() is None:
            with suppress(psutil.Error, OSError):  # a process has just ended
                daemons = demo.children()
                memory.sample(daemon.pid for daemon in daemons)
                log = (folder / "peer1.log").read_text()
                if "validation after" in log and not (marks and " done: " in log):
                    marks.append(_usage(daemons))
            time.sleep(SAMPLE_EVERY_S)
        seconds = time.monotonic() - began
        if demo.returncode:
            raise subprocess.CalledProcessError(demo.returncode, "fedp2p demo")
        result.seek(0)
        peers = json.load(result)["peers"]
        if test:
            words = ["evaluate", "--json", f"--data={test}", f"--state-dir={folder / 'peer1'}"]
            scores = json.loads(subprocess.check_output([*FEDP2P, *words], **place))
    assert len({peer["model_hash"] for peer in peers}) == 1
    last = max(marks, key=lambda mark: mark["learner_seconds"])  # a process that has ended counts for nothing
    moved = sorted(peer["traffic"]["sent_bytes"] + peer["traffic"]["received_bytes"] for peer in peers)
    return {
        "seconds": seconds,
        "first_model_seconds": marks[0]["seconds"] - began,
        "rounds": peers[0]["round"],
        "peak_megabytes": max(memory.megabytes),
        **{score: scores[score] for score in ("accuracy", "macro_f1") if scores},
        "median_megabytes": moved[(len(moved) - 1) // 2] / 1e6,
        "most_megabytes": moved[-1] / 1e6,
        "during_rounds": {name: last[name] - marks[0][name] for name in last},
    }


def _usage(daemons: list[psutil.Process]) -> dict[str, float]:
    learners = [learner for daemon in daemons for learner in daemon.children()]
    return {
        "seconds": time.monotonic(),
        "daemon_seconds": processor_seconds(daemons),
        "learner_seconds": processor_seconds(learners),
    }


def described(run: dict[str, Any]) -> str:
    whole = (
        f"{run['seconds']:.0f} s for {run['rounds']} rounds, with a first model after "
        f"{run['first_model_seconds']:.0f} s; at most {run['peak_megabytes']:.0f} MB resident in a peer and "
        f"its learner; {run['median_megabytes']:.0f} MB moved by a peer, {run['most_megabytes']:.0f} MB by "
        "the busiest"
    )
    if "accuracy" in run:
        whole += f"; a test score of {100 * run['accuracy']:.1f} / {100 * run['macro_f1']:.1f}"
    if run["rounds"] == 1:
        return whole
    rounds = run["during_rounds"]
    daemons, learners = (
        rounds[f"{part}_seconds"] / rounds["seconds"] / cores() for part in ("daemon", "learner")
    )
    return (
        f"{whole}; in the {rounds['seconds']:.0f} s after the solved head, the cores spend {learners:.0%} "
        f"in learners and {daemons:.0%} in daemons"
    )


def grown(train: Path, times: int, checkout: Path, *flags: str) -> dict[str, Any]:
    """Further copies of a row have their words shuffled: as many tokens, and nothing cached to reuse."""
    rows, random = read_dataset([train], Reading()), Random(0)
    words = [text.split() for text in rows.texts] * (times - 1)
    texts = rows.texts + [" ".join(random.sample(one, len(one))) for one in words]
    with scratch_folder() as folder:
        (file,) = write_shards([Dataset(texts, rows.labels * times)], folder)
        return cold_demo(checkout, *flags, f"--data={file}", "--peers=5", "--epochs=1")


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


def run_case(data: Path, name: str, checkout: Path, *flags: str) -> dict[str, Any]:
    train = data / "depression-train.csv"
    if name in BANKING:
        own = [f"--data={data / 'banking-train.csv'}", *SKEWED.split(), *BANKING[name].split()]
        return cold_demo(checkout, *flags, *own, test=data / "banking-test.csv")
    if name.startswith("rows-"):
        return grown(train, int(name.removeprefix("rows-")), checkout, *flags)
    return cold_demo(checkout, *flags, *([] if name == "sample" else [f"--data={train}", f"--peers={name}"]))


def main() -> None:
    parser = case_parser(__doc__, ["sample", "1", "5", "20", *BANKING, "rows-1", "rows-10", "masks"])
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--masked-peers", type=int, default=10)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--checkout", type=Path, default=OUT.parents[1], help="the fedp2p to time")
    arguments = parser.parse_args()
    data, checkout, model = arguments.data.resolve(), arguments.checkout.resolve(), arguments.model
    for name in arguments.cases:
        if name == "masks":
            print(f"masks: {compare_masks(data / 'depression-train.csv', arguments.masked_peers, model)}")
            continue
        seconds = []
        for seed in range(arguments.seeds):
            measure = partial(run_case, data, name, checkout, f"--model={model}", f"--seed={seed}")
            run = measured("speed", f"{name} {model} {seed} {checkout}", measure)
            seconds.append(run["seconds"])
            print(f"{name}, seed {seed}: {described(run)}", flush=True)
        print(f"{name}: {median(seconds):.0f} s in the median", flush=True)


if __name__ == "__main__":
    main()

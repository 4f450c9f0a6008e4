"""What uneven sizes and a crash during the head's sum cost, with real peers.

    python -m benchmarks.safety DATA_DIR [CASE...]

DATA_DIR holds depression-train.csv, depression-test.csv, banking-train.csv and banking-test.csv.
"""

import signal
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

from benchmarks.quality import fedp2p_json
from benchmarks.records import OUT, case_parser, measured
from fedp2p.data.dataset import Dataset
from fedp2p.data.partition import write_shards
from fedp2p.data.reading import Reading, read_dataset
from fedp2p.status.report import Status
from tests.harness.federation import (
    TINY_MODEL,
    WHOLE_RUN_S,
    Federation,
    agree_on_the_end,
    all_see_each_other,
    kill,
    processes_of,
    scratch_folder,
    signal_with_learner,
    until,
)

UNEVEN = (2000, 20, 20)
LABELS, ROWS, PEERS = 40, 1200, 5


def dealt(
    path: Path, sizes: tuple[int, ...], folder: Path, labels: tuple[str, ...] | None = None
) -> list[Path]:
    """The same rows for any sizes that have the same sum."""
    dataset = read_dataset([path], Reading(labels=labels))
    rows = list(zip(dataset.texts, dataset.labels, strict=True))
    Random(0).shuffle(rows)
    hands = [rows[sum(sizes[:place]) :][:size] for place, size in enumerate(sizes)]
    return write_shards([Dataset(*map(list, zip(*hand, strict=True))) for hand in hands], folder)


def ending(federation: Federation, test: Path, *flags: str) -> dict[str, Any]:
    def all_done(seen: list[Status]) -> bool:
        return agree_on_the_end(seen) and all_see_each_other(seen)

    statuses = until(federation.running, all_done, "one model", WHOLE_RUN_S, poll_s=1)
    scores = fedp2p_json("evaluate", "--data", test, "--state-dir", federation.running[0].state_dir, *flags)
    return {
        **{
            name: round(100 * scores[name], 1)
            for name in ("accuracy", "macro_f1", "majority_accuracy", "majority_macro_f1")
        },
        "runs": statuses[0].run,
        "masked": [status.privacy.masked for status in statuses],
        "hidden_among": [status.privacy.hidden_among for status in statuses],
        "warnings": statuses[0].warnings,
    }


def uneven(data: Path, sizes: tuple[int, ...], seed: int) -> dict[str, Any]:
    flags = [f"--min-peers={len(sizes)}", f"--seed={seed}", f"--cache-dir={OUT / 'cache'}", "--threads=1"]
    flags += ["--masking=required"] * (len(sizes) > 1)
    with scratch_folder() as folder, closing(Federation(folder, *flags)) as federation:
        for shard in dealt(data / "depression-train.csv", sizes, folder):
            federation.start(shard.stem, f"--data={shard}")
        return ending(federation, data / "depression-test.csv")


def head_sum(data: Path, tune: str, how: str | None = None, victim: int = 0) -> dict[str, Any]:
    labels = tuple(sorted(set(read_dataset([data / "banking-train.csv"], Reading()).labels))[:LABELS])
    flags = [
        f"--model={TINY_MODEL}",
        f"--tune={tune}",
        f"--min-peers={PEERS}",
        f"--cache-dir={OUT / 'cache'}",
    ]
    with scratch_folder() as folder, closing(Federation(folder, *flags, "--threads=1")) as federation:
        for shard in dealt(data / "banking-train.csv", (ROWS // PEERS,) * PEERS, folder, labels):
            federation.start(shard.stem, f"--data={shard}")
        if how:
            _stop_during_the_sum(federation, how, victim)
        return ending(federation, data / "banking-test.csv", f"--labels={','.join(labels)}")


def _stop_during_the_sum(federation: Federation, how: str, victim: int) -> None:
    """Its learner is paused first, so that the sum is under way for sure. It is back after the others end."""
    name, peer = list(federation.peers.items())[victim]
    rest = [other for other in federation.running if other is not peer]
    until([peer], lambda seen: seen[0].state != "preparing", "it ready", poll_s=0.02)
    processes_of(peer)[1].send_signal(signal.SIGSTOP)
    until(
        federation.running,
        lambda seen: (
            all("solving" in one.detail or "waiting for" in one.detail for one in seen)
            and all(one.run for one in seen)
        ),
        "the sum",
    )
    time.sleep(1)  # for the other terms
    if how == "kill":
        processes_of(peer)[1].kill()
        kill(peer)
    else:
        signal_with_learner(peer, signal.SIGSTOP)
    (status, *_) = until(rest, agree_on_the_end, "the others done")
    assert any("solved without" in warning for warning in status.warnings), status.warnings
    federation.restart(name) if how == "kill" else signal_with_learner(peer, signal.SIGCONT)
    until(rest, lambda seen: all(one.run > status.run for one in seen), "the head solved again")


CASES = {
    **{f"uneven-{seed}": partial(uneven, sizes=UNEVEN, seed=seed) for seed in range(3)},
    **{f"pooled-{seed}": partial(uneven, sizes=(sum(UNEVEN),), seed=seed) for seed in range(3)},
    "head": partial(head_sum, tune="head"),
    "lora": partial(head_sum, tune="lora"),
    **{
        f"{how}-{victim + 1}": partial(head_sum, tune="head", how=how, victim=victim)
        for how in ("kill", "freeze")
        for victim in range(PEERS)
    },
}


def main() -> None:
    arguments = case_parser(__doc__, CASES).parse_args()
    for name in arguments.cases:
        print(name, measured("safety", name, partial(CASES[name], arguments.data)), flush=True)


if __name__ == "__main__":
    main()

"""Later versions on Banking77, with five skewed peers.

    python -m benchmarks.versions DATA_DIR [CASE...]

DATA_DIR holds banking-train.csv and banking-test.csv. `warm` times the solved head of a first version, and
of a second with 5% more rows on every member; it needs an idle machine. `late` scores a version that a
member with three labels of its own joins late, beside one that it helps to found. `late-head` does the
same under --tune head.
"""

import json
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

from benchmarks.records import OUT, case_parser, measured
from fedp2p.data.dataset import Dataset
from fedp2p.data.partition import Split, partition, write_shards
from fedp2p.data.reading import Reading, read_dataset
from fedp2p.status.report import Status
from tests.harness.federation import WHOLE_RUN_S, Federation, agree_on_the_end, scratch_folder, until

PEERS, GROWTH, LATE_LABELS = 5, 0.05, 3


def shards_from(rows: Dataset, peers: int) -> list[Dataset]:
    return partition(rows, Split(peers, "dirichlet", alpha=0.1), seed=0)


def has_solved_head(version: int, statuses: list[Status]) -> bool:
    return all((one.scored_version or "").startswith(f"{version}-") and one.round for one in statuses)


def warm(data: Path) -> dict[str, float]:
    shards = shards_from(read_dataset([data / "banking-train.csv"], Reading()), PEERS)
    fewer = [
        one.select(sorted(Random(0).sample(range(len(one.texts)), round(len(one.texts) / (1 + GROWTH)))))
        for one in shards
    ]
    flags = (f"--min-peers={PEERS}", "--epochs=1")  # the steps come after the head, and are not timed
    with scratch_folder() as folder, closing(Federation(folder, *flags)) as federation:
        paths = write_shards(fewer, folder / "rows")
        began = time.monotonic()
        peers = [federation.start(f"peer{n}", f"--data={path}") for n, path in enumerate(paths, 1)]
        until(peers, partial(has_solved_head, 1), "the first head", WHOLE_RUN_S)
        first_s = time.monotonic() - began
        until(peers, agree_on_the_end, "the first version", WHOLE_RUN_S, poll_s=1)
        for path, longer in zip(paths, write_shards(shards, folder / "more"), strict=True):
            longer.replace(path)
        began = time.monotonic()
        command = [sys.executable, "-m", "fedp2p", "retrain"]
        asking = [
            subprocess.Popen([*command, f"--state-dir={peer.state_dir}"], stdout=subprocess.DEVNULL)
            for peer in peers
        ]
        assert not any(process.wait() for process in asking)
        until(peers, partial(has_solved_head, 2), "the second head", WHOLE_RUN_S)
        return {"first_seconds": first_s, "second_seconds": time.monotonic() - began}


def late(data: Path, together: bool, *flags: str) -> dict[str, Any]:
    rows = read_dataset([data / "banking-train.csv"], Reading())
    own = set(Random(0).sample(sorted(set(rows.labels)), LATE_LABELS))
    is_own = [label in own for label in rows.labels]
    *founders, shared = shards_from(rows.select([n for n, one in enumerate(is_own) if not one]), PEERS)
    brought = rows.select([n for n, one in enumerate(is_own) if one])
    newcomer = Dataset(shared.texts + brought.texts, shared.labels + brought.labels)
    # The founders' first version only has to exist, so it is a quick one.
    first_plan = () if together else ("--tune=head",)
    common = (f"--cache-dir={OUT / 'cache'}", f"--min-peers={PEERS - (not together)}", "--threads=1")
    with scratch_folder() as folder, closing(Federation(folder, *common)) as federation:
        *paths, last = write_shards([*founders, newcomer], folder / "rows")
        for number, path in enumerate(paths, 1):
            federation.start(f"peer{number}", f"--data={path}", *flags, *first_plan)
        replanning = list(federation.peers) if first_plan and not flags else []
        if not together:
            until(federation.running, agree_on_the_end, "the first version", WHOLE_RUN_S, poll_s=1)
        for name in replanning[:-1]:
            federation.restart(name, "--tune=lora")
        tested = federation.start("newcomer", f"--data={last}", f"--test={data / 'banking-test.csv'}", *flags)
        for name in replanning[-1:]:  # last, so that the second version has the newcomer
            until([tested], lambda seen: len(seen[0].members) == PEERS - 1, "the newcomer's arrival")
            federation.restart(name, "--tune=lora")

        def has_every_label(seen: list[Status]) -> bool:
            return agree_on_the_end(seen) and own <= set(seen[0].labels)

        until(federation.running, has_every_label, "a version with every label", WHOLE_RUN_S, poll_s=1)
        status = tested.status()
    assert status.test is not None
    return {
        "version": status.served_version,
        "accuracy": status.test.accuracy,
        "macro_f1": status.test.macro_f1,
        "own_labels_f1": sum(one.f1 for one in status.test.classes if one.label in own) / len(own),
        "masked": status.privacy.masked,
        "warnings": status.warnings,
    }


def main() -> None:
    arguments = case_parser(__doc__, ["warm", "late-head", "late"]).parse_args()
    for case in arguments.cases:
        flags = ("--tune=head",) if case == "late-head" else ()
        runs = {case: partial(late, arguments.data, False, *flags)}
        runs[f"{case} together"] = partial(late, arguments.data, True, *flags)
        for key, run in ({case: partial(warm, arguments.data)} if case == "warm" else runs).items():
            print(key, json.dumps(measured("versions", key, run)), flush=True)


if __name__ == "__main__":
    main()

"""Ten real peers on the depression task, some of which misbehave.

python -m benchmarks.altered DATA_DIR [CASE...]
"""

import sys
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.quality import fedp2p_json
from benchmarks.records import OUT, case_parser, measured
from fedp2p.testbed.federation import (
    WHOLE_RUN_S,
    Federation,
    agree_on_the_end,
    scratch_folder,
    shards_of,
    until,
)

PEERS = 10
# Name: split, flags, and for each of the first peers a number that multiplies its updates.
CASES = {
    "honest": ("iid", "", []),
    "flipped": ("iid", "", ["-10", "-10"]),
    "flipped-trimmed": ("iid", "--robust=trimmed", ["-10", "-10"]),
    "scaled-trimmed": ("iid", "--robust=trimmed", ["100", "100"]),
}


def run_case(data: Path, name: str) -> dict[str, Any]:
    split, flags, factors = CASES[name]
    shared = [*flags.split(), f"--min-peers={PEERS}", "--threads=1", f"--cache-dir={OUT / 'cache'}"]
    with scratch_folder() as folder, closing(Federation(folder, *shared)) as federation:
        for number, shard in enumerate(shards_of(data / "depression-train.csv", PEERS, folder, split)):
            launcher = [sys.executable, "-m", "benchmarks.altered_peer", *factors[number : number + 1]]
            federation.start(shard.stem, f"--data={shard}", launcher=launcher if factors[number:] else ())
        last = federation.running[-1]
        until([last], lambda seen: seen[0].state == "done", "the end", WHOLE_RUN_S, poll_s=1)
        status = until(federation.running, agree_on_the_end, "one model")[-1]
        test = fedp2p_json("evaluate", "--data", data / "depression-test.csv", "--state-dir", last.state_dir)
    assert status.metrics is not None
    return {
        "accuracy": test["accuracy"],
        "macro_f1": test["macro_f1"],
        "served_round": status.metrics.round,
        "rounds": status.round,
        "validation_losses": [round(metrics.loss, 3) for metrics in status.history],
        "last_validation_accuracy": status.history[-1].accuracy,
    }


def main() -> None:
    arguments = case_parser(__doc__, CASES).parse_args()
    for name in arguments.cases:
        run = measured("altered", name, partial(run_case, arguments.data, name))
        print(
            f"{name}: {100 * run['accuracy']:.1f} / {100 * run['macro_f1']:.1f} with the model of round "
            f"{run['served_round']} of {run['rounds']}; validation loss {run['validation_losses']}, "
            f"last accuracy {100 * run['last_validation_accuracy']:.1f}",
            flush=True,
        )


if __name__ == "__main__":
    main()

"""Many seeds of the fault simulator.

python -m benchmarks.storms aggregate 10000     seeds 0 to 9,999
python -m benchmarks.storms gossip --replay 17  one seed, with its log
"""

import argparse
import gc
import logging
import sys
from collections import Counter
from functools import partial
from typing import Any

from benchmarks.records import measured
from fedp2p.protocol.concurrency import now
from tests.harness.storm import Mode, simulate

BATCH = 500


def run_batch(mode: Mode, seeds: range, invited: bool) -> dict[str, Any]:
    failures, faults = {}, Counter[str]()
    for seed in seeds:
        gc.collect()  # once a seed is much cheaper than on every few allocations
        try:
            faults += simulate(seed, mode, invited).faults
        except Exception as error:
            failures[seed] = f"{type(error).__name__}: {error}"
    return {"failures": failures, "faults": faults}


class VirtualTime(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"{now():8.3f} {record.getMessage()}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["aggregate", "gossip"])
    parser.add_argument("seeds", type=int, nargs="?", default=10_000)
    parser.add_argument("--replay", type=int, metavar="SEED")
    parser.add_argument("--invited", action="store_true", help="with certificates, relays and removals")
    arguments = parser.parse_args()
    if arguments.replay is not None:
        logging.basicConfig(level=logging.INFO)
        logging.getLogger().handlers[0].setFormatter(VirtualTime())
        print(simulate(arguments.replay, arguments.mode, arguments.invited))
        return
    logging.disable()
    gc.freeze()
    gc.disable()
    failures, faults = {}, Counter[str]()
    for first in range(0, arguments.seeds, BATCH):
        seeds = range(first, min(first + BATCH, arguments.seeds))
        key = f"{arguments.mode} {seeds}{' invited' * arguments.invited}"
        batch = measured("storms", key, partial(run_batch, arguments.mode, seeds, arguments.invited))
        failures |= batch["failures"]
        faults.update(batch["faults"])
        for seed, reason in batch["failures"].items():
            print(f"seed {seed}: {reason}", flush=True)
    print(f"{arguments.seeds - len(failures)} of {arguments.seeds} seeds pass; faults fired: {dict(faults)}")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()

"""Whether three real peers mask every term, in whatever order they start.

    python -m benchmarks.starts [--starts N]

One peer starts, and the others follow within a second of each other: at once, or when the first is ready.
"""

import argparse
import time
from functools import partial
from random import Random

from benchmarks.records import measured
from fedp2p.data.dataset import SAMPLE_TRAIN
from tests.harness.federation import (
    TINY_MODEL,
    Federation,
    agree_on_the_end,
    scratch_folder,
    shards_of,
    until,
)


def is_masked(mode: str, seed: int) -> bool:
    random, flags = Random(seed), [f"--mode={mode}", f"--model={TINY_MODEL}", "--epochs=1", "--threads=1"]
    with scratch_folder() as folder:
        federation, shards = Federation(folder, *flags), shards_of(SAMPLE_TRAIN, 3, folder)
        try:
            for place, shard in enumerate(random.sample(shards, 3)):
                peer = federation.start(shard.stem, f"--data={shard}")
                if place == 0 and seed % 3:
                    until([peer], lambda seen: seen[0].state == "waiting", "the first peer ready")
                time.sleep(random.uniform(0, 1))
            statuses = until(federation.running, agree_on_the_end, "one model")
        finally:
            federation.close()
    return len(statuses) == 3 and all(status.privacy.masked for status in statuses)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--starts", type=int, default=30)
    seeds = range(parser.parse_args().starts)
    for mode in ("gossip", "aggregate"):
        masked = sum(measured("starts", f"{mode} {seed}", partial(is_masked, mode, seed)) for seed in seeds)
        print(f"{mode}: {masked} of {len(seeds)} starts were masked throughout", flush=True)


if __name__ == "__main__":
    main()

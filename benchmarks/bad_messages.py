"""Sends generated bad messages to a training peer, and watches its memory and its final model.

python -m benchmarks.bad_messages [--messages N] [--epochs N]
"""

import argparse
import os
import sys
import tempfile
import time
from contextlib import closing
from itertools import islice
from pathlib import Path

import psutil

from fedp2p.experiment.local_peer import LocalPeer
from tests.harness.barrage import federation, final_hash, send_bad_messages, training_contributor

READINGS = 10


def watch(target: LocalPeer, messages: int, seed: int) -> int:
    """Prints a table of the daemon, without its learner. Returns how many refusals it counted."""
    daemon, started = psutil.Process(target.process.pid), time.monotonic()
    before = target.status().traffic.refused_messages
    print("    sent  counted  seconds  state     round  resident MB  open files  log kB")
    with closing(send_bad_messages(target, seed)) as sending:
        sent = 0
        for reading in range(READINGS + 1):
            sent += sum(1 for _ in islice(sending, messages * reading // READINGS - sent))
            status = target.status()
            counted = status.traffic.refused_messages - before
            seconds = time.monotonic() - started
            print(
                f"{sent:>8} {counted:>8} {seconds:>8.0f}  {status.state:<8} {status.round:>6}"
                f" {daemon.memory_info().rss / 1e6:>12.1f} {daemon.num_fds():>11}"
                f" {target.log_path.stat().st_size / 1e3:>7.0f}",
                flush=True,
            )
    return counted


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=100_000)
    parser.add_argument("--epochs", type=int, default=300, help="enough to train until the last message")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FEDP2P_HOME"] = folder
        with federation(Path(folder) / "barrage", arguments.epochs) as peers:
            target = training_contributor(peers)
            counted = watch(target, arguments.messages, arguments.seed)
            disturbed = final_hash(peers)
        tracebacks = target.log_path.read_text().count("Traceback")
        with federation(Path(folder) / "calm", arguments.epochs) as peers:
            undisturbed = final_hash(peers)
    print(f"final model {disturbed}, undisturbed {undisturbed}; {tracebacks} tracebacks")
    sys.exit(disturbed != undisturbed or tracebacks > 0 or counted < arguments.messages)


if __name__ == "__main__":
    main()

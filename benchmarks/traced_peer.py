"""Runs a peer, and logs the most memory that its transfers hold. A launcher: PYTHON -P -m fedp2p peer ...

It counts blocks of 64 kB or more: terms, sums and received results, and those of HTTP and msgpack.
"""

import inspect
import sys
import threading
import time
import tracemalloc

import fedp2p.daemon.peer  # noqa: F401 (imported first, so that its own objects are not traced)
from fedp2p.cli.main import run_command
from fedp2p.privacy.fixed_point import Narrow
from fedp2p.protocol.sums.kinds import append_checksum

SAMPLE_EVERY_S = 0.1
SMALLEST_BYTES = 2**16
MARK = "transfer bytes: "
FILES = (
    "aggregator.py",
    "replica.py",
    "chunks.py",
    "fedp2p/network/",
    "aiohttp/",
    "asyncio/",
    "msgpack/",
)
ENCODING = {
    (inspect.getfile(function), first + line)
    for function in (Narrow.encode, append_checksum)
    for lines, first in [inspect.getsourcelines(function)]
    for line in range(len(lines))
}


def watch() -> None:
    most = 0
    while True:
        began, traces = time.thread_time(), tracemalloc.take_snapshot().traces
        lines = [(trace.traceback[0], trace.size) for trace in traces if trace.size >= SMALLEST_BYTES]
        held = sum(
            size
            for place, size in lines
            if any(part in place.filename for part in FILES) or (place.filename, place.lineno) in ENCODING
        )
        if held > most:
            most = held
            print(f"{MARK}{most}", file=sys.stderr, flush=True)
        time.sleep(max(SAMPLE_EVERY_S, 10 * (time.thread_time() - began)))  # or it would starve the learner


if __name__ == "__main__":
    tracemalloc.start()
    threading.Thread(target=watch, daemon=True).start()
    run_command(sys.argv[sys.argv.index("peer") :])

"""Five skewed Banking77 peers, each behind a slow link, with a round trip of 80 ms.

    python -m tests.harness.lan 5 python -m benchmarks.slow_link DATA_DIR [CASE...] [--tiny]

Needs root and Debian's vde-switch and vde-wirefilter, which delay packets where the kernel lacks netem.
`slow` has 20 Mbit/s each way, and `lan` is the same run with no slow links. Each case is a whole run, from
empty caches. --tiny takes a tiny encoder. A case fails if a live member is given up.
"""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.gauges import interface_megabytes
from benchmarks.quality import fedp2p_json
from benchmarks.records import case_parser, measured
from benchmarks.sites import Organisations
from fedp2p.data.partition import Split, partition, write_shards
from fedp2p.data.reading import Reading, read_dataset
from tests.harness.federation import (
    TINY_MODEL,
    WHOLE_RUN_S,
    agree_on_the_end,
    scratch_folder,
    until,
)
from tests.harness.lan import BRIDGE, address_of, inside, on_host, require_private_lan

HOSTS = range(1, 6)
DELAY_MS = 20  # a round trip crosses two links twice
CASES = {  # each link's rate, and the plan's flags
    "lan": ("", ""),
    "slow": ("20mbit", ""),
    "slow-8-bits": ("20mbit", "--bits=8"),
    "1-mbit": ("1mbit", ""),
    "128-kbit": ("128kbit", "--batch-size=8192"),  # a round takes about a minute
}
SKEWED = Split(len(HOSTS), "dirichlet", alpha=0.1)
TINY = (f"--model={TINY_MODEL}", "--max-length=32", "--wide=0", "--epochs=2")
ECHO = "import socket; socket.create_server(('', 7)).accept()"
DIAL = """
import socket, sys, time
caller, began = socket.socket(), time.time()
caller.connect((sys.argv[1].encode(), 7))
print(time.time() - began)
"""


@contextmanager
def slowed(host: int, folder: Path) -> Iterator[None]:
    """The host's link moves to a bridge of its own, which a delaying wire joins to the LAN's."""
    near, far, own_bridge = f"near{host}", f"far{host}", f"own{host}"
    for words in [
        f"link add {own_bridge} up type bridge mcast_snooping 0",
        *(f"tuntap add {tap} mode tap" for tap in (near, far)),
        f"link set link{host} master {own_bridge}",
        f"link set {near} up master {own_bridge}",
        f"link set {far} up master {BRIDGE}",
    ]:
        subprocess.run(["ip", *words.split()], check=True)
    hub, quiet = folder / f"hub{host}", {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
    with ExitStack() as running:
        running.callback(
            subprocess.Popen(["vde_switch", "--hub", "--tap", near, "--sock", hub], **quiet).kill
        )
        time.sleep(1)
        running.callback(
            subprocess.Popen(["wirefilter", "-v", f"{hub}:tap://{far}", "-d", str(DELAY_MS)], **quiet).kill
        )
        yield


def limit_rate(host: int, rate: str) -> None:
    shaper = ["root", "tbf", "rate", rate, "burst", "32k", "latency", "200ms"]
    subprocess.run(["tc", "qdisc", "replace", "dev", f"link{host}", *shaper], check=True)
    on_host(host, "tc", "qdisc", "replace", "dev", "eth0", *shaper)


def round_trip_ms() -> float:
    def dialled() -> float:
        with subprocess.Popen(inside(2, sys.executable, "-c", ECHO)):
            time.sleep(1)
            return float(subprocess.check_output(inside(1, sys.executable, "-c", DIAL, address_of(2))))

    return 1000 * min(dialled() for _ in range(3))


def run_case(data: Path, name: str, tiny: bool) -> dict[str, Any]:
    rate, flags = CASES[name]
    for host in HOSTS if rate else ():
        limit_rate(host, rate)
    plan = [*flags.split(), f"--min-peers={len(HOSTS)}", *(TINY if tiny else ())]
    with scratch_folder() as folder, Organisations(folder, ["open"] * len(HOSTS), "invite-only") as members:
        shards = write_shards(
            partition(read_dataset([data / "banking-train.csv"], Reading()), SKEWED, 0), folder
        )
        before, began = [interface_megabytes(host) for host in HOSTS], time.monotonic()
        peers = [
            members.start(host, f"--data={shards[host - 1]}", *(plan if host == 1 else ())) for host in HOSTS
        ]
        until(peers[:1], agree_on_the_end, "the end", WHOLE_RUN_S, poll_s=1)
        statuses = until(peers, agree_on_the_end, "one model")
        seconds = time.monotonic() - began
        moved = sorted(interface_megabytes(host) - before[host - 1] for host in HOSTS)
        logs = [peer.log_path.read_text() for peer in peers]
        assert not any("stopped answering" in log for log in logs), (
            f"a live member was given up: see {folder}"
        )
        test = fedp2p_json("evaluate", "--data", data / "banking-test.csv", "--state-dir", folder / "h1")
    return {
        "seconds": seconds,
        "rounds": statuses[0].round,
        **{
            score: test[score] for score in ("accuracy", "macro_f1", "majority_accuracy", "majority_macro_f1")
        },
        "megabytes_moved": moved,
        "sums_thrown_away": sum(log.count("is thrown away") for log in logs),
        "peers_that_name_the_link": sum("the network takes" in log for log in logs),
    }


def main() -> None:
    parser = case_parser(__doc__, CASES)
    parser.add_argument("--tiny", action="store_true")
    arguments = parser.parse_args()
    require_private_lan(len(HOSTS))

    def report(name: str) -> None:
        key = name + " tiny" * arguments.tiny
        result = measured("slow_link", key, partial(run_case, arguments.data, name, arguments.tiny))
        print(f"{key}: {json.dumps(result)}", flush=True)

    if "lan" in arguments.cases:
        report("lan")
    with scratch_folder() as folder, ExitStack() as links:
        for host in HOSTS:
            links.enter_context(slowed(host, folder))
        print(f"round trip: {round_trip_ms():.0f} ms", flush=True)
        for name in arguments.cases:
            if name != "lan":
                report(name)


if __name__ == "__main__":
    main()

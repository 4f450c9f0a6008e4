"""Five peers, each behind a link of 20 Mbit/s each way, with a round trip of 50 ms between any two.

    python -m fedp2p.testbed.lan 5 python -m benchmarks.slow_link DATA_DIR [CASE...]

Needs root and Debian's vde-switch and vde-wirefilter, which delay packets where the kernel lacks netem.
The feature cache is shared and filled beforehand, so the time is that of start-up and rounds.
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
from benchmarks.records import OUT, case_parser, measured
from fedp2p.testbed.federation import WHOLE_RUN_S, agree_on_the_end, scratch_folder, shards_of, until
from fedp2p.testbed.lan import BRIDGE, HostPeer, address_of, inside, on_host, require_private_lan

HOSTS = range(1, 6)
DELAY_MS = 12.5  # a round trip crosses two links twice
SHAPER = ["root", "tbf", "rate", "20mbit", "burst", "32k", "latency", "200ms"]
CASES = {"aggregate": "", "fewer-rounds": "--batch-size=192 --bits=8", "gossip": "--mode=gossip"}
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
    subprocess.run(["tc", "qdisc", "add", "dev", f"link{host}", *SHAPER], check=True)
    on_host(host, "tc", "qdisc", "add", "dev", "eth0", *SHAPER)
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


def round_trip_ms() -> float:
    def dialled() -> float:
        with subprocess.Popen(inside(2, sys.executable, "-c", ECHO)):
            time.sleep(1)
            return float(subprocess.check_output(inside(1, sys.executable, "-c", DIAL, address_of(2))))

    return 1000 * min(dialled() for _ in range(3))


def run_case(data: Path, name: str) -> dict[str, Any]:
    flags = [*CASES[name].split(), f"--min-peers={len(HOSTS)}", f"--cache-dir={OUT / 'cache'}"]
    with scratch_folder() as folder, ExitStack() as running:
        shards = shards_of(data / "depression-train.csv", len(HOSTS), folder)
        before, began = [interface_megabytes(host) for host in HOSTS], time.monotonic()
        peers = [
            running.enter_context(HostPeer(host, folder, f"--data={shards[host - 1]}", *flags))
            for host in HOSTS
        ]
        until(peers[:1], agree_on_the_end, "the end", WHOLE_RUN_S, poll_s=1)
        statuses = until(peers, agree_on_the_end, "one model")
        seconds = time.monotonic() - began
        moved = sorted(interface_megabytes(host) - before[host - 1] for host in HOSTS)
        logs = [peer.log_path.read_text() for peer in peers]
        test = fedp2p_json("evaluate", "--data", data / "depression-test.csv")
    return {
        "seconds": seconds,
        "rounds": statuses[0].round,
        "accuracy": test["accuracy"],
        "macro_f1": test["macro_f1"],
        "megabytes_moved": moved,
        "peers_that_name_the_link": sum("the network takes" in log for log in logs),
        "false_deaths": sum(log.count("stopped answering") for log in logs),
    }


def main() -> None:
    arguments = case_parser(__doc__, CASES).parse_args()
    require_private_lan(len(HOSTS))
    if not (OUT / "cache").exists():
        sys.exit("fill the feature cache first: python -m benchmarks.quality DATA_DIR pooled")
    with scratch_folder() as folder, ExitStack() as links:
        for host in HOSTS:
            links.enter_context(slowed(host, folder))
        print(f"round trip: {round_trip_ms():.0f} ms", flush=True)
        for name in arguments.cases:
            print(
                f"{name}: {json.dumps(measured('slow_link', name, partial(run_case, arguments.data, name)))}",
                flush=True,
            )


if __name__ == "__main__":
    main()

"""Runs a command beside a private LAN that reaches nothing outside. Needs root, iproute2 and nftables.

    python -m tests.harness.lan COUNT COMMAND...

Hosts h1, h2... are network namespaces at 10.77.0.1, 10.77.0.2... The command sits on their bridge,
at 10.77.0.254. The LAN and all its processes end with the command.
"""

import ctypes
import ipaddress
import json
import os
import pty
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from fedp2p.errors import Failure
from fedp2p.network.endpoints import STATUS_PORT
from fedp2p.status.client import fetch_status
from fedp2p.status.report import Status

BRIDGE = "lan"
NETWORK = ipaddress.ip_network("10.77.0.0/24")
BEHIND_ROUTERS = ipaddress.ip_network("10.77.1.0/24")
UNSHARE = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
SET_UP = """
mkdir -p /run/netns
mount -t tmpfs tmpfs /run/netns
ip link set lo up
ip link add lan up type bridge mcast_snooping 0
ip addr add 10.77.0.254/24 dev lan
for k in $(seq "$0"); do
  ip netns add "h$k"
  ip link add "link$k" up master lan type veth peer name eth0 netns "h$k"
  ip -n "h$k" addr add "10.77.0.$k/24" dev eth0
  ip -n "h$k" link set eth0 up
  ip -n "h$k" link set lo up
done
"$@"
"""


class HostPeer:
    """`fedp2p peer` on one host, with the given flags and no others. Each host has a home folder of its own.

    With `terminal` it runs in one, and its log is what that shows.
    """

    def __init__(
        self, host: int, folder: Path, *flags: str, launcher: Sequence[str] = (), terminal: bool = False
    ) -> None:
        require_private_lan(host)  # such a peer multicasts, and dials whoever answers
        self.host = host
        self.address = address_of(host)
        self.log_path, self.home = folder / f"h{host}.log", folder / f"home{host}"
        environment = os.environ | {"FEDP2P_HOME": str(self.home)}
        command = inside(host, *launcher, sys.executable, "-m", "fedp2p", "peer", *flags)
        with self.log_path.open("ab") as log:
            keyboard, screen = subprocess.DEVNULL, log.fileno()
            if terminal:
                self._terminal, screen = pty.openpty()
                keyboard, command = screen, ["setsid", "--ctty", *command]
                threading.Thread(target=self._copy_screen, daemon=True).start()
            self.process = subprocess.Popen(
                command, stdin=keyboard, stdout=screen, stderr=screen, env=environment
            )
        if terminal:
            os.close(screen)

    def status(self) -> Status:
        """Asked on its own loopback, so no packet crosses the LAN, and no flag is needed."""

        def ask() -> Status:  # only this thread changes its namespace
            with Path(f"/proc/{self.process.pid}/ns/net").open() as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
            return fetch_status(f"http://127.0.0.1:{STATUS_PORT}")

        try:
            with ThreadPoolExecutor(1) as thread:
                return thread.submit(ask).result()
        except FileNotFoundError as error:
            raise Failure("it has ended") from error

    def fedp2p(self, *words: str) -> str:
        """Another command, with this peer's network and environment."""
        process = Path(f"/proc/{self.process.pid}")
        variables = os.fsdecode((process / "environ").read_bytes()).split("\0")[:-1]
        done = subprocess.run(
            ["nsenter", f"--net={process}/ns/net", sys.executable, "-m", "fedp2p", *words],
            env=dict(variable.split("=", 1) for variable in variables),
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def press(self, key: str) -> None:
        os.write(self._terminal, key.encode())

    def _copy_screen(self) -> None:
        with self.log_path.open("ab", buffering=0) as log, suppress(OSError):  # until the peer ends
            while shown := os.read(self._terminal, 4096):
                log.write(shown)
        os.close(self._terminal)

    def move_to(self, address: str) -> None:
        on_host(self.host, "ip", "addr", "del", f"{self.address}/24", "dev", "eth0")
        on_host(self.host, "ip", "addr", "add", f"{address}/24", "dev", "eth0")
        self.address = address

    def __enter__(self) -> "HostPeer":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self.process.send_signal(signal.SIGCONT)
        self.process.wait()


def address_of(host: int) -> str:
    return str(NETWORK[host])


def beside_lan(hosts: int, *command: str) -> list[str]:
    return [*UNSHARE, "bash", "-euc", SET_UP, str(hosts), *command]


def can_make_hosts() -> bool:
    trial = beside_lan(1, "true")
    return bool(shutil.which("unshare")) and subprocess.run(trial, capture_output=True).returncode == 0


def require_private_lan(hosts: int) -> None:
    """Exits unless the bridge and each host have an address on the LAN, and none elsewhere."""
    for place in [[], *(["-n", f"h{host}"] for host in range(1, hosts + 1))]:
        listing = subprocess.run(["ip", *place, "-json", "addr"], capture_output=True).stdout or b"[]"
        found = [
            ipaddress.ip_address(one["local"]) for link in json.loads(listing) for one in link["addr_info"]
        ]
        outward = [
            one for one in found if not one.is_loopback and not (one.version == 6 and one.is_link_local)
        ]
        if not outward or any(one not in NETWORK and one not in BEHIND_ROUTERS for one in outward):
            sys.exit(
                f"this needs a private LAN: run it under `python -m tests.harness.lan {hosts} COMMAND...`"
            )


def inside(host: int, *command: str) -> list[str]:
    return ["ip", "netns", "exec", f"h{host}", *command]


def on_host(host: int, *command: str) -> None:
    subprocess.run(inside(host, *command), check=True)


@contextmanager
def cut_off(host: int) -> Iterator[None]:
    """Its packets to and from other hosts vanish."""
    others = f"{NETWORK[1]}-{NETWORK[253]}"
    incoming = f"type filter hook input priority 0; ip saddr {others} drop;"
    outgoing = f"type filter hook output priority 0; ip daddr {others} drop;"
    passing = f"type filter hook forward priority 0; ip saddr {others} drop; ip daddr {others} drop;"
    chains = (
        f"chain incoming {{ {incoming} }}; chain outgoing {{ {outgoing} }}; chain passing {{ {passing} }};"
    )
    on_host(host, "nft", f"table ip cut {{ {chains} }}")
    try:
        yield
    finally:
        on_host(host, "nft", "delete table ip cut")


if __name__ == "__main__":
    if len(sys.argv) < 3 or not sys.argv[1].isdecimal():
        sys.exit(__doc__)
    os.execvp(UNSHARE[0], beside_lan(int(sys.argv[1]), *sys.argv[2:]))

"""Organisations on the private LAN, which stands for the internet: NAT routers, a proxy and a reverse proxy.

Needs Debian's conntrack, nginx-light, openssl and tinyproxy-bin.
"""

import json
import secrets
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal, get_args

from fedp2p.network.endpoints import PEER_PORT
from fedp2p.storage.key import write_key
from tests.harness.federation import until
from tests.harness.lan import BEHIND_ROUTERS, HostPeer, address_of, inside, on_host

Site = Literal["open", "reverse proxy", "nat", "proxy"]
Way = Literal["yes", "invitation", "invite-only", "key", "open"]
WAYS: tuple[Way, ...] = get_args(Way)
ROUTER, MACHINE = BEHIND_ROUTERS[1], BEHIND_ROUTERS[2]  # the same in every office, as they often are
PROXY_PORT = 3128
IDLE_S = 5  # after which a router forgets a connection
# Nothing comes in unasked.
FIREWALL = """
table ip office {
  chain translate_out { type nat hook postrouting priority 100; oifname eth0 masquerade; }
  chain to_router { type filter hook input priority 0; iifname eth0 ct state != established drop; }
  chain passing { type filter hook forward priority 0; policy drop; ct state established accept; %s }
}
"""
NGINX = """
daemon off; master_process off; pid {folder}/nginx.pid; error_log {folder}/nginx.log;
events {{}}
http {{
  access_log off;
  server {{
    listen 443 ssl; ssl_certificate {folder}/nginx.crt; ssl_certificate_key {folder}/nginx.key;
    location = /fedp2p {{
      proxy_pass http://127.0.0.1:{port};
      proxy_http_version 1.1;
      proxy_set_header Upgrade $http_upgrade;
      proxy_set_header Connection upgrade;
    }}
  }}
}}
"""


class Organisations(ExitStack):
    """One federation, which host 1 founds. Leaving it stops the peers and takes the offices down."""

    def __init__(self, folder: Path, sites: Sequence[Site], way: Way) -> None:
        super().__init__()
        self.folder, self.sites, self.way = folder, dict(enumerate(sites, start=1)), way
        self.peers: dict[int, HostPeer] = {}
        self._flags: dict[int, tuple[str, ...]] = {}
        write_key(folder / "key", secrets.token_bytes(32))

    @property
    def running(self) -> list[HostPeer]:
        return [peer for peer in self.peers.values() if peer.process.poll() is None]

    def __enter__(self) -> "Organisations":
        for host, site in self.sites.items():
            if site in ("nat", "proxy"):
                self._build_office(host, site)
            elif site == "reverse proxy":
                self._start_nginx(host)
        return self

    def start(self, host: int, *flags: str, launcher: Sequence[str] = ()) -> HostPeer:
        """Under the way `yes`, it then waits for `say_yes`."""
        flags += (f"--state-dir={self.state_dir(host)}", f"--name=h{host}")
        flags += {"key": (f"--key-file={self.folder / 'key'}",), "open": ("--open",)}.get(self.way, ())
        flags += ("--dial-out-only",) * (self.sites[host] == "proxy")
        if self.sites[host] == "reverse proxy":
            flags += (f"--listen=127.0.0.1:{PEER_PORT}", f"--advertise=https://{address_of(host)}")
        self._flags[host] = flags
        if host == 1:
            flags += ("--invite-only",) * (self.way == "invite-only")
        elif self.way in ("invitation", "invite-only"):
            flags += (self.invitation(host),)
        else:
            flags += (f"--join={'https://' * (self.sites[1] == 'reverse proxy')}{address_of(1)}",)
        return self._launch(host, flags, launcher)

    def restart(self, host: int, *flags: str) -> HostPeer:
        """With no --join and no invitation, so it has only its state folder to go by."""
        self.peers[host].__exit__()
        return self._launch(host, (*self._flags[host], *flags))

    def invitation(self, host: int) -> str:
        until([self.peers[1]], bool, "the founder")
        return f"--invitation={self.fedp2p(1, 'invite', f'h{host}')}"

    def say_yes(self, hosts: Sequence[int]) -> None:
        """Host 1 accepts them all with one command, and each accepts host 1."""
        names = {f"h{host}" for host in hosts}
        until([self.peers[1]], lambda seen: names <= {one.name for one in seen[0].pending}, "all pending")
        self.fedp2p(1, "accept", *names)
        for host in hosts:
            until(
                [self.peers[host]], lambda seen: "h1" in {one.name for one in seen[0].pending}, "h1 pending"
            )
            self.fedp2p(host, "accept", "h1")

    def state_dir(self, host: int) -> Path:
        return self.folder / f"h{host}"

    def fedp2p(self, host: int, *words: str) -> str:
        return self.peers[host].fedp2p(*words, f"--state-dir={self.state_dir(host)}")

    def json(self, host: int, *words: str) -> Any:
        return json.loads(self.fedp2p(host, *words, "--json"))

    def forget_connections(self, host: int) -> None:
        subprocess.run(inside(host, "conntrack", "--flush"), check=True, capture_output=True)

    def _launch(self, host: int, flags: Sequence[str], launcher: Sequence[str] = ()) -> HostPeer:
        peer = HostPeer(host, self.folder, *flags, launcher=[*self._on_its_machine(host), *launcher])
        self.peers[host] = self.enter_context(peer)
        return peer

    def _on_its_machine(self, host: int) -> list[str]:
        """Whatever proxy this machine itself has is left out."""
        names = ("https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY")
        words = ["env", *(f"--unset={name}" for name in names)]
        if self.sites[host] == "proxy":
            words.append(f"HTTPS_PROXY=http://{ROUTER}:{PROXY_PORT}")
        return (
            ["ip", "netns", "exec", f"office{host}", *words]
            if self.sites[host] in ("nat", "proxy")
            else words
        )

    def _build_office(self, host: int, site: Site) -> None:
        office = f"office{host}"
        for words in [
            f"netns add {office}",
            f"-n h{host} link add inner up type veth peer name eth0 netns {office}",
            f"-n h{host} addr add {ROUTER}/24 dev inner",
            f"-n {office} addr add {MACHINE}/24 dev eth0",
            f"-n {office} link set eth0 up",
            f"-n {office} link set lo up",
            f"-n {office} route add default via {ROUTER}",
        ]:
            subprocess.run(["ip", *words.split()], check=True)
        on_host(host, "nft", FIREWALL % ("iifname inner ct state new accept;" if site == "nat" else ""))
        self.callback(subprocess.run, ["ip", "netns", "delete", office])
        self.callback(on_host, host, "ip", "link", "delete", "inner")
        self.callback(on_host, host, "nft", "delete table ip office")
        for setting in [
            "ipv4/ip_forward=1",
            "netfilter/nf_conntrack_tcp_loose=0",
            f"netfilter/nf_conntrack_tcp_timeout_established={IDLE_S}",
        ]:
            name, value = setting.split("=")
            on_host(host, "sh", "-c", f"echo {value} > /proc/sys/net/{name}")
        if site == "proxy":
            config = self.folder / f"tinyproxy{host}.conf"
            config.write_text(f"Port {PROXY_PORT}\nListen {ROUTER}\nConnectPort 443\nLogLevel Warning\n")
            self._run(host, "tinyproxy", "-d", "-c", str(config))

    def _start_nginx(self, host: int) -> None:
        folder = self.folder / f"nginx{host}"
        folder.mkdir()
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
        files = ["-keyout", folder / "nginx.key", "-out", folder / "nginx.crt"]
        subprocess.run([*request.split(), *files], check=True, capture_output=True)
        (folder / "nginx.conf").write_text(NGINX.format(folder=folder, port=PEER_PORT))
        self._run(host, "nginx", "-e", str(folder / "nginx.log"), "-c", str(folder / "nginx.conf"))

    def _run(self, host: int, *command: str) -> None:
        server = self.enter_context(subprocess.Popen(inside(host, *command), stdout=subprocess.DEVNULL))
        self.callback(server.kill)

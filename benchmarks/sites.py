"""Organisations on the private LAN, which stands for the internet: NAT routers, a proxy and a reverse proxy.

Needs Debian's conntrack, nginx-light, openssl and tinyproxy-bin.
"""

import json
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

from fedp2p.network.endpoints import PEER_PORT, STATUS_PORT
from tests.harness.federation import until
from tests.harness.lan import BEHIND_ROUTERS, NETWORK, HostPeer, address_of, inside, on_host

Site = Literal["open", "reverse proxy", "nat", "proxy"]
ROUTER, MACHINE = BEHIND_ROUTERS[1], BEHIND_ROUTERS[2]  # the same in every office, as they often are
PROXY_PORT = 3128
IDLE_S = 5  # after which a router forgets a connection
# Nothing comes in unasked, but for the benchmark's own looks at the status port.
FIREWALL = f"""
table ip office {{
  chain translate_in {{
    type nat hook prerouting priority -100; ip saddr {NETWORK[254]} tcp dport {STATUS_PORT} dnat to {MACHINE};
  }}
  chain translate_out {{ type nat hook postrouting priority 100; oifname eth0 masquerade; }}
  chain to_router {{ type filter hook input priority 0; iifname eth0 ct state != established drop; }}
  chain passing {{
    type filter hook forward priority 0; policy drop;
    ct state established accept; ct status dnat accept; %s
  }}
}}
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
    """One invite-only federation. Host 1 founds it. Leaving it stops the peers and takes the offices down."""

    def __init__(self, folder: Path, sites: Sequence[Site]) -> None:
        super().__init__()
        self.folder, self.sites = folder, dict(enumerate(sites, start=1))
        self.peers: dict[int, HostPeer] = {}

    def __enter__(self) -> "Organisations":
        for host, site in self.sites.items():
            if site in ("nat", "proxy"):
                self._build_office(host, site)
            elif site == "reverse proxy":
                self._start_nginx(host)
        return self

    def start(self, host: int, *flags: str, launcher: Sequence[str] = ()) -> HostPeer:
        site, state_dir = self.sites[host], self.folder / f"h{host}"
        flags += (f"--state-dir={state_dir}", f"--status=0.0.0.0:{STATUS_PORT}")
        if site == "reverse proxy":
            flags += (f"--listen=127.0.0.1:{PEER_PORT}", f"--advertise=https://{address_of(host)}")
        if host == 1:
            flags += ("--invite-only", "--name=h1")
        elif not state_dir.exists():
            until([self.peers[1]], bool, "the founder")
            flags += (f"--invitation={self.fedp2p(1, 'invite', f'h{host}')}",)
        peer = HostPeer(host, self.folder, *flags, launcher=[*self._on_its_machine(host), *launcher])
        self.peers[host] = self.enter_context(peer)
        return peer

    def fedp2p(self, host: int, *words: str) -> str:
        command = [sys.executable, "-m", "fedp2p", *words, f"--state-dir={self.folder / f'h{host}'}"]
        done = subprocess.run(
            inside(host, *self._on_its_machine(host), *command), capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def json(self, host: int, *words: str) -> Any:
        return json.loads(self.fedp2p(host, *words, "--json"))

    def forget_connections(self, host: int) -> None:
        subprocess.run(inside(host, "conntrack", "--flush"), check=True, capture_output=True)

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

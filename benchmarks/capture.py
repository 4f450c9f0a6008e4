"""What an eavesdropper on the private LAN's bridge sees. Needs tcpdump."""

import re
import signal
import struct
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from tests.harness.lan import BRIDGE

BUFFER_KIB = 256 * 1024
FLUSH_S = 1.5  # the kernel hands packets to tcpdump once a second
FILE_HEADER_BYTES = 24
PACKET_HEADER = struct.Struct("=8xI4x")
IP_AT = 14
IPV4, TCP = b"\x08\x00", 6
READABLE = re.compile(rb"[ -~]{8,}")


class Capture:
    """Captures while it is entered, and has its `traffic` afterwards."""

    def __init__(self, path: Path) -> None:
        self.traffic = b""
        self.dropped_packets = 0
        self._path = path
        self._command = ["tcpdump", "-n", "-Z", "root", "-i", BRIDGE, "-B", str(BUFFER_KIB), "-w", "-"]

    def __enter__(self) -> "Capture":
        with self._path.open("wb") as file:
            self._tcpdump = subprocess.Popen(self._command, stdout=file, stderr=subprocess.PIPE, text=True)
        assert self._tcpdump.stderr is not None
        assert any("listening on" in line for line in self._tcpdump.stderr), "tcpdump did not start"
        return self

    def __exit__(self, *_: object) -> None:
        time.sleep(FLUSH_S)
        self._tcpdump.send_signal(signal.SIGINT)
        counts = self._tcpdump.communicate()[1]
        self.dropped_packets = int(re.findall(r"(\d+) packets? dropped by kernel", counts)[0])
        self.traffic = _joined(_packets(self._path.read_bytes()))


def found(traffic: bytes, needles: Iterable[bytes]) -> list[bytes]:
    # Nearly all traffic is tensors, so a needle's readable part is first sought in the little that isn't.
    readable = b"\n".join(set(READABLE.findall(traffic)))
    return [
        needle
        for needle in needles
        if max(READABLE.findall(needle), key=len, default=b"") in readable and needle in traffic
    ]


def _packets(pcap: bytes) -> Iterator[bytes]:
    at = FILE_HEADER_BYTES
    while at < len(pcap):
        (length,) = PACKET_HEADER.unpack_from(pcap, at)
        at += PACKET_HEADER.size + length
        yield pcap[at - length : at]


def _joined(packets: Iterable[bytes]) -> bytes:
    """Each TCP stream in one piece, so that a text cut between two packets is found. Other packets whole."""
    streams: dict[bytes, list[bytes]] = defaultdict(list)
    for packet in packets:
        if packet[IP_AT - 2 : IP_AT] == IPV4 and packet[IP_AT + 9] == TCP:
            tcp_at = IP_AT + 4 * (packet[IP_AT] & 0x0F)
            hosts_and_ports = packet[IP_AT + 12 : IP_AT + 20] + packet[tcp_at : tcp_at + 4]
            streams[hosts_and_ports].append(packet[tcp_at + 4 * (packet[tcp_at + 12] >> 4) :])
        else:
            streams[b""].append(packet)
    return b"".join(piece for stream in streams.values() for piece in stream)

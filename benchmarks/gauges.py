"""What Linux counts about peers: memory, processor time, and bytes at a host's interface."""

import json
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil


class PeakMemory:
    """Call `sample` now and then. It reads the kernel's high-water marks, so no peak falls in between."""

    def __init__(self) -> None:
        self._peaks: dict[int, dict[int, int]] = defaultdict(dict)  # by peer, then by process

    @property
    def megabytes(self) -> list[float]:
        """For each peer, summed over its processes."""
        return [sum(peaks.values()) / 1e6 for peaks in self._peaks.values()]

    def sample(self, peer_pids: Iterable[int]) -> None:
        for pid in peer_pids:
            with suppress(psutil.Error, OSError):  # a process has just ended
                peer = psutil.Process(pid)
                for process in (peer, *peer.children(recursive=True)):
                    if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                        self._peaks[pid][process.pid] = 1024 * int(found[1])


def processor_seconds(processes: Iterable[psutil.Process]) -> float:
    return sum(times.user + times.system for times in (process.cpu_times() for process in processes))


def interface_megabytes(host: int) -> float:
    """Both directions together, since the host was made."""
    listing = subprocess.check_output(["ip", "-n", f"h{host}", "-json", "-stats", "link", "show", "eth0"])
    counters = json.loads(listing)[0]["stats64"]
    return (counters["rx"]["bytes"] + counters["tx"]["bytes"]) / 1e6

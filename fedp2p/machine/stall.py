"""Tells a process that waits for a core from one that is stopped, stuck or spinning."""

import time
from contextlib import suppress

import psutil

LONGEST_LOOK_S = 2.0  # a longer gap means that the watcher itself slept, as in a closed laptop


class Stall:
    """The time in which a process shows no progress, in two parts. Look about once a second."""

    def __init__(self, pid: int) -> None:
        self.starved_s = 0.0  # it could have run, but had no core
        self.own_s = 0.0  # it ran, slept or was stopped
        self._pid = pid
        self._looked_at, self._cpu_s = time.monotonic(), _activity(pid)[0]

    def look(self) -> None:
        now, (cpu_s, runnable) = time.monotonic(), _activity(self._pid)
        passed_s, used_s = min(now - self._looked_at, LONGEST_LOOK_S), max(0.0, cpu_s - self._cpu_s)
        if not psutil.LINUX:  # where a sleeping process is called running too
            runnable = int(used_s > 0)
        own_s = min(passed_s, used_s / runnable) if runnable else passed_s
        self.own_s += own_s
        self.starved_s += passed_s - own_s
        self._looked_at, self._cpu_s = now, cpu_s


def _activity(pid: int) -> tuple[float, int]:
    """The processor time of a process and its children, and how many of their threads want a core."""
    cpu_s, runnable = 0.0, 0
    with suppress(psutil.Error):
        parent = psutil.Process(pid)
        for process in (parent, *parent.children(recursive=True)):
            cpu_s += sum(process.cpu_times()[:4])
            for thread in process.threads() if psutil.LINUX else ():
                runnable += psutil.Process(thread.id).status() == psutil.STATUS_RUNNING
    return cpu_s, runnable

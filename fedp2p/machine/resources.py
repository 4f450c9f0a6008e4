"""What this machine has to train with, and how a process makes the most of it."""

import ctypes
import errno
import fcntl
import gc
import math
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import psutil

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8  # from malloc.h
CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def cores() -> int:
    """Physical cores that this process may use. Matrix products gain little from their second threads."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    physical = psutil.cpu_count(logical=False) or allowed
    quotas = [
        *_cgroup_limits("", "cpu.max"),
        *_cgroup_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    return min(allowed, max(2, physical), *(math.ceil(quota / period) for quota, period in quotas))


def available_memory_bytes() -> int:
    limits = [*_cgroup_limits("", "memory.max"), *_cgroup_limits("memory", "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().available, *(limit for (limit,) in limits)])


def memory_file() -> BinaryIO:
    """A nameless file to share with a child. On Linux it needs no room on any disk."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("fedp2p"), "r+b")
    return tempfile.TemporaryFile()


def sync_to_disk(descriptor: int) -> None:
    """On macOS, `fsync` leaves the data in the drive's own cache."""
    if hasattr(fcntl, "F_FULLFSYNC"):
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):  # as on a network share
                raise
    os.fsync(descriptor)


def keep_freed_memory(largest_bytes: int = 32 * 2**20) -> None:
    """glibc would otherwise hand each round's arrays back to the kernel, and fault them in again.

    Larger ones do go back, so they leave no gaps in the heap.
    """
    if libc := _glibc():
        libc.mallopt(M_MMAP_THRESHOLD, largest_bytes)
        libc.mallopt(M_TRIM_THRESHOLD, 128 * 2**20)
        libc.mallopt(M_ARENA_MAX, 1)  # or each thread would keep its own


def return_freed_memory() -> None:
    if libc := _glibc():
        libc.malloc_trim(0)


@contextmanager
def lasting_objects() -> Iterator[None]:
    """For large imports: the collector would search their objects for garbage again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def exit_with_parent() -> None:
    """The parent holds the other end of standard input and writes no more. It closes however that dies."""

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _cgroup_limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files, for each group around this process that sets a limit.

    Version 2 of cgroups has one tree for all controllers, whose name is empty.
    """
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            for folder in (CGROUPS / controller / one for one in (group, *group.parents)):
                with suppress(OSError, ValueError):  # no limit reads as "max" or -1, or has no file
                    numbers = [int(word) for file in files for word in (folder / file).read_text().split()]
                    if min(numbers) > 0:
                        yield numbers


def _glibc() -> ctypes.CDLL | None:
    libc = ctypes.CDLL(None)
    return libc if hasattr(libc, "malloc_trim") else None

"""What this machine has to train with."""

import os

import psutil


def cores() -> int:
    """Physical cores that this process may use. Matrix products gain little from their second threads."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    physical = psutil.cpu_count(logical=False) or allowed
    return min(allowed, max(2, physical))

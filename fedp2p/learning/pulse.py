"""A few counters in memory that a peer and its learner's process share, so neither waits for the other."""

import mmap

import numpy as np

FIELDS = 5
PULSE_BYTES = FIELDS * 8


class _Counter:
    def __init__(self, place: int) -> None:
        self._place = place

    def __get__(self, pulse: "Pulse", _: type) -> int:
        return int(pulse.counters[self._place])

    def __set__(self, pulse: "Pulse", value: int) -> None:
        pulse.counters[self._place] = value


class Pulse:
    # Written by the learner.
    ticks = _Counter(0)
    rows_done = _Counter(1)
    rows_total = _Counter(2)
    # Written by the peer.
    threads = _Counter(3)  # 0 leaves torch's choice
    abandoned = _Counter(4)  # 1 once nobody waits for the current call

    def __init__(self, descriptor: int = -1) -> None:
        """Over an open file of `PULSE_BYTES`, or else private to this process."""
        self.counters = np.frombuffer(mmap.mmap(descriptor, PULSE_BYTES), np.int64)

"""What happens between two batches: show progress, and heed the peer's wishes."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from fedp2p.learner.encoder.tokens import Positions, Tokens, batches_by_length, in_batches
from fedp2p.learner.process.channel import SharedCounters
from fedp2p.machine.resources import return_freed_memory
from fedp2p.model import Floats

BATCH_TOKENS = {"cpu": 1024, "cuda": 8192}
STEP_TOKENS = {"cpu": 512, "cuda": 8192}  # a gradient keeps every trained layer's activations
SLOT_POLL_SECONDS = 0.1


class Abandoned(Exception):
    """Nobody waits for this call any more."""


class BatchLoader:
    def __init__(self, shared: SharedCounters, device: torch.device) -> None:
        self._shared = shared
        self._batch_tokens = BATCH_TOKENS[device.type]
        self.step_tokens = STEP_TOKENS[device.type]

    def begin(self, rows: int) -> None:
        self._shared.rows_done, self._shared.rows_total = 0, rows
        self.tick()

    def tick(self, rows: int = 0) -> None:
        self._shared.ticks += 1
        self._shared.rows_done += rows
        if self._shared.abandoned:
            raise Abandoned
        if self._shared.threads not in (0, torch.get_num_threads()):
            torch.set_num_threads(self._shared.threads)

    def batches(self, rows: Sequence[Tokens], tokens: int = 0) -> Iterator[tuple[Positions, list[Tokens]]]:
        for positions in batches_by_length([len(row) for row in rows], tokens or self._batch_tokens):
            yield positions, [rows[position] for position in positions]
            self.tick(len(positions))

    def map(self, run: Callable[[list[Tokens]], torch.Tensor], rows: Sequence[Tokens]) -> Floats:
        def ticking(batch: list[Tokens]) -> Floats:
            result = run(batch).cpu().numpy()
            self.tick(len(batch))
            return result

        return in_batches(rows, self._batch_tokens, ticking)

    @contextmanager
    def trainer_slot(self, folder: Path | None, slots: int) -> Iterator[None]:
        """Wait until fewer than `slots` processes train. The kernel frees a dead process's slot."""
        if folder is None:
            yield
            return
        lock = self._acquire(folder, slots)
        try:
            yield
        finally:
            return_freed_memory()
            lock.release()

    def _acquire(self, folder: Path, slots: int) -> FileLock:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        locks = [FileLock(folder / f"{slot}.lock", mode=0o600) for slot in range(max(1, slots))]
        while True:
            for lock in locks:
                with suppress(Timeout):
                    lock.acquire(blocking=False)
                    return lock
            self.tick()
            time.sleep(SLOT_POLL_SECONDS)

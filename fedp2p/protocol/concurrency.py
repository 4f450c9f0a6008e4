"""The clock, and ways to wait. The clock is the event loop's, so a simulator can run it fast."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


def now() -> float:
    return asyncio.get_running_loop().time()


class Signal:
    """Wakes all who wait whenever something that they may care about has changed."""

    def __init__(self) -> None:
        self._waiters: dict[asyncio.Future[None], None] = {}  # a set that keeps its order

    def notify(self) -> None:
        for waiter in self._waiters:
            _wake(waiter)

    async def wait(self, timeout_s: float | None = None) -> None:
        loop = asyncio.get_running_loop()
        waiter = loop.create_future()
        timer = None if timeout_s is None else loop.call_later(timeout_s, _wake, waiter)
        self._waiters[waiter] = None
        try:
            await waiter
        finally:
            del self._waiters[waiter]
            if timer:
                timer.cancel()

    async def until(self, condition: Callable[[], object], timeout_s: float | None = None) -> bool:
        """Whether the condition came true in time."""
        deadline = None if timeout_s is None else now() + timeout_s
        while not condition():
            if deadline is not None and deadline - now() < 1e-6:
                return False
            await self.wait(None if deadline is None else deadline - now())
        return True

    async def run_unless(self, work: Coroutine[Any, Any, None], is_outdated: Callable[[], object]) -> bool:
        """Whether the work ended before it was outdated. If not, it is abandoned."""
        task = asyncio.create_task(work)
        task.add_done_callback(lambda _: self.notify())
        try:
            await self.until(lambda: task.done() or is_outdated())
            if task.done():
                task.result()
            return task.done()
        finally:
            abandon(task)


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


class TaskSet:
    """Background tasks that end with their owner. An unexpected error in one ends the owner too."""

    def __init__(self) -> None:
        self._running: dict[asyncio.Task[Any], None] = {}
        self._error: BaseException | None = None
        self._over = asyncio.Event()

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._running[task] = None
        task.add_done_callback(self._ended)
        return task

    def finish(self) -> None:
        self._over.set()

    async def supervise(self) -> None:
        """Wait for `finish`, an error or cancellation, then end all tasks."""
        try:
            await self._over.wait()
        finally:
            await self.stop()
        if self._error:
            raise self._error

    async def stop(self) -> None:
        while self._running:
            for task in self._running:
                task.cancel()
            await asyncio.wait(list(self._running))

    def _ended(self, task: asyncio.Task[Any]) -> None:
        del self._running[task]
        if not task.cancelled() and task.exception() and self._error is None:
            self._error = task.exception()
            self._over.set()


def abandon(task: asyncio.Task[Any]) -> None:
    """Stop a task whose result or error no longer matters."""
    task.cancel()
    task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())


async def together(*work: Coroutine[Any, Any, None]) -> None:
    """The first error ends the rest."""
    tasks = [asyncio.create_task(one) for one in work]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            abandon(task)

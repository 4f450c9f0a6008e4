"""A learner in a child process, so that a peer keeps answering while it trains. Imports no torch."""

import asyncio
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Concatenate, get_type_hints

from fedp2p.errors import BadInput
from fedp2p.learner.encoder import pretrained
from fedp2p.learner.process import channel
from fedp2p.learner.process.channel import COUNTER_BYTES, SharedCounters
from fedp2p.learner.process.environment import child_environment
from fedp2p.learner.settings import LearnerSettings
from fedp2p.machine.resources import memory_file
from fedp2p.machine.stall import Stall
from fedp2p.machine.working_folder import substitute_folder
from fedp2p.model import Doubles, Floats, Model, Shape
from fedp2p.protocol.rounds.backoff import FIRST_PATIENCE_S
from fedp2p.protocol.state.task import Task
from fedp2p.strategies.learner import Holdings, LearnerError, LocalResult, LocalTraining, P, T, Turn

PIECE_BYTES = 2**20  # the event loop gets a turn after each
HUNG_AFTER_S = 180.0  # of `stalled_s`, at which its owner ends a process


class TorchProcess:
    """A child that runs one worker's calls, in order. Once it is dead, make a new one."""

    def __init__(self) -> None:
        self._shared = SharedCounters()
        self._child: subprocess.Popen[bytes] | None = None
        self._socket: socket.socket | None = None
        self._closed = False
        self._turn = asyncio.Lock()
        self._exchange: asyncio.Task[Any] | None = None
        self._batches = 0  # at the last look
        self._stall: Stall | None = None
        self._excused_s = 0.0

    @property
    def alive(self) -> bool:
        return not self._closed and self._child is not None and self._child.poll() is None

    @property
    def busy(self) -> bool:
        return self._exchange is not None and not self._exchange.done()

    @property
    def pid(self) -> int | None:
        return None if self._child is None else self._child.pid

    @property
    def ticks(self) -> int:
        """Also grows with each second of waiting for a core, until a batch has had its time."""
        self._look()
        return self._shared.ticks + int(self._excused_s)

    @property
    def stalled_s(self) -> float:
        """How long a call has finished no batch, less its waits for a core. Ask about once a second."""
        self._look()
        return self._stall.own_s if self._stall else 0.0

    @property
    def progress(self) -> tuple[int, int]:
        """Rows done, and rows in all, of the current or last call."""
        total = self._shared.rows_total
        return min(self._shared.rows_done, total), total

    def set_threads(self, threads: int) -> None:
        """Applies from the next batch."""
        self._shared.threads = max(1, threads)

    async def host(self, worker_name: str, settings: LearnerSettings) -> None:
        """Start with a worker that is no learner, named as `module:Class`."""
        self._spawn()
        await self.call("host", worker_name, settings)

    async def close(self) -> None:
        """Kill the child, whatever it is doing: it holds nothing that must be saved."""
        self._closed = True
        if self._child is None or self._socket is None:
            return
        self._child.kill()
        if self._exchange is not None:
            await asyncio.wait([self._exchange])
        await asyncio.to_thread(self._child.wait)
        if self._child.stdin is not None:
            self._child.stdin.close()
        self._socket.close()

    def _look(self) -> None:
        if self._child is None or not self.busy or self._shared.ticks != self._batches:
            self._batches, self._stall = self._shared.ticks, None
        elif self._stall is None:
            self._stall = Stall(self._child.pid)
        else:
            before_s = self._stall.starved_s
            self._stall.look()
            if self._stall.own_s < FIRST_PATIENCE_S:
                self._excused_s += self._stall.starved_s - before_s

    def _spawn(self) -> None:
        if self._closed or self._child is not None:
            raise LearnerError("a learner's process starts only once")
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(False)
        with theirs, memory_file() as counters:
            counters.truncate(COUNTER_BYTES)
            threads, self._shared = self._shared.threads, SharedCounters(counters.fileno())
            self._shared.threads = threads
            descriptors = (theirs.fileno(), counters.fileno())
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", "fedp2p.learner.process.child", *map(str, descriptors)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=descriptors,
                process_group=0,  # out of reach of the terminal's Ctrl-C
                env=child_environment(),
                cwd=substitute_folder(),
            )

    async def call(self, name: str, *arguments: object) -> Any:
        async with self._turn:
            # A cancelled caller leaves its exchange running, so that the channel stays in step.
            if self._exchange is not None and not self._exchange.done():
                await asyncio.wait([self._exchange])
            if self._socket is None or not self.alive:
                raise LearnerError(self._obituary())
            self._shared.abandoned, self._stall = 0, None
            self._exchange = asyncio.create_task(_exchange(self._socket, channel.encode((name, arguments))))
            try:
                reply = await asyncio.shield(self._exchange)
            except asyncio.CancelledError:
                self._shared.abandoned = 1
                raise
            self._exchange = None
        if reply is None:
            await self.close()
            raise LearnerError(self._obituary())
        outcome, value = reply
        if outcome != "answer":
            raise BadInput(value) if outcome == "bad input" else LearnerError(value)
        return value

    def _obituary(self) -> str:
        if self._child is None:
            return "the learner's process has not been started"
        return f"the learner's process has ended (status {self._child.poll()}); it may have run out of memory"


class LearnerProcess(TorchProcess):
    """A `Learner`. Call `start` first."""

    def __init__(self, task: Task, model_folder: Path, settings: LearnerSettings) -> None:
        super().__init__()
        self._task, self._folder, self._settings = task, model_folder, settings
        self._shared.threads = settings.threads or 0

    async def start(self) -> Shape:
        self._spawn()
        try:
            digest = (
                await asyncio.to_thread(pretrained.digest, self._folder) if self._settings.cache_dir else ""
            )
            task = f"{type(self._task).__module__}:{type(self._task).__name__}"
            answer = await self.call("start", task, self._task.plan, self._folder, digest, self._settings)
        except BaseException:
            await self.close()
            raise
        return channel.restore(answer, Shape)

    async def prepare(
        self,
        texts: Sequence[str],
        labels: Sequence[str],
        extra_rows: int = 0,
        annotates: tuple[str, ...] | None = None,
        groups: Sequence[str] = (),
    ) -> Holdings:
        """Take this peer's rows, hold some back for validation, and run the frozen layers over all."""
        answer = await self.call("prepare", list(texts), list(labels), extra_rows, annotates, list(groups))
        return channel.restore(answer, Holdings)

    async def prepare_test(self, texts: Sequence[str]) -> None:
        await self.call("prepare_test", list(texts))

    async def clear_cache(self) -> None:
        """Of all but the rows given to `prepare`, whichever encoder or peer put them there."""
        await self.call("clear_cache")

    async def gradient(self, model: Model, turn: Turn) -> Floats:
        return channel.restore(await self.call("gradient", model, turn), Floats)

    async def train(self, model: Model, training: LocalTraining) -> LocalResult:
        return channel.restore(await self.call("train", model, training), LocalResult)

    async def score(self, model: Model, sample: Turn | None = None) -> Doubles:
        return channel.restore(await self.call("score", model, sample), Doubles)

    async def ask(self, call: Callable[Concatenate[Any, P], T], /, *arguments: P.args, **_: P.kwargs) -> T:
        answer: T = channel.restore(
            await self.call(call.__name__, *arguments), get_type_hints(call)["return"]
        )
        return answer


async def _exchange(sock: socket.socket, request: list[memoryview]) -> Any:
    """Send a call and return its reply, or None if the child is gone."""
    try:
        for buffer in request:
            for start in range(0, buffer.nbytes, PIECE_BYTES):
                await asyncio.get_running_loop().sock_sendall(sock, buffer[start : start + PIECE_BYTES])
                await asyncio.sleep(0)
        length = bytearray(channel.LENGTH.size)
        await _fill(sock, memoryview(length))
        header = bytearray(*channel.LENGTH.unpack(length))
        await _fill(sock, memoryview(header))
        reply, buffers = channel.decode(header)
        for buffer in buffers:
            await _fill(sock, buffer)
    except (OSError, MemoryError):
        return None
    return reply


async def _fill(sock: socket.socket, buffer: memoryview) -> None:
    while buffer.nbytes:
        if not (count := await asyncio.get_running_loop().sock_recv_into(sock, buffer[:PIECE_BYTES])):
            raise ConnectionResetError
        if buffer := buffer[count:]:
            await asyncio.sleep(0)

"""A process with torch: read a call, run it, send the answer. `TorchProcess` starts it."""

import errno
import os
import re
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, get_type_hints

from fedp2p.config.plan import Plan
from fedp2p.config.plug_in import PlugIn
from fedp2p.errors import BadInput, Failure
from fedp2p.learner.encoder.hub import NO_TELEMETRY
from fedp2p.learner.process import channel
from fedp2p.learner.process.channel import SharedCounters
from fedp2p.learner.settings import LearnerSettings
from fedp2p.learner.stock.verdict import check_early
from fedp2p.machine.resources import exit_with_parent, lasting_objects
from fedp2p.model import Model, Shape
from fedp2p.protocol.state.task import Task

NICENESS = 3  # half the weight of its peer, which must answer in time; 10 would leave a tenth on a busy host
GPU_ERROR = re.compile(r"(CUDA|cuDNN|HIP)( \w+)? error: .*")  # the driver's words, which hold no text


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(NICENESS)
    exit_with_parent()
    sock, shared = socket.socket(fileno=int(sys.argv[1])), SharedCounters(int(sys.argv[2]))
    with suppress(ConnectionError):
        call, arguments = _receive(sock)
        if call == "start":
            check_early(channel.restore(arguments[2], Path), arguments[3])
        with lasting_objects():
            from fedp2p.learner.device import tune_process  # imports torch: slow, so after the lines above
        tune_process()
        server = Server(shared)
        while True:
            _send(sock, server.answer(call, arguments))
            del arguments  # or a model would be held while the next one arrives
            call, arguments = _receive(sock)
    os._exit(0)


class Server:
    def __init__(self, shared: SharedCounters) -> None:
        self._shared = shared
        self._worker: object = None
        self._model_type = Model

    def answer(self, name: str, arguments: list[object]) -> tuple[channel.ReplyKind, object]:
        try:
            return "answer", self._run(name, arguments)
        except Failure as error:
            return "bad input" if isinstance(error, BadInput) else "failure", str(error)
        except OSError as error:
            remedy = "free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "check that folder"
            return "bad input", f"can't use {error.filename or 'the cache'} ({error.strerror}): {remedy}"
        except Exception as error:
            return "failure", _describe(name, error)

    def _run(self, name: str, arguments: list[object]) -> object:
        own: dict[str, Callable[..., object]] = {"start": self._start, "open": self._open, "host": self._host}
        method = own.get(name) or getattr(self._worker, name)
        # A task's worker needs no annotations where it overrides a call, so the first definition's count.
        definitions = [vars(kind)[name] for kind in type(self._worker).__mro__ if name in vars(kind)]
        hints = get_type_hints(definitions[-1] if definitions else method).values()
        kinds = [self._model_type if kind is Model else kind for kind in hints]
        return method(*map(channel.restore, arguments, kinds))

    def _start(
        self, task_name: str, plan: Plan, folder: Path, digest: str, settings: LearnerSettings
    ) -> Shape:
        from fedp2p.learner.worker import worker_for  # imports torch

        task: Task = resolve_name(task_name)(plan)
        self._model_type = task.model_type
        self._worker = worker = worker_for(task, folder, digest, settings, self._shared)
        return worker.shape()

    def _open(self, worker_name: str, file: PlugIn, seed: int, settings: LearnerSettings) -> None:
        """A task file's worker. Whatever its libraries print goes into the peer's log."""
        for variable in ("HF_HUB_DISABLE_PROGRESS_BARS", NO_TELEMETRY):
            os.environ.setdefault(variable, "1")
        self._worker = worker = resolve_name(worker_name)(file, seed, settings, self._shared)
        self._model_type = worker.model_type

    def _host(self, worker_name: str, settings: LearnerSettings) -> None:
        self._worker = resolve_name(worker_name)(settings, self._shared)


def _describe(call: str, error: Exception) -> str:
    """The kind of error and its place. Only a GPU's message is kept, since another might quote a text."""
    gpu = GPU_ERROR.match(str(error))
    if gpu and "out of memory" not in gpu[0]:
        return f"the GPU failed in {call} ({gpu[0]}): check its driver and torch's build, or use --device cpu"
    if isinstance(error, MemoryError) or "memory" in str(error).lower():
        return "the learner ran out of memory: lower --max-length, or use --tune lora or head"
    last = error.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    place = f" at {last.tb_frame.f_code.co_filename}:{last.tb_lineno}" if last else ""
    return f"the learner failed in {call}, with {type(error).__name__}{place}"


def _receive(sock: socket.socket) -> Any:
    length = bytearray(channel.LENGTH.size)
    _fill(sock, memoryview(length))
    header = bytearray(*channel.LENGTH.unpack(length))
    _fill(sock, memoryview(header))
    message, buffers = channel.decode(header)
    for buffer in buffers:
        _fill(sock, buffer)
    return message


def _fill(sock: socket.socket, buffer: memoryview) -> None:
    while buffer.nbytes:
        if not (count := sock.recv_into(buffer)):
            raise ConnectionResetError
        buffer = buffer[count:]


def _send(sock: socket.socket, message: object) -> None:
    for buffer in channel.encode(message):
        sock.sendall(buffer)


if __name__ == "__main__":
    main()

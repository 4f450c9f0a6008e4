"""The learner's process: read a call, run it, send the answer. `LearnerProcess` starts it."""

import errno
import os
import re
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, get_type_hints

from fedp2p.errors import BadInput, Failure
from fedp2p.learning import frames
from fedp2p.learning.pulse import Pulse
from fedp2p.machine import exit_with_parent, lasting_objects

NICENESS = 10
GPU_ERROR = re.compile(r"(CUDA|cuDNN|HIP)( \w+)? error: .*")  # the driver's words, which hold no text


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(NICENESS)
    exit_with_parent()
    channel, pulse = socket.socket(fileno=int(sys.argv[1])), Pulse(int(sys.argv[2]))
    with lasting_objects():
        from fedp2p.learning.device import tune_process  # imports torch: slow, so after the lines above
    tune_process()
    server = Server(pulse)
    with suppress(ConnectionError):
        while True:
            _send(channel, server.answer(*_receive(channel)))
    os._exit(0)


class Server:
    def __init__(self, pulse: Pulse) -> None:
        self._pulse = pulse
        self._worker: object = None

    def answer(self, name: str, arguments: list[object]) -> tuple[frames.Outcome, object]:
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
        if name != "start":
            method = getattr(self._worker, name)
            return method(*_restore_arguments(method, arguments))
        from fedp2p.learning.worker import Worker  # imports torch

        plan, folder, digest, settings = _restore_arguments(Worker.__init__, arguments)
        self._worker = worker = Worker(plan, folder, digest, settings, self._pulse)
        return worker.shape()


def _restore_arguments(function: Callable[..., object], arguments: list[object]) -> list[Any]:
    kinds = get_type_hints(function).values()
    return [frames.restore(argument, kind) for argument, kind in zip(arguments, kinds, strict=False)]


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


def _receive(channel: socket.socket) -> Any:
    length = bytearray(frames.LENGTH.size)
    _fill(channel, memoryview(length))
    header = bytearray(*frames.LENGTH.unpack(length))
    _fill(channel, memoryview(header))
    message, buffers = frames.decode(header)
    for buffer in buffers:
        _fill(channel, buffer)
    return message


def _fill(channel: socket.socket, buffer: memoryview) -> None:
    while buffer.nbytes:
        if not (count := channel.recv_into(buffer)):
            raise ConnectionResetError
        buffer = buffer[count:]


def _send(channel: socket.socket, message: object) -> None:
    for buffer in frames.encode(message):
        channel.sendall(buffer)


if __name__ == "__main__":
    main()

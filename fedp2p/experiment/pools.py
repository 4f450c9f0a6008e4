"""Where cells run: here, or on a Ray cluster. Each has a process of its own, so its death ends no other."""

import asyncio
import logging
import os
import socket
import sys
from asyncio.subprocess import PIPE
from contextlib import suppress
from typing import Protocol
from urllib.parse import urlsplit

import msgspec

from fedp2p.errors import BadInput, Failure
from fedp2p.experiment.job import Result
from fedp2p.learner.process.environment import child_environment
from fedp2p.machine.resources import available_memory_bytes, cores
from fedp2p.machine.working_folder import substitute_folder

log = logging.getLogger(__name__)

CELL_BYTES = 2 * 2**30  # of memory, unless it trains every weight or runs as processes
CONNECT_S = 10.0
LONGEST_LINE_BYTES = 2**24


class Pool(Protocol):
    cores: int  # of one machine

    def room(self, threads: int) -> int:
        """How many cells can run at once."""

    async def run(self, job: bytes, threads: int, name: str) -> bytes:
        """A `Job` in, and a `Result` out, as JSON."""


class LocalPool:
    def __init__(self) -> None:
        self.cores = cores()

    def room(self, threads: int) -> int:
        return max(1, min(self.cores // threads, available_memory_bytes() // CELL_BYTES))

    async def run(self, job: bytes, threads: int, name: str) -> bytes:
        return await _in_child(job, name)


class RayPool:
    def __init__(self, address: str, device: str | None) -> None:
        if device and device.startswith("cuda:") and device != "cuda:0":
            raise BadInput(f"--device {device} can't go with --ray, which gives each cell a GPU: use cuda")
        try:
            import ray
        except ImportError as error:
            raise BadInput("--ray needs Ray, here and on the cluster: pip install 'fedp2p[ray]'") from error
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        try:
            if (place := urlsplit(f"//{address.removeprefix('ray://')}")).port:  # Ray would try for minutes
                socket.create_connection((place.hostname, place.port), CONNECT_S).close()
            ray.init(address, logging_level=logging.ERROR)
        except Exception as error:  # Ray raises many kinds
            raise Failure(f"can't use the Ray cluster at {address}: {str(error).strip():.200}") from error
        self._task = ray.remote(_on_ray_worker)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
        with_gpus = [node for node in nodes if node.get("GPU", 0) >= 1]
        # A cell takes a GPU if it sees one, so Ray must hand them out, or all would take the first.
        self._gpus = int(bool(with_gpus) if device in (None, "auto") else device != "cpu")
        self._nodes = with_gpus if self._gpus and with_gpus else nodes
        self.cores = max(1, *(int(node.get("CPU", 0)) for node in self._nodes))

    def room(self, threads: int) -> int:
        def cells_on(node: dict[str, float]) -> int:
            by_cores = int(node.get("CPU", 0)) // threads
            return min(by_cores, int(node.get("GPU", by_cores))) if self._gpus else by_cores

        return max(1, sum(map(cells_on, self._nodes)))

    async def run(self, job: bytes, threads: int, name: str) -> bytes:
        from ray.exceptions import RayError

        try:
            task = self._task.options(num_cpus=min(threads, self.cores), num_gpus=self._gpus)
            answer: bytes = await task.remote(job, name, self._gpus)
        except RayError as error:
            return _failed(f"Ray could not run it: {str(error).strip()[-300:]}")
        return answer


def _on_ray_worker(job: bytes, name: str, gpus: int) -> bytes:
    return asyncio.run(_in_child(job, name, hide_gpus=not gpus))


async def _in_child(job: bytes, name: str, *, hide_gpus: bool = False) -> bytes:
    environment = child_environment() | ({"CUDA_VISIBLE_DEVICES": ""} if hide_gpus else {})
    command = [sys.executable, "-P", "-m", "fedp2p.experiment.child"]
    child = await asyncio.create_subprocess_exec(
        *command,
        stdin=PIPE,
        stdout=PIPE,
        stderr=PIPE,
        env=environment,
        cwd=substitute_folder(),
        limit=LONGEST_LINE_BYTES,
    )
    assert child.stdin and child.stdout and child.stderr
    try:
        child.stdin.write(job + b"\n")
        answer, _ = await asyncio.gather(child.stdout.read(), _pass_on(child.stderr, name))
        status = await child.wait()
    finally:
        child.stdin.close()
        with suppress(ProcessLookupError):
            child.kill()
        await child.wait()
    if status or not answer:
        return _failed(f"its process ended with status {status}; it may have run out of memory")
    return answer


async def _pass_on(lines: asyncio.StreamReader, name: str) -> None:
    async for line in lines:
        log.info("%s: %s", name, line.decode(errors="replace").rstrip())


def _failed(reason: str) -> bytes:
    return msgspec.json.encode(Result(error=reason))

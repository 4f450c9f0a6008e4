"""A running peer."""

import asyncio
import logging
import random
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace

from aiohttp import web

from fedp2p.config.plan import Plan
from fedp2p.daemon.checkpointer import Checkpointer
from fedp2p.daemon.evaluator import Evaluator, Subject
from fedp2p.daemon.membership.enrolment import enrol
from fedp2p.daemon.membership.network import CopiedIdentity, Network
from fedp2p.daemon.planning.adoption import Adoption
from fedp2p.daemon.progress_log import LastLine, tell_how_to_use
from fedp2p.daemon.reporter import Reporter
from fedp2p.daemon.settings import Settings
from fedp2p.daemon.startup import Resources, acquire
from fedp2p.daemon.supervisor import LearnerSupervisor
from fedp2p.daemon.versions.wiring import Versions
from fedp2p.daemon.watcher import watch_commands, watch_node
from fedp2p.errors import Failure
from fedp2p.machine.resources import keep_freed_memory
from fedp2p.network.endpoints import EVERY_INTERFACE, Endpoint
from fedp2p.network.wire import Meter
from fedp2p.protocol.concurrency import Signal, TaskSet, now
from fedp2p.protocol.environment import Environment
from fedp2p.protocol.node import Node, PeerInfo
from fedp2p.protocol.state.state import State
from fedp2p.status.server import serve_status
from fedp2p.storage import registry
from fedp2p.storage.files import private_folder

log = logging.getLogger(__name__)

EMBEDDED_STOP_S = 0.1  # a thread's event can't wake the loop
NUDGE_EVERY_S = 0.5
SHORTEST_LINGER_S = 2.0  # under --exit-when-done, so that whoever polls the status sees the end
LONGEST_LINGER_S = 120.0  # for members that are still fetching the final model
ROUND_ARRAY_BYTES = 2**21  # a step of adapters needs less, and the matrices of a solved head more
ENDED = ("done", "failed")


@dataclass(frozen=True)
class Embedding:
    """For a peer in another program's thread, which leaves that program's signals, log and memory alone."""

    stop: threading.Event
    on_url: Callable[[str], None]  # of the status port, once that listens


def run_peer(plan: Plan, settings: Settings, embedding: Embedding | None = None) -> None:
    last_line = LastLine()
    if embedding is None:
        logging.getLogger().addHandler(last_line)
    adoption = Adoption(settings)
    with acquire(plan, settings) as resources:
        if embedding is None:
            keep_freed_memory(ROUND_ARRAY_BYTES)
        while (has_model := asyncio.run(_run(resources, adoption, embedding))) is None:
            adoption.take(resources.choice, resources.use)
    if has_model and not settings.task_file and not last_line.tells_how_to_use:
        tell_how_to_use(settings.state_dir)


async def _run(resources: Resources, adoption: Adoption, embedding: Embedding | None) -> bool | None:
    """Whether it leaves a model to use. None if it must run again, under another id or plan."""
    peer = Peer(resources, adoption)
    try:
        await peer.run(embedding)
    except CopiedIdentity:
        log.warning("another peer runs from a copy of this state folder, so this one becomes a new member")
        resources.folder.boot_again(as_a_copy=True)
        settings = replace(resources.settings, joining=None)
        resources.enrolment = enrol(settings, resources.folder, resources.choice, is_a_copy=True)
    else:
        if peer.told_to_stop or not adoption.pending:
            return peer.checkpointer.has_model
        resources.folder.boot_again()
    if peer.node.state:  # a run began while it stopped, and binds it to its plan
        adoption.pending = None
    return None


class Peer:
    def __init__(self, resources: Resources, adoption: Adoption) -> None:
        self.told_to_stop, settings = False, resources.settings
        self._resources, self._settings = resources, settings
        self._tasks = TaskSet()
        self._meter = Meter()
        self._changed = changed = Signal()
        self._network = Network(resources, self._meter, adoption, self._tasks.finish)
        finished: list[State] = []
        self.node = self._new_node(finished.append)
        # The learner does without its own cache on a full disk, so only one that the user named must exist.
        lock_dir = private_folder(cache) if (cache := settings.learner.cache_dir) else resources.folder.path
        self._supervisor = supervisor = LearnerSupervisor(resources, self.node, changed)
        self.checkpointer = Checkpointer(resources, self.node, finished, changed)
        self._versions = Versions(resources, self.node, supervisor, self.checkpointer, self._meter, changed)
        resources.folder.checkpoint = None  # so that its memory is freed as rounds pass
        versions = self._versions
        served = Subject(versions.state_to_score, versions.answerer.model_for, lambda: versions.fitter.fitted)
        self._evaluator = Evaluator(self.node, supervisor, served, lock_dir, changed)
        self._reporter = Reporter(
            self.node,
            resources,
            self._supervisor,
            self.checkpointer,
            self._evaluator,
            self._meter,
            self._versions,
            self._network,
        )

    async def run(self, embedding: Embedding | None = None) -> None:
        """Until a signal, the end of the job under --exit-when-done, a plan to take, or a failure."""
        settings, tasks = self._settings, self._tasks
        if embedding:
            tasks.start(self._stop_when_set(embedding.stop))
        else:
            self._listen_for_stop()
        async with AsyncExitStack() as closing:
            closing.push_async_callback(self._network.close)
            self._network.start(self.node, tasks, asks_in_terminal=not embedding)
            closing.push_async_callback((await self._serve_status(embedding)).cleanup)
            closing.push_async_callback(self.checkpointer.save)
            closing.push_async_callback(self.node.leave)
            tasks.start(self.node.run())
            tasks.start(self._supervisor.run())
            tasks.start(self.checkpointer.run())
            tasks.start(self._evaluator.run())
            self._versions.start(tasks)
            tasks.start(self._reporter.run())
            tasks.start(watch_node(self.node, self._changed))
            tasks.start(watch_commands(settings.state_dir, self._changed))
            if settings.exit_when_done:
                tasks.start(self._stop_when_done())
            await tasks.supervise()
        if self.checkpointer.problem:
            raise Failure(self.checkpointer.problem)

    def _new_node(self, on_finished: Callable[[State], None]) -> Node:
        resources, settings = self._resources, self._settings
        transport, host = self._network.member.transport, settings.listen
        info = PeerInfo(
            name=settings.name,
            has_data=resources.rows.dataset is not None,
            secret_key=resources.enrolment.keys.mask_key,
            boot=resources.folder.identity.boot,
            plan_fields=resources.choice.fields,
            on_loopback=host.is_loopback and not (settings.dial_out_only or settings.advertise),
        )
        environment = Environment(
            transport,
            resources.folder.journal,
            asyncio.to_thread,
            random.Random(),
            random.SystemRandom(),
            resources.is_closed,
            transport.sign,
            transport.verify,
        )
        saved = resources.folder.checkpoint.state if resources.folder.checkpoint else None
        if change := resources.plan_change:
            log.warning("%s, so the next version waits for the members to be here with this plan", change)
        elif saved:
            log.info("resuming from round %d", saved.progress.round)
        return Node(info, resources.rules, settings.min_peers, environment, saved, on_finished, bool(change))

    async def _serve_status(self, embedding: Embedding | None) -> web.AppRunner:
        settings, sock = self._settings, self._resources.status_socket.dup()
        host, port = sock.getsockname()[:2]
        named = [one.host for one in (settings.status, settings.advertise) if one]
        runner = await serve_status(
            sock,
            self._reporter.status,
            self._versions.answerer.score,
            self._versions.answerer.meter,
            remote_predict=self._predicts_for_others,
            host_names=[*named, *settings.allowed_hosts],
            token=settings.token,
        )
        url = f"http://{Endpoint('127.0.0.1' if host in EVERY_INTERFACE else host, port)}"
        registry.register(settings.state_dir, url)
        if embedding:
            embedding.on_url(url)
        to_whom = ", and on every interface to anyone" if host in EVERY_INTERFACE else ""
        listening = Endpoint(*self._resources.peer_socket.getsockname()[:2])
        reach = "only dials out" if settings.dial_out_only else f"listens on {listening}"
        log.info("%s %s; status and dashboard at %s%s", settings.name, reach, url, to_whom)
        return runner

    def _predicts_for_others(self) -> bool:
        """An own head's scores give its rows away, so they go only to those whom the user has in mind."""
        settings, head = self._settings, self._versions.answerer.head
        is_private = head is not None and head.holds_rows and settings.token is None
        return settings.predict_for_others or not (settings.ways.key or settings.invite_only or is_private)

    def _listen_for_stop(self) -> None:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._stop)
        if self._settings.exit_with_stdin:
            loop.add_reader(sys.stdin, self._stdin_ended)

    async def _stop_when_set(self, stop: threading.Event) -> None:
        while not stop.is_set():
            await asyncio.sleep(EMBEDDED_STOP_S)
        self._stop()

    def _stdin_ended(self) -> None:
        asyncio.get_running_loop().remove_reader(sys.stdin)  # or it would fire without pause while leaving
        self._stop()

    def _stop(self) -> None:
        self.told_to_stop = True
        self._tasks.finish()

    async def _stop_when_done(self) -> None:
        while True:
            await self._changed.until(self._has_ended)
            done_at = now()
            while not await self._changed.until(lambda: not self._has_ended(), NUDGE_EVERY_S):
                situation, behind = self._reporter.situation(), await self.node.update_stragglers()
                if now() - done_at > (LONGEST_LINGER_S if behind else SHORTEST_LINGER_S):
                    if situation.phase == "failed":
                        raise Failure(situation.detail)
                    return self._tasks.finish()

    def _has_ended(self) -> bool:
        """A member that is preparing will ask for another run, and needs this peer's rows in it."""
        if self.node.me.phase not in ENDED or any(one.preparing for one in self.node.live_members):
            return False
        return self._reporter.situation().phase in ENDED

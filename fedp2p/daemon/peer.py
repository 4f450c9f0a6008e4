"""A running peer."""

import asyncio
import logging
import random
import signal
import socket
import sys
from contextlib import AsyncExitStack
from pathlib import Path

from aiohttp import web

from fedp2p.daemon.appraiser import Appraiser
from fedp2p.daemon.keeper import Keeper
from fedp2p.daemon.narrator import LastLine, narrate, tell_how_to_use
from fedp2p.daemon.presence import own_addresses, stay_present
from fedp2p.daemon.reporter import Reporter
from fedp2p.daemon.saver import Saver
from fedp2p.daemon.startup import Resources, acquire
from fedp2p.errors import Failure
from fedp2p.machine import keep_freed_memory
from fedp2p.network.client import HttpTransport
from fedp2p.network.endpoints import EVERY_INTERFACE, Endpoint
from fedp2p.network.server import PeerServer
from fedp2p.network.tls import tls_from
from fedp2p.network.traffic import Meter
from fedp2p.plan import Plan, shared_fields
from fedp2p.privacy.statement import OPEN
from fedp2p.protocol.membership.greeter import CopiedIdentity
from fedp2p.protocol.node import Node, Profile
from fedp2p.protocol.surroundings import Surroundings
from fedp2p.protocol.waiting import Errands, now
from fedp2p.settings import Settings
from fedp2p.status.server import serve_status
from fedp2p.storage import registry
from fedp2p.storage.files import private_folder
from fedp2p.storage.key import fingerprint

log = logging.getLogger(__name__)

CHECK_S = 0.5
SHORTEST_LINGER_S = 2.0  # under --exit-when-done, so that whoever polls the status sees the end
LONGEST_LINGER_S = 120.0  # for members that are still fetching the final model


def run_peer(plan: Plan, settings: Settings) -> None:
    last_line = LastLine()
    logging.getLogger().addHandler(last_line)
    with acquire(plan, settings) as resources:
        keep_freed_memory()
        while (has_model := asyncio.run(_run(resources, settings))) is None:
            resources.folder.become_another_member()
    if has_model and not last_line.tells_how_to_use:
        tell_how_to_use(settings.state_dir)


async def _run(resources: Resources, settings: Settings) -> bool | None:
    """Whether it leaves a model to use. None if it must run again under another id."""
    peer = Peer(resources, settings)
    try:
        await peer.run()
    except CopiedIdentity as address:
        log.warning(
            "the peer at %s runs from a copy of this state folder, so this one joins as a new member", address
        )
        return None
    return peer.saver.has_model


class Peer:
    def __init__(self, resources: Resources, settings: Settings) -> None:
        self._resources, self._settings = resources, settings
        self._errands = Errands()
        self._listening = Endpoint(*resources.peer_socket.getsockname()[:2])
        self._tls = tls_from(settings.key) if settings.key else None
        self._meter = Meter()
        self._transport = HttpTransport(self._tls.client if self._tls else None, self._meter)
        self.node = self._new_node()
        context = self.node.context
        self.saver = Saver(resources, context)
        if checkpoint := resources.folder.checkpoint:
            log.info("resuming from round %d", checkpoint.state.progress.round)
            context.chain.hold(checkpoint.state)
            resources.folder.checkpoint = None  # the chain lets go of it as rounds pass
        # The learner does without its own cache on a full disk, so only one that the user named must exist.
        named_cache = settings.learner.cache_dir and private_folder(settings.learner.cache_dir)
        self._keeper = Keeper(resources, settings, context)
        self._appraiser = Appraiser(
            context, self._keeper, resources.test, named_cache or resources.folder.path
        )
        self._reporter = Reporter(
            self.node,
            resources,
            self._keeper,
            self.saver,
            self._appraiser,
            self._meter,
        )

    async def run(self) -> None:
        """Until a signal, the end of the job under --exit-when-done, or a failure."""
        settings, errands = self._settings, self._errands
        self._listen_for_stop()
        async with AsyncExitStack() as closing:
            closing.push_async_callback(self._transport.close)
            closing.push_async_callback((await self._serve_status()).cleanup)
            closing.push_async_callback(self.saver.save)
            closing.push_async_callback(self.node.heartbeat.leave)
            for address in (*map(str, settings.join), *self._resources.folder.addresses):
                self.node.greeter.suggest(address, kept=True)
            peer_socket = closing.enter_context(self._resources.peer_socket.dup())  # it may be needed again
            server = PeerServer(self.node.handle, self._meter)
            errands.start(server.serve(peer_socket, self._tls.server if self._tls else None))
            errands.start(self.node.run())
            errands.start(stay_present(self.node, settings, self._listening))
            errands.start(self._keeper.run())
            errands.start(self.saver.run())
            errands.start(self._appraiser.run())
            errands.start(narrate(self._reporter.status, lambda: self.saver.has_model, settings.state_dir))
            if settings.exit_when_done:
                errands.start(self._stop_when_done())
            await errands.supervise()
        if self.saver.problem:
            raise Failure(self.saver.problem)

    def _new_node(self) -> Node:
        resources, settings = self._resources, self._settings
        plan, identity = resources.rules.plan, resources.folder.identity
        profile = Profile(
            name=settings.name,
            addresses=own_addresses(settings, self._listening),
            has_data=resources.dataset is not None,
            secret_key=identity.secret_key,
            boot=identity.boot,
            plan_fields=shared_fields(
                plan, resources.provenance.model_digest, resources.provenance.reading_digest
            ),
            model_name=Path(plan.model).name[:100],
            instance=random.SystemRandom().getrandbits(60),
        )
        surroundings = Surroundings(
            self._transport,
            resources.folder.journal,
            asyncio.to_thread,
            random.Random(),
            random.SystemRandom(),
            closed=bool(self._tls),
        )
        return Node(profile, resources.rules, settings.min_peers, surroundings)

    async def _serve_status(self) -> web.AppRunner:
        settings, sock = self._settings, self._resources.status_socket.dup()
        host, port = sock.getsockname()[:2]
        names = [socket.gethostname(), f"{socket.gethostname()}.local", settings.status.host]
        runner = await serve_status(
            sock,
            self._reporter.status,
            self._keeper.predict,
            remote_predict=settings.predict_for_others or not settings.key,
            host_names=[*names, *([settings.advertise.host] if settings.advertise else [])],
        )
        url = f"http://{Endpoint('127.0.0.1' if host in EVERY_INTERFACE else host, port)}"
        registry.register(settings.state_dir, url)
        log.info("%s listens on %s; status and dashboard at %s", settings.name, self._listening, url)
        if settings.key:
            log.info("this federation is closed, with key %s", fingerprint(settings.key))
        else:
            log.warning(OPEN)
        return runner

    def _listen_for_stop(self) -> None:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._errands.finish)
        if self._settings.exit_with_stdin:
            loop.add_reader(sys.stdin, self._stdin_ended)

    def _stdin_ended(self) -> None:
        asyncio.get_running_loop().remove_reader(sys.stdin)  # or it would fire without pause while leaving
        self._errands.finish()

    async def _stop_when_done(self) -> None:
        context = self.node.context
        done_at = now()
        while True:
            await asyncio.sleep(CHECK_S)
            # A member that is preparing will ask for another run, and needs this peer's rows in it.
            status = self._reporter.status()
            if status.state not in ("done", "failed") or any(m.preparing for m in context.table.live):
                done_at = now()
                continue
            behind = [
                m
                for m in context.table.others
                if context.table.entries[m.id].position != context.chain.position
            ]
            await context.survey(behind)
            if now() - done_at > (LONGEST_LINGER_S if behind else SHORTEST_LINGER_S):
                if status.state == "failed":
                    raise Failure(status.detail)
                return self._errands.finish()

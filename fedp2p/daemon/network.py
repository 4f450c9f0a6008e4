"""How a peer reaches the others: openly, under a shared key, or with a certificate of its own."""

import logging
import socket

from fedp2p.daemon.discovery import advertise, own_addresses
from fedp2p.daemon.invited.network import InvitedNetwork
from fedp2p.daemon.settings import Settings
from fedp2p.daemon.startup import Resources
from fedp2p.network.client import HttpTransport
from fedp2p.network.endpoints import Endpoint
from fedp2p.network.server import PeerServer
from fedp2p.network.tls import tls_from
from fedp2p.network.wire import Meter
from fedp2p.privacy.statement import OPEN
from fedp2p.protocol.concurrency import Signal, TaskSet
from fedp2p.protocol.node import Node
from fedp2p.storage.key import fingerprint
from fedp2p.storage.state_folder import StateFolder

log = logging.getLogger(__name__)


class DirectNetwork:
    """Every member dials every other."""

    certified, status, warnings = False, None, ()

    def __init__(self, settings: Settings, sock: socket.socket, folder: StateFolder, meter: Meter) -> None:
        self._settings, self._socket, self._folder, self._meter = settings, sock, folder, meter
        self._listening = Endpoint(*sock.getsockname()[:2])
        self._tls = tls_from(settings.key) if settings.key else None
        self.closed = bool(self._tls)
        self.transport = HttpTransport(self._tls.client if self._tls else None, meter)
        self.addresses = own_addresses(settings, self._listening)
        self.reach = f"listens on {self._listening}"
        self.secret_key = folder.identity.secret_key

    async def run(self, node: Node) -> None:
        """Until cancelled."""
        settings, tasks = self._settings, TaskSet()
        if settings.key:
            log.info("this federation is closed, with key %s", fingerprint(settings.key))
        else:
            log.warning(OPEN)
        for address in (*map(str, settings.join), *self._folder.addresses):
            node.heard_of(address)
        with self._socket.dup() as sock:  # the original may be needed again
            server = PeerServer(node.handle, self._meter)
            tasks.start(server.serve(sock, self._tls.server if self._tls else None))
            tasks.start(advertise(node, settings, self._listening))
            await tasks.supervise()

    async def close(self) -> None:
        await self.transport.close()


Network = DirectNetwork | InvitedNetwork


def open_network(resources: Resources, settings: Settings, meter: Meter, changed: Signal) -> Network:
    if settings.invite_only:
        return InvitedNetwork(settings, resources.peer_socket, resources.choice, meter, changed)
    return DirectNetwork(settings, resources.peer_socket, resources.folder, meter)

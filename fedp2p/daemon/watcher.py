"""A peer's parts wait on one signal, and each notifies it after changing what another waits for.

This module does so for the node, and for the commands that change the state folder.
"""

import asyncio
from pathlib import Path

from fedp2p.protocol.concurrency import Signal
from fedp2p.protocol.node import Node
from fedp2p.storage.commands import commands_stamp

WATCH_S = 0.2  # by looking, since a folder that is shared with a container or a network may send no events


async def watch_node(node: Node, changed: Signal) -> None:
    await node.until(changed.notify)  # it is called at each change, and never comes true


async def watch_commands(state_dir: Path, changed: Signal) -> None:
    seen: object = None
    while True:
        if (stamp := commands_stamp(state_dir)) != seen:
            seen = stamp
            changed.notify()
        await asyncio.sleep(WATCH_S)

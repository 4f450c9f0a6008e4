"""How a user's command reaches a peer: by a change to its state folder, which only that user can write to.

What needs no peer, such as `models use` or `remove`, changes its record, under that record's lock. What only
a running peer can do is left as an order, which stays until it has a reply. Either way the command is on disk
before the peer hears of it, and the peer hears by watching `commands_stamp`.
"""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from fedp2p.errors import BadInput, Failure
from fedp2p.storage import table
from fedp2p.storage.files import Damaged, private_folder, read_record, stamp, write_record
from fedp2p.storage.versions import VERSIONS

FORMAT = 2
ORDERS = "orders"
POLL_S = 0.05


class Order(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    erase: bool = False
    without: tuple[str, ...] = ()  # names
    fewer_rows: bool = False


class CommandReply(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    lines: tuple[str, ...] = ()
    exit_status: int = 0  # if not 0, the one line is the error


def commands_stamp(state_dir: Path) -> object:
    """Of all that a command can change, but for the register, which the network watches."""
    return [stamp(state_dir / name) for name in (ORDERS, VERSIONS, table.SERVING.name)]


def send_order(state_dir: Path, order: Order, peer_runs: Callable[[], object]) -> tuple[str, ...]:
    """Waits for the peer's reply. Raises what the peer raised."""
    path = private_folder(state_dir / ORDERS) / f"{secrets.token_hex(8)}.order"
    write_record(path, order)
    try:
        while (reply := read_record(path.with_suffix(".reply"), CommandReply, FORMAT)) is None:
            if not peer_runs():
                raise Failure("the peer stopped before it answered: start it, and give this command again")
            time.sleep(POLL_S)
    finally:
        path.unlink(missing_ok=True)
        path.with_suffix(".reply").unlink(missing_ok=True)
    if reply.exit_status:
        raise (BadInput if reply.exit_status == BadInput.exit_status else Failure)(reply.lines[0])
    return reply.lines


def waiting_orders(state_dir: Path) -> Iterator[tuple[Path, Order]]:
    for path in sorted((state_dir / ORDERS).glob("*.order")):
        with suppress(Damaged, BadInput):
            if not path.with_suffix(".reply").exists() and (order := read_record(path, Order, FORMAT)):
                yield path, order


def send_reply(order_path: Path, reply: CommandReply) -> None:
    write_record(order_path.with_suffix(".reply"), reply)
    order_path.unlink(missing_ok=True)

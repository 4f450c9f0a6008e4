"""Asks in the terminal whether to train with the peers that wait. One key answers."""

import asyncio
import os
import sys
import termios
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from fedp2p.errors import printable
from fedp2p.network.admission.strangers import Stranger
from fedp2p.protocol.concurrency import now
from fedp2p.status.wording import WHAT_A_YES_GIVES

LOOK_S = 0.1
REACTION_S = 0.7  # a key that comes sooner after a question has changed was meant for the one before
MAX_LISTED = 32


def has_terminal() -> bool:
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()) and _is_in_front()


async def keep_asking(pending: Callable[[], list[Stranger]], accept: Callable[[Stranger], None]) -> None:
    """Until cancelled. A peer that was declined is not asked about again, and stays pending."""
    declined: set[str] = set()

    def waiting() -> list[Stranger]:
        return [one for one in pending() if one.fingerprint not in declined][:MAX_LISTED] * _is_in_front()

    while True:
        await asyncio.sleep(LOOK_S)
        if waiting():
            with _single_keys() as typed:
                key, asked = await _answer(waiting, typed)
            chosen = asked if key == "a" else asked[int(key) - 1 :][:1] if key.isdecimal() else asked[:1]
            for one in chosen:
                (declined.add(one.fingerprint) if key == "n" else accept(one))
                _say(f"{'Declined' if key == 'n' else 'Accepted'} {one.name} ({one.fingerprint}).")


async def _answer(waiting: Callable[[], list[Stranger]], typed: list[str]) -> tuple[str, list[Stranger]]:
    """The key, and the peers of the question that it answers. None if they have all gone."""
    asked: list[Stranger] = []
    earlier, asked_at = asked, now()
    while current := waiting():
        if {one.fingerprint for one in current} != {one.fingerprint for one in asked} and (
            not asked or now() - asked_at > 2 * REACTION_S
        ):
            earlier, asked, asked_at = asked, current, now()
            _ask(asked)
        await asyncio.sleep(LOOK_S)
        while typed:
            if (key := typed.pop(0).lower()) in "yna123456789":
                return key, earlier if earlier and now() - asked_at < REACTION_S else asked
    return "n", []


def _ask(asked: list[Stranger]) -> None:
    _say("")
    for number, one in enumerate(asked, start=1):
        _say(f"  {number}. {one.name} ({one.fingerprint}), at {one.address}")
    _say(WHAT_A_YES_GIVES)
    more = f", a for all {len(asked)}, or another's number" if len(asked) > 1 else ""
    _say(f"Train with {asked[0].name} ({asked[0].fingerprint})? Press y or n{more}.")


def _say(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)


def _is_in_front() -> bool:
    """A job in the background would be stopped for touching its terminal."""
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:
        return sys.stdin.isatty()  # one with no job control, unless it has hung up


@contextmanager
def _single_keys() -> Iterator[list[str]]:
    """The list fills with the keys that are pressed. What was typed ahead is dropped."""
    terminal, loop, typed = sys.stdin.fileno(), asyncio.get_running_loop(), list[str]()

    def read() -> None:
        with suppress(OSError):
            typed.extend(os.read(terminal, 64).decode("ascii", "ignore") if _is_in_front() else "")

    before = termios.tcgetattr(terminal)
    tty.setcbreak(terminal)
    loop.add_reader(terminal, read)
    try:
        yield typed
    finally:
        loop.remove_reader(terminal)
        if _is_in_front():
            termios.tcsetattr(terminal, termios.TCSAFLUSH, before)

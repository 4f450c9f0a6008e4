"""`fedp2p status`: show one peer, or every peer on this machine."""

import argparse
import json
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import msgspec
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from fedp2p.errors import Failure, printable
from fedp2p.status import terminal
from fedp2p.status.client import base_url, fetch_status
from fedp2p.status.report import Status
from fedp2p.storage.registry import running_in, running_peers

WATCH_SECONDS = 1.0
NO_PEER = (
    "no peer is running on this machine; start one with `fedp2p peer --data FILE`, "
    "or name another machine's, as in `fedp2p status HOST:8470`"
)

Statuses = dict[str, Status | Failure]  # by the peer's URL


def add_arguments(parser: argparse.ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group().add_argument
    which("url", nargs="?", metavar="URL", help="a peer's status address (default: this machine's peers)")
    which("--state-dir", type=Path, metavar="DIR", help="show only the peer that uses this folder")
    parser.add_argument("--watch", action="store_true", help="keep showing changes until Ctrl-C")
    parser.add_argument(
        "--json", action="store_true", help="print JSON; with --watch, a line for each change"
    )


def run(arguments: argparse.Namespace) -> None:
    ask = partial(_ask, arguments.url, arguments.state_dir)
    answers = ask()
    # Only the first look can fail: a watch outlasts a peer's restart.
    if not _statuses(answers):
        if arguments.state_dir and not answers:
            raise Failure(f"no running peer uses {arguments.state_dir}: start it, or check --state-dir")
        failures = [answer for answer in answers.values() if isinstance(answer, Failure)]
        raise failures[0] if failures else Failure(NO_PEER)
    console = terminal.open_console()
    if arguments.watch and console.is_terminal and not arguments.json:
        with Live(console=console, auto_refresh=False) as live:
            for changed in _changes(ask, answers):
                live.update(_view(changed, console), refresh=True)
    else:
        for changed in _changes(ask, answers) if arguments.watch else [answers]:
            if arguments.json:
                _print_json(changed, one_line=arguments.watch)
            else:
                terminal.show(_view(changed, console))


def _ask(url: str | None, state_dir: Path | None) -> Statuses:
    if state_dir and not (url := running_in(state_dir)):
        return {}
    answers: Statuses = {}
    for base in map(base_url, running_peers() if url is None else [url]):
        try:
            answers[base] = fetch_status(base)
        except Failure as failure:
            answers[base] = failure
    return answers


def _statuses(answers: Statuses) -> list[Status]:
    return [answer for answer in answers.values() if isinstance(answer, Status)]


def _changes(ask: Callable[[], Statuses], answers: Statuses) -> Iterator[Statuses]:
    yield answers
    while True:
        time.sleep(WATCH_SECONDS)
        before, answers = answers, ask()
        if (list(answers), _statuses(answers)) != (list(before), _statuses(before)):
            yield answers


def _view(answers: Statuses, console: Console) -> RenderableType:
    blocks: list[RenderableType] = []
    for url, answer in answers.items():
        if isinstance(answer, Status):
            blocks += [terminal.render(answer, url, ascii_only=console.options.ascii_only), ""]
        else:
            blocks += [Text(printable(str(answer)), "red"), ""]
    return Group(*blocks[:-1]) if blocks else Text(NO_PEER, "red")


def _print_json(answers: Statuses, *, one_line: bool) -> None:
    for answer in answers.values():
        if isinstance(answer, Failure):
            Console(stderr=True).print(Text(f"fedp2p: {printable(str(answer))}"), soft_wrap=True)
    if statuses := _statuses(answers):
        # The standard encoder escapes all but ASCII, so no name can act on a terminal.
        shown = msgspec.to_builtins(statuses[0] if len(answers) == 1 else statuses)
        print(json.dumps(shown, indent=None if one_line else 2), flush=True)

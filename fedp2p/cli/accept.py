"""`fedp2p accept`: say yes to peers that wait, or list them."""

from argparse import ArgumentParser, Namespace

from fedp2p.cli.flags.state_dir import add_state_dir_flag, state_dir_from
from fedp2p.daemon.membership.administration import Administration
from fedp2p.errors import printable
from fedp2p.status.client import fetch_status
from fedp2p.status.wording import WHAT_A_YES_GIVES
from fedp2p.storage import registry


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="or its fingerprint; with none, list them")
    parser.add_argument("--all", action="store_true", help="every peer that waits now")
    add_state_dir_flag(parser)


def run(arguments: Namespace) -> None:
    url = registry.running_in(folder := state_dir_from(arguments, running=True))
    pending = fetch_status(url).pending if url else ()
    words = [*arguments.names, *(one.fingerprint for one in pending if arguments.all)]
    accepted = Administration(folder).accept(words, pending)
    lines = [f"Accepted {one}. It joins once its own user has said yes too." for one in accepted]
    if not words:
        lines = [f"{one.name} ({one.fingerprint}), at {one.address}" for one in pending]
        lines.append(f"{WHAT_A_YES_GIVES} To say yes, add a name or --all." if pending else "Nobody waits.")
    print("\n".join(map(printable, lines + ([] if url else ["This peer is not running now."]))))

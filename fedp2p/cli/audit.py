"""`fedp2p audit`: show a member's dated record."""

import json
from argparse import ArgumentParser, Namespace

from fedp2p.cli.flags.state_dir import add_state_dir_flag, state_dir_from
from fedp2p.errors import printable
from fedp2p.storage.audit import Audit


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print a list of events, with all their facts")
    add_state_dir_flag(parser)


def run(arguments: Namespace) -> None:
    events = list(Audit(state_dir_from(arguments)).events())
    if arguments.json:
        listed = [{"at": one.at, "event": one.event, "summary": one.summary, **one.facts} for one in events]
        print(json.dumps(listed, indent=2))
    elif not events:
        print("The record is empty. It begins when a peer next starts in this folder.")
    else:
        for one in events:
            print(printable(f"{one.at:20}  {one.event:13}  {one.summary}"))

"""`fedp2p invite`: print an invitation for one new member, or withdraw it."""

import re
import sys
from argparse import ArgumentParser, Namespace

from fedp2p.cli.flags.state_dir import add_state_dir_flag, state_dir_from
from fedp2p.daemon.membership.administration import Administration
from fedp2p.errors import BadInput, printable
from fedp2p.storage import registry

DEFAULT_LIFETIME = "7d"
UNITS_S = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the new member's")
    parser.add_argument("--admin", action="store_true", help="if invite-only: it may invite and remove too")
    parser.add_argument(
        "--expires", default=DEFAULT_LIFETIME, metavar="TIME", help="such as 30m, 12h or 7d (the default)"
    )
    parser.add_argument("--withdraw", action="store_true", help="withdraw this name's open invitation")
    add_state_dir_flag(parser)


def run(arguments: Namespace) -> None:
    lifetime = re.fullmatch(r"([1-9][0-9]{0,5})([smhd])", arguments.expires.strip().lower())
    if not lifetime:
        raise BadInput(f"--expires can't be {arguments.expires!r}: write it as 90s, 30m, 12h or 7d")
    folder, name = state_dir_from(arguments, running=True), arguments.name.strip()
    administration = Administration(folder)
    if arguments.withdraw:
        administration.withdraw(name)
        return print(printable(f"The invitation of {name} is withdrawn."))
    replaces = any(one.name == name for one in administration.open_invitations())
    invitation = administration.invite(name, int(lifetime[1]) * UNITS_S[lifetime[2]], arguments.admin)
    print(invitation.code, flush=True)
    lines = [
        f"Send this to {name} by a private way. It works once, within {lifetime[0]}, while this peer runs:",
        "  fedp2p peer --invitation CODE --data FILE --state-dir fedp2p-member",
        "That folder is then the member, so give it at every start, whatever the file.",
        f"It names {', '.join(invitation.addresses)}. If {name} can reach none of those, see --advertise.",
        *([f"The earlier invitation of {name} is withdrawn."] if replaces else []),
        *([] if registry.running_in(folder) else ["This peer is not running now."]),
    ]
    return print("\n".join(map(printable, lines)), file=sys.stderr)

"""`fedp2p remove`: cut a member off, for good."""

import time
from argparse import ArgumentParser, Namespace

from fedp2p.cli.flags.state_dir import add_state_dir_flag, state_dir_from
from fedp2p.cli.members import live_membership
from fedp2p.daemon.membership.administration import Administration
from fedp2p.errors import BadInput, printable
from fedp2p.network.admission.certificates import shown

WAIT_S = 5.0  # for the running peer to take it up
POLL_S = 0.1
CONNECTED = ("direct", "relayed", "idle")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="or its fingerprint; this member's own, to leave")
    add_state_dir_flag(parser)


def run(arguments: Namespace) -> None:
    folder, name = state_dir_from(arguments, running=True), arguments.name.strip()
    administration, before = Administration(folder), live_membership(folder)
    named = [one.member_id for one in administration.register.named(name)]
    if administration.register.members.keys().isdisjoint(named) and administration.take_back(name):
        return print(printable(f"The yes to {name} is taken back."))
    if named == [administration.own_id] and not (
        before and any(one.path in CONNECTED for one in before.members)
    ):
        raise BadInput("no member would hear that this one leaves: start its peer, and let it connect first")
    member = administration.remove(name)
    fingerprint, deadline = shown(member.fingerprint), time.monotonic() + WAIT_S
    while (after := live_membership(folder)) and time.monotonic() < deadline:
        if any(one.removed and one.fingerprint == fingerprint for one in after.members):
            break
        time.sleep(POLL_S)
    lines = [f"{member.name} ({fingerprint}) is removed. It keeps the models that it already has."]
    others = [one for one in before.members if one.fingerprint != fingerprint] if before else []
    if before is None:
        lines.append("This peer is not running, so no other member hears of it until it starts.")
    elif absent := [one.name for one in others if one.path == "none" and not one.removed]:
        lines.append(f"Not connected now, and unaware until they are: {', '.join(absent)}.")
    if before and before.sole_relay == member.name:
        lines.append("It was the only relay between some members, who now need another that can be dialled.")
    return print("\n".join(map(printable, lines)))

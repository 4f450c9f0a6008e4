"""`fedp2p members`: who belongs to the federation, and how this peer reaches each."""

import json
from argparse import ArgumentParser, Namespace
from datetime import datetime
from pathlib import Path

import msgspec
from rich.table import Table
from rich.text import Text

from fedp2p.cli.flags.state_dir import add_state_dir_flag, state_dir_from
from fedp2p.daemon.membership.administration import Administration
from fedp2p.daemon.membership.overview import overview
from fedp2p.errors import printable
from fedp2p.status.client import status_if_any
from fedp2p.status.report import AdmittedMember, MembershipStatus
from fedp2p.status.terminal import duration, show
from fedp2p.storage import registry


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the list as JSON")
    parser.add_argument("--all", action="store_true", help="list removed members too")
    parser.add_argument("--make-admin", metavar="NAME", help="let that member invite and remove too")
    add_state_dir_flag(parser)


def run(arguments: Namespace) -> None:
    folder = state_dir_from(arguments, running=True)
    administration = Administration(folder)
    if arguments.make_admin is not None:
        member = administration.promote(arguments.make_admin.strip())
        return print(printable(f"{member.name} is an admin, from when it next hears from this peer."))
    live = live_membership(folder)
    membership = live or overview(administration.register, administration.own_id)
    members = [one for one in membership.members if arguments.all or not one.removed or one.path == "self"]
    if arguments.json:
        return print(json.dumps(msgspec.to_builtins(members), indent=2))
    notes = [f"The federation's fingerprint is {membership.fingerprint}."] if membership.invite_only else []
    for one in administration.consents():
        notes.append(f"{one.name} ({one.fingerprint}) is accepted, and has not joined yet.")
    notes += [] if live else ["This peer is not running, so it has no paths."]
    if membership.sole_relay:
        notes.append(f"Warning: {membership.sole_relay} is the only relay between some members.")
    for issued in administration.open_invitations():
        until = datetime.fromtimestamp(issued.expires_at)
        notes.append(f"{issued.name} is invited, until {until:%Y-%m-%d %H:%M}.")
    show(_table(members))
    return print("\n".join(map(printable, notes)))


def live_membership(folder: Path) -> MembershipStatus | None:
    status = status_if_any(registry.running_in(folder))
    return status.membership if status else None


def _table(members: list[AdmittedMember]) -> Table:
    table = Table("Name", "Fingerprint", "Role", "Path", "Last contact", box=None, pad_edge=False)
    table.columns[1].no_wrap = True
    for one in members:
        role = "removed" if one.removed else "admin" if one.admin else "member"
        ago = "" if one.last_contact_s is None else f"{duration(one.last_contact_s)} ago"
        cells = one.name, one.fingerprint, role, _path(one), ago
        table.add_row(*(Text(printable(cell)) for cell in cells))
    return table


def _path(member: AdmittedMember) -> str:
    return {
        "self": "this peer",
        "direct": f"direct, {member.address}",
        "relayed": f"relayed by {member.via}",
        "idle": "none is needed now",
        "none": f"none ({member.problem})" if member.problem else "none",
    }[member.path]

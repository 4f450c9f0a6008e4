"""`fedp2p members`: who belongs to the federation, and how this peer reaches each."""

import json
from argparse import ArgumentParser, Namespace
from datetime import datetime
from pathlib import Path

import msgspec
from rich.table import Table
from rich.text import Text

from fedp2p.cli.flags.membership import folder_from
from fedp2p.cli.flags.state_dir import add_state_dir_flag
from fedp2p.daemon.membership.administration import Administration
from fedp2p.daemon.membership.overview import overview
from fedp2p.errors import Failure, printable
from fedp2p.status.client import fetch_status
from fedp2p.status.membership import AdmittedMember, MembershipStatus
from fedp2p.status.terminal import open_console
from fedp2p.storage import registry


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the list as JSON")
    parser.add_argument("--all", action="store_true", help="list removed members too")
    parser.add_argument("--make-admin", metavar="NAME", help="let that member invite and remove too")
    add_state_dir_flag(parser)


def run(arguments: Namespace) -> None:
    folder = folder_from(arguments)
    administration = Administration(folder)
    if arguments.make_admin is not None:
        member = administration.promote(arguments.make_admin.strip())
        return print(printable(f"{member.name} is an admin, from when it next hears from this peer."))
    live = live_membership(folder)
    membership = live or overview(administration.register, administration.own_id)
    members = [one for one in membership.members if arguments.all or not one.removed or one.path == "self"]
    notes = [f"The federation's fingerprint is {membership.fingerprint}."] if membership.invite_only else []
    notes += [f"{one} is accepted, and has not joined yet." for one in administration.register.consents]
    notes += [] if live else ["This peer is not running, so it has no paths."]
    if membership.sole_relay:
        notes.append(f"Warning: {membership.sole_relay} is the only relay between some members.")
    for issued in administration.open_invitations():
        notes.append(
            f"{issued.name} is invited, until {datetime.fromtimestamp(issued.expires_at):%Y-%m-%d %H:%M}."
        )
    return _show(members, arguments.json, notes)


def live_membership(folder: Path) -> MembershipStatus | None:
    try:
        return fetch_status(url).membership if (url := registry.running_in(folder)) else None
    except Failure:
        return None


def _show(members: list[AdmittedMember], as_json: bool, notes: list[str]) -> None:
    if as_json:
        return print(json.dumps(msgspec.to_builtins(members), indent=2))
    open_console().print(_table(members))
    return print("\n".join(map(printable, notes)))


def _table(members: list[AdmittedMember]) -> Table:
    table = Table("Name", "Fingerprint", "Role", "Path", "Last contact", box=None, pad_edge=False)
    table.columns[1].no_wrap = True
    for one in members:
        role = "removed" if one.removed else "admin" if one.admin else "member"
        cells = one.name, one.fingerprint, role, _path(one), _ago(one.last_contact_s)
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


def _ago(seconds: float | None) -> str:
    if seconds is None:
        return ""
    size, unit = next(
        one for one in [(86400, "d"), (3600, "h"), (60, "min"), (1, "s")] if max(seconds, 2) >= 2 * one[0]
    )
    return f"{seconds / size:.0f} {unit} ago"

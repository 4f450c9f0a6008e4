"""Which member of an invite-only federation a command acts on."""

import sys
from argparse import Namespace
from pathlib import Path

from fedp2p.cli.flags.state_dir import state_dir_from
from fedp2p.errors import BadInput, printable
from fedp2p.storage import registry
from fedp2p.storage.membership import MembershipFiles


def folder_from(arguments: Namespace) -> Path:
    """By default, of this machine's newest peer that is in an invite-only federation."""
    if getattr(arguments, "state_dir", None) is None:
        revisions = {
            one: revision for one in registry.state_dirs() if (revision := MembershipFiles(one).revision)
        }
        if revisions:
            folder = max(revisions, key=lambda one: (bool(registry.running_in(one)), revisions[one]))
            if len(revisions) > 1:
                print(printable(f"Using the peer in {folder}"), file=sys.stderr)
            return folder
    return state_dir_from(arguments, running=True)


def member_folder_from(arguments: Namespace) -> Path:
    return checked_member_folder(folder_from(arguments))


def checked_member_folder(folder: Path) -> Path:
    if not MembershipFiles(folder).exist:
        raise BadInput(
            f"the peer in {folder} is in no invite-only federation: `fedp2p peer --invite-only` founds one"
        )
    return folder

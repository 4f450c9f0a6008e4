"""Which member a command acts on."""

import sys
from argparse import Namespace
from pathlib import Path

from fedp2p.cli.flags.state_dir import state_dir_from
from fedp2p.errors import BadInput, printable
from fedp2p.storage import registry
from fedp2p.storage.membership import MembershipFiles


def folder_from(arguments: Namespace) -> Path:
    """By default, of this machine's newest peer, and of a running one if there is any."""
    revisions = {
        one: revision for one in registry.state_dirs() if (revision := MembershipFiles(one).revision)
    }
    if revisions and getattr(arguments, "state_dir", None) is None:
        folder = max(revisions, key=lambda one: (bool(registry.running_in(one)), revisions[one]))
        if len(revisions) > 1:
            print(printable(f"Using the peer in {folder}"), file=sys.stderr)
    elif not MembershipFiles(folder := state_dir_from(arguments, running=True)).exist:
        raise BadInput(f"the peer in {folder} has no keys of its own yet: start it first")
    return folder

"""The flags of an invite-only federation, and what they mean for a peer's folder, name and plan."""

import asyncio
import re
import sys
from argparse import ArgumentParser, Namespace
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from msgspec import structs

from fedp2p.cli.flags.state_dir import state_dir_from
from fedp2p.config.plan import PlanFlags, draft
from fedp2p.daemon.invited.settings import InviteOnly
from fedp2p.daemon.planning.restart import find_state_dir
from fedp2p.errors import BadInput, printable
from fedp2p.network.admission.certificates import is_name, shown
from fedp2p.network.admission.invitation import MISTYPED, PREFIX, Invitation, secret_digest
from fedp2p.storage import registry
from fedp2p.storage.key import read_pasted
from fedp2p.storage.membership import MembershipFiles
from fedp2p.storage.saved_plan import last_flags, trained_with

LONGEST_FILE_NAME = 100  # a longer word that names no file is taken for an invitation


@dataclass(frozen=True)
class Placement:
    state_dir: Path
    given: PlanFlags
    invite_only: InviteOnly | None = None
    name: str | None = None  # on this member's certificate
    min_peers: int | None = None  # the federation's


def add_membership_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group(
        "an invite-only federation", "Later starts need neither of the first two."
    )
    group.add_argument(
        "--invite-only",
        action="store_const",
        const=True,
        help="found one",
    )
    group.add_argument("--invitation", metavar="CODE_OR_FILE", help="join one, and take its plan")
    group.add_argument(
        "--dial-out-only", action="store_const", const=True, help="accept no connection; others relay"
    )


def placement_from(arguments: Namespace, given: PlanFlags) -> Placement:
    """With a new invitation, this asks its issuer for the plan, and shows it."""
    invitation = None if arguments.invitation is None else invitation_from(arguments.invitation)
    named = {"federation": invitation.federation_name} if invitation else {}
    fresh = bool(arguments.fresh)
    state_dir = arguments.state_dir or find_state_dir({**named, **given}, tuple(arguments.data or ()), fresh)
    files = MembershipFiles(state_dir)
    if not (invitation or arguments.invite_only or files.exist):
        if arguments.dial_out_only:
            raise BadInput("--dial-out-only needs an invite-only federation: give --invitation")
        if not (arguments.state_dir or state_dir.exists()):
            _warn_of_other_membership()
        return Placement(state_dir, given)
    _adapt_addresses(arguments)
    dials_out_only = bool(arguments.dial_out_only)
    if invitation and _is_new_here(invitation, files, fresh):
        return _joining(invitation, files, given, fresh, dials_out_only)
    if not files.exist:
        if dials_out_only:
            raise BadInput("the first member that a founder invites must dial it: drop --dial-out-only")
        if arguments.name is not None and not is_name(arguments.name.strip()):
            raise BadInput("--name must have 1 to 80 printable characters")
        return Placement(state_dir, given, InviteOnly())
    keys, register = files.member()
    last = {} if fresh or trained_with(state_dir) else last_flags(state_dir) or {}
    if "strategy" in given or draft(last).base_strategy == draft(last).strategy_name:
        given = {**last, **given}  # so that one more flag does not drop the plan that was taken
    if fresh:
        given = {"federation": files.saved().federation_name, **given}
    name = register.certificates[keys.member_id].name
    return Placement(
        state_dir, given, InviteOnly(dials_out_only=dials_out_only), name, files.saved().min_peers
    )


def invitation_from(word: str) -> Invitation:
    try:
        is_file = Path(word).is_file()
    except OSError:
        is_file = False
    if is_file:
        try:
            return Invitation.parse(read_pasted(Path(word)))
        except OSError as error:
            raise BadInput(f"can't read the invitation {word}: {error.strerror}") from error
    if word.strip().lower().startswith(PREFIX) and "." not in word:
        return Invitation.parse(word)
    raise BadInput(MISTYPED if len(word) > LONGEST_FILE_NAME else f"{word!r} is no invitation, and no file")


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


def _own_privacy_flags(state_dir: Path) -> PlanFlags:
    """Those of an earlier start, which are never lost by omission."""
    saved = trained_with(state_dir)
    last = {**(structs.asdict(saved.plan) if saved else {}), **(last_flags(state_dir) or {})}
    required = {"masking": "required"} if last.get("masking") == "required" else {}
    return required | ({"epsilon": last["epsilon"]} if last.get("epsilon") else {})


def _joining(
    invitation: Invitation, files: MembershipFiles, given: PlanFlags, fresh: bool, dials_out_only: bool
) -> Placement:
    from fedp2p.daemon.invited import terms  # it takes a moment, and most starts need none of it

    with ThreadPoolExecutor(1) as thread:  # a notebook's own thread has a running loop
        joining = thread.submit(asyncio.run, terms.ask_for_terms(invitation, files.new_keys())).result()
    offer, kept = joining.terms, {} if fresh else _own_privacy_flags(files.folder)
    print(printable(f"{offer.issuer} invites this peer as {offer.name}. The plan is:"), file=sys.stderr)
    print(" ", printable(terms.as_flags(terms.plan_of(offer))), file=sys.stderr)
    if not fresh and "model" not in offer.plan and (model := (last_flags(files.folder) or {}).get("model")):
        kept = {**kept, "model": model}
    flags = terms.agreed_flags(offer, {**kept, **given})
    return Placement(files.folder, flags, InviteOnly(joining, dials_out_only), offer.name, offer.min_peers)


def _is_new_here(invitation: Invitation, files: MembershipFiles, fresh: bool) -> bool:
    if not files.exist:
        return True
    if files.saved().joined_with == secret_digest(invitation.secret):
        return False
    keys, register = files.member()
    if register.federation != invitation.founder.hex():
        if fresh:
            return True
        raise BadInput(
            f"the invitation is from another federation ({shown(invitation.founder.hex())}) than that of "
            f"{files.folder} ({shown(register.federation)}): give another --state-dir, or add --fresh"
        )
    if keys.member_id in register.members:
        name = register.members[keys.member_id].name
        raise BadInput(
            f"{files.folder} is the member {name} already: drop --invitation, or give another --state-dir"
        )
    return True


def _warn_of_other_membership() -> None:
    """A default folder goes by the data's path, so other files silently make another peer."""
    for folder in [one for one in registry.state_dirs() if MembershipFiles(one).exist][:1]:
        warning = f"this is a new peer, outside the invite-only federation of {folder}"
        print(printable(f"warning: {warning}; to be that member, give it to --state-dir"), file=sys.stderr)


def _adapt_addresses(arguments: Namespace) -> None:
    """These ports speak HTTPS, so a URL means what it does in a browser."""

    def with_port(address: str) -> str:
        match = re.fullmatch(r"(?i)https://([^:/]+|\[[^/]+\])/?", address.strip())
        return f"{match[1]}:443" if match else address

    if arguments.open:
        raise BadInput("an invite-only federation can't be opened: drop --open")
    if arguments.dial_out_only:
        if arguments.advertise:
            raise BadInput("--dial-out-only leaves nothing to --advertise: choose one")
        arguments.listen = "127.0.0.1:0"  # where nothing is ever accepted
    arguments.advertise = arguments.advertise and with_port(arguments.advertise)
    arguments.join = [with_port(one) for given in arguments.join or () for one in given.split(",")]

"""Finds a peer's state folder and its federation, and gathers from them what `resolve` needs."""

import asyncio
import os
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from fedp2p.config.plan import Plan, PlanFlags, as_flags, draft
from fedp2p.daemon.invited.settings import InviteOnly
from fedp2p.daemon.options import PeerOptions
from fedp2p.daemon.planning.resolution import Resolution, SavedPlan, resolve
from fedp2p.errors import BadInput, printable
from fedp2p.learner.encoder import pretrained
from fedp2p.network.admission.certificates import is_name, shown
from fedp2p.network.admission.invitation import MISTYPED, PREFIX, Invitation, secret_digest
from fedp2p.storage import registry
from fedp2p.storage.key import read_pasted
from fedp2p.storage.membership import MembershipFiles
from fedp2p.storage.places import default_state_dir
from fedp2p.storage.saved_plan import default_folders, last_checkpoint, last_flags
from fedp2p.storage.table import LEDGER

LONGEST_FILE_NAME = 100  # a longer word that names no file is taken for an invitation


@dataclass(frozen=True)
class Placement:
    state_dir: Path
    resolution: Resolution
    invite_only: InviteOnly | None = None
    name: str | None = None  # on this member's certificate
    min_peers: int | None = None  # the federation's


def place(options: PeerOptions, given: PlanFlags) -> Placement:
    """With a new invitation, this asks its issuer for the plan, and shows it."""
    invitation = None if options.invitation is None else invitation_from(options.invitation)
    named = {"federation": invitation.federation_name} if invitation else {}
    data = [file.path for file in options.data]
    folder = options.state_dir or _default_folder({**named, **given}, data, options.fresh)
    files, saved = MembershipFiles(folder), saved_plan(folder, given, options.fresh)
    if not (invitation or options.invite_only or files.exist):
        if options.dial_out_only:
            raise BadInput("--dial-out-only needs an invite-only federation: give --invitation")
        if not (options.state_dir or folder.exists()):
            _warn_of_other_membership()
        return Placement(folder, resolve(given, saved))
    if options.open:
        raise BadInput("an invite-only federation can't be opened: drop --open")
    if options.dial_out_only and options.advertise:
        raise BadInput("--dial-out-only leaves nothing to --advertise: choose one")
    if invitation and _is_new_here(invitation, files, options.fresh):
        return _joining(invitation, given, saved, options.dial_out_only)
    if not files.exist:
        if options.dial_out_only:
            raise BadInput("the first member that a founder invites must dial it: drop --dial-out-only")
        if options.name is not None and not is_name(options.name):
            raise BadInput("--name must have 1 to 80 printable characters")
        return Placement(folder, resolve(given, saved), InviteOnly())
    keys, register = files.member()
    kept = {"federation": files.saved().federation_name} if options.fresh else {}
    return Placement(
        folder,
        resolve({**kept, **given}, replace(saved, taken=True)),
        InviteOnly(dials_out_only=options.dial_out_only),
        register.certificates[keys.member_id].name,
        files.saved().min_peers,
    )


def saved_plan(folder: Path, given: PlanFlags, fresh: bool = False) -> SavedPlan:
    """This fetches an encoder that is given in place of the checkpoint's, to compare the two."""
    if not os.path.isdir(folder):  # noqa: PTH112 (never raises)
        return SavedPlan(folder)
    last, checkpoint = last_flags(folder), last_checkpoint(folder)
    saved = SavedPlan(folder, last, checkpoint, os.path.lexists(folder / LEDGER.name), fresh=fresh)
    if fresh or checkpoint is None or given.get("model") in (None, checkpoint.provenance.plan.model):
        return saved
    digest = pretrained.digest(pretrained.locate(given["model"]))
    return replace(saved, other_encoder=digest != checkpoint.provenance.model_digest)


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


def _default_folder(given: PlanFlags, data: Sequence[Path], fresh: bool) -> Path:
    """With no --federation, the one that these files were used in is meant."""
    usual = default_state_dir(draft(given).federation, data)
    if "federation" in given or fresh or os.path.lexists(usual):
        return usual
    idle = {name: folder for name, folder in default_folders(data).items() if not registry.running_in(folder)}
    if len(idle) > 1:
        raise BadInput(
            f"this peer has a state folder in several federations ({', '.join(sorted(idle))}): "
            f"choose one with --federation, or give --federation {Plan().federation} to start another"
        )
    return next(iter(idle.values()), usual)


def _joining(invitation: Invitation, given: PlanFlags, saved: SavedPlan, dials_out_only: bool) -> Placement:
    from fedp2p.daemon.invited import terms  # it takes a moment, and most starts need none of it

    asking = terms.ask_for_terms(invitation, MembershipFiles(saved.folder).new_keys())
    with ThreadPoolExecutor(1) as thread:  # a notebook's own thread has a running loop
        joining = thread.submit(asyncio.run, asking).result()
    offer = joining.terms
    print(printable(f"{offer.issuer} invites this peer as {offer.name}. The plan is:"), file=sys.stderr)
    print(" ", printable(as_flags(terms.plan_of(offer))), file=sys.stderr)
    try:
        resolution = resolve(given, saved, terms.offered_in(offer))
    except BadInput as error:
        raise BadInput(f"{error}. {terms.UNUSED}") from error
    return Placement(
        saved.folder, resolution, InviteOnly(joining, dials_out_only), offer.name, offer.min_peers
    )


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

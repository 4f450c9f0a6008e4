"""Finds a peer's state folder and its federation, and gathers from them what `resolve` needs."""

import asyncio
import os
import shlex
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from fedp2p.config.plan import Plan, PlanFlags, as_flags, draft
from fedp2p.daemon.options import PeerOptions
from fedp2p.daemon.planning.resolution import Resolution, SavedPlan, resolve
from fedp2p.daemon.settings import Joining
from fedp2p.errors import BadInput, printable
from fedp2p.learner.encoder import pretrained
from fedp2p.network.admission.certificates import shown
from fedp2p.network.admission.invitation import MISTYPED, PREFIX, Invitation, secret_digest
from fedp2p.network.admission.ways import HOME
from fedp2p.network.mesh.terms import plan_of
from fedp2p.storage import registry
from fedp2p.storage.checkpoint import last_checkpoint
from fedp2p.storage.key import read_pasted
from fedp2p.storage.membership import Enrolment, MembershipFiles
from fedp2p.storage.places import default_state_dir
from fedp2p.storage.saved_plan import default_folders, last_flags
from fedp2p.storage.state_folder import is_in_use
from fedp2p.storage.table import JOINING_KEYS, LEDGER

LONGEST_FILE_NAME = 100  # a longer word that names no file is taken for an invitation


@dataclass(frozen=True)
class Placement:
    state_dir: Path
    resolution: Resolution
    invite_only: bool = False
    joining: Joining | None = None
    name: str | None = None  # that this member was invited under
    min_peers: int | None = None  # the federation's
    other_membership: str = ""
    needs_a_yes: bool = False  # whatever key it has, as it may be that member by mistake


def place(options: PeerOptions, given: PlanFlags) -> Placement:
    """With a new invitation, this asks its issuer for the plan, and shows it."""
    invitation = None if options.invitation is None else invitation_from(options.invitation)
    named = {"federation": invitation.federation_name} if invitation else {}
    data = [file.path for file in options.data]
    folder = options.state_dir or _default_folder({**named, **given}, data, options.fresh)
    files, saved = MembershipFiles(folder), saved_plan(folder, given, options.fresh)
    old = files.member() if files.exist else None
    if invitation and (old is None or _is_new_here(invitation, old, folder, options.fresh)):
        return _joining(invitation, given, saved)
    founds = options.invite_only and not (old and old.saved.invite_only)
    knows_a_member = options.join or (old and (old.saved.dialled or len(old.register.members) > 1))
    if options.dial_out_only and (founds or not knows_a_member):
        raise BadInput("--dial-out-only needs a member to dial: give --invitation or --join, or drop it")
    if old and old.saved.invite_only:
        named = {"federation": old.saved.federation_name} if options.fresh else {}
        return _as_invited(old, {**named, **given}, saved, old.name)
    if old and old.saved.joined_with and not (founds or options.fresh or old.is_removed):
        return _as_invited(old, given, saved, None if options.name else old.name)
    note, is_idle = ("", False) if options.state_dir or founds else _other_membership(folder, data)
    is_new = not (saved.checkpoint or (old and len(old.register.members) > 1))
    return Placement(
        folder, resolve(given, saved), founds, other_membership=note, needs_a_yes=is_new and is_idle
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
    if os.path.isfile(word):  # noqa: PTH113 (never raises)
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


def _as_invited(old: Enrolment, given: PlanFlags, saved: SavedPlan, name: str | None) -> Placement:
    resolution = resolve(given, replace(saved, taken=True))
    return Placement(saved.folder, resolution, old.saved.invite_only, None, name, old.saved.min_peers)


def _joining(invitation: Invitation, given: PlanFlags, saved: SavedPlan) -> Placement:
    from fedp2p.daemon.membership import terms  # they take a moment, and most starts need none of it
    from fedp2p.daemon.planning.adoption import offered_in

    asking = terms.ask_for_terms(invitation, JOINING_KEYS.read(saved.folder))
    with ThreadPoolExecutor(1) as thread:  # a notebook's own thread has a running loop
        joining = thread.submit(asyncio.run, asking).result()
    offer = joining.terms
    print(printable(f"{offer.issuer} invites this peer as {offer.name}. The plan is:"), file=sys.stderr)
    print(" ", printable(as_flags(plan_of(offer))), file=sys.stderr)
    try:
        resolution = resolve(given, saved, offered_in(offer))
    except BadInput as error:
        raise BadInput(f"{error}. {terms.UNUSED}") from error
    return Placement(saved.folder, resolution, offer.invite_only, joining, offer.name, offer.min_peers)


def _is_new_here(invitation: Invitation, old: Enrolment, folder: Path, fresh: bool) -> bool:
    register, password = old.register, invitation.federation.hex()
    if old.saved.joined_with == secret_digest(invitation.secret):
        return False
    if password not in map(register.password, register.certificates):
        if fresh or not register.invite_only:
            return True
        raise BadInput(
            f"the invitation is from another federation ({shown(password)}) than that of "
            f"{folder} ({shown(register.root)}): give another --state-dir, or add --fresh"
        )
    if not old.is_removed:
        raise BadInput(
            f"{folder} is the member {old.name} already: drop --invitation, or give another --state-dir"
        )
    return True


def _other_membership(own: Path, data: Sequence[Path]) -> tuple[str, bool]:
    """Other files make another peer. What to tell its user, and whether it may stand in for that member."""
    for folder in sorted(
        set(registry.state_dirs()) - {own.resolve()}, key=lambda one: (bool(registry.running_in(one)), one)
    ):
        with suppress(BadInput):
            old = MembershipFiles(folder).member()
            if not old.is_removed and (old.saved.invite_only or old.register.ways - {HOME}):
                files = [f"--data={path}" for path in data]
                command = shlex.join(["fedp2p", "peer", f"--state-dir={folder}", *files])
                note = (
                    f"this is a new peer, and this machine is in the federation {old.saved.federation_name} "
                    f"as {old.name}. To be that member, stop both, and with your other flags run: {command}"
                )
                return note, old.saved.invite_only or not is_in_use(folder)
    return "", False

"""Gives a state folder its keys and register: alone, as a federation's founder, or by an invitation."""

import asyncio
import hmac
import logging
from contextlib import suppress
from pathlib import Path

from msgspec import structs

from fedp2p.daemon.membership.terms import UNUSED, ask_to_join, refusal
from fedp2p.daemon.planning.completion import Choice
from fedp2p.daemon.settings import Joining, Settings
from fedp2p.errors import BadInput, Failure
from fedp2p.network.admission.certificates import Certificate, Forged, Signer
from fedp2p.network.admission.invitation import secret_digest
from fedp2p.network.admission.register import Register
from fedp2p.network.admission.signed_records import SignedRecord, opened
from fedp2p.network.mesh.frames import News, Rejection
from fedp2p.storage.membership import Enrolment, MembershipFiles
from fedp2p.storage.records import Keys, Members, Saved
from fedp2p.storage.state_folder import StateFolder
from fedp2p.storage.table import JOINING_KEYS, MEMBERS

log = logging.getLogger(__name__)


def enrol(settings: Settings, folder: StateFolder, choice: Choice, is_a_copy: bool = False) -> Enrolment:
    """Last of all at a start, so that no other mistake costs an invitation."""
    files = MembershipFiles(folder.path)
    old = files.member() if files.exist else None
    if old is None:
        # These follow from its identity, so a start that can't save them is the same member as the next.
        secret = folder.identity.secret_key
        keys = Keys(signing_key=hmac.digest(secret, b"fedp2p signing key", "sha256"), mask_key=secret)
    elif old.saved.invite_only and not settings.joining:
        return old
    elif old.saved.invite_only or old.is_removed or settings.fresh or is_a_copy:
        keys = Keys.new()
    elif settings.joining or settings.invite_only:
        # It keeps its id, by which its versions know it, and not its key, whose signatures must not count.
        keys = Keys.new(old.keys.mask_key)
    else:
        return _without_lapsed_ways(old, files, settings)
    register, saved = _alone(settings.name, keys, settings.invite_only), _saved(settings, choice, old)
    if settings.joining:
        keys, register = _join(settings.joining, folder.path, JOINING_KEYS.read(folder.path) or keys, choice)
        log.info("joined as %s; later starts need no invitation", settings.name)
    elif saved.was_removed:
        log.info("this peer was removed, so it asks to be accepted as a new member")
    try:
        files.create(keys, register, saved)
        folder.retire_key()
    except Failure:  # on a full disk, a folder from before registers still serves its model
        if old or settings.joining or settings.invite_only:
            raise
    return Enrolment(keys, register, saved)


def _saved(settings: Settings, choice: Choice, old: Enrolment | None) -> Saved:
    earlier = old.saved.dialled if old else (MEMBERS.read(settings.state_dir) or Members(())).addresses
    spent = old.saved.joined_with if old and old.is_removed else b""  # its flags may still name it
    return Saved(
        federation="",
        federation_name=choice.plan.federation,
        min_peers=settings.min_peers,
        invite_only=settings.invite_only,
        joined_with=secret_digest(settings.joining.invitation.secret) if settings.joining else spent,
        dialled=() if settings.fresh or settings.joining else earlier,
        was_removed=bool(old and old.is_removed and not settings.joining),
    )


def _alone(name: str, keys: Keys, invite_only: bool) -> Register:
    own = Signer.founder(name, keys.member_id, keys.private_key).certificate
    return Register(own.fingerprint, [SignedRecord(own.der)], invite_only)


def _without_lapsed_ways(old: Enrolment, files: MembershipFiles, settings: Settings) -> Enrolment:
    """Dropping --open, or changing the key, shuts out those that came in by it."""
    own = (one.fact for one in old.register.entries.values() if one.signer_id == old.keys.member_id)
    used = {one.way for one in own if isinstance(one, Certificate)}
    lapsed = tuple(sorted(filter(settings.ways.has_lapsed, {*used, *old.saved.lapsed_ways})))
    if lapsed == old.saved.lapsed_ways:
        return old
    log.info("members that came in by another key or by --open have to be admitted again")
    saved = structs.replace(old.saved, lapsed_ways=lapsed)
    return files.create(old.keys, saved.register(), saved)


def _join(joining: Joining, folder: Path, keys: Keys, choice: Choice) -> tuple[Keys, Register]:
    invitation, terms = joining.invitation, joining.terms
    if choice.outline and choice.model_digest != terms.model_digest:
        raise BadInput(f"{choice.outline.differs_from(f'at {terms.issuer}')}. {UNUSED}")
    if (choice.model_digest, choice.reading_digest) != (terms.model_digest, terms.reading_digest):
        raise BadInput(
            f"the encoder {choice.plan.model} here is not the federation's: copy its folder from "
            f"{terms.issuer}, and give the copy to --model. {UNUSED}"
        )
    JOINING_KEYS.write(folder, keys)  # before the invitation is used, so that a join can be repeated
    answer = asyncio.run(ask_to_join(invitation, joining.address, keys, join=True))
    if answer == Rejection("known"):  # this folder was a member, and has lost those files or predates them
        JOINING_KEYS.write(folder, keys := Keys.new())
        answer = asyncio.run(ask_to_join(invitation, joining.address, keys, join=True))
    if not isinstance(answer, News):
        raise refusal(answer)
    register = Register(invitation.federation.hex()) if terms.invite_only else _alone(terms.name, keys, False)
    for signed_record in () if terms.invite_only else answer.signed_records:
        with suppress(Forged):
            one = opened(signed_record)
            if isinstance(one, Certificate) and one.fingerprint == invitation.issuer.hex():
                register.admit(one.name, one.member_id, one.public_key, "invitation", keys.signer(register))
                break
    register.merge(answer.signed_records)
    if not register.holder_of(keys.public_key) or keys.member_id not in register.members:
        raise refusal(answer)
    return keys, register

"""Gives a state folder its keys and register: alone, as a federation's founder, or by an invitation."""

import asyncio
import logging
import secrets
from contextlib import suppress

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
from fedp2p.storage.records import Keys, Saved
from fedp2p.storage.state_folder import StateFolder

log = logging.getLogger(__name__)


def enrol(settings: Settings, folder: StateFolder, choice: Choice, anew: bool = False) -> Enrolment:
    """Last of all at a start, so that no other mistake costs an invitation. `anew`: as another member."""
    files = MembershipFiles(folder.path)
    old = files.member() if files.exist else None
    saved = Saved(
        federation="",
        federation_name=choice.plan.federation,
        min_peers=settings.min_peers,
        invite_only=settings.invite_only,
        dialled=() if settings.fresh else old.saved.dialled if old else folder.addresses,
    )
    stays = old and not (old.is_removed or old.saved.invite_only or settings.fresh or anew)
    if old and not settings.joining and (old.saved.invite_only or (stays and not settings.invite_only)):
        return _without_lapsed_ways(old, files, settings)
    # It keeps its id, by which its versions know it, and not its key, whose old signatures must not count.
    keys = _new_keys(old.keys.mask_key if old and stays else None if old else folder.identity.secret_key)
    if settings.joining:
        keys, register = _join(settings.joining, files, files.new_keys() or keys, choice)
        saved.joined_with, saved.dialled = secret_digest(settings.joining.invitation.secret), ()
        enrolment = files.create(keys, register, saved)
        log.info("joined as %s; later starts need no invitation", settings.joining.terms.name)
    else:
        if old and old.is_removed:
            saved.was_removed = True
            log.info("this peer was removed, so it asks to be accepted as a new member")
        try:
            enrolment = files.create(keys, _alone(settings.name, keys, settings.invite_only), saved)
        except Failure:  # on a full disk it still serves its model, under keys that last for this start
            if settings.invite_only:
                raise
            return Enrolment(keys := _new_keys(), _alone(settings.name, keys, invite_only=False), saved)
        if settings.invite_only:
            log.info("founded an invite-only federation")
    folder.retire_key()
    return enrolment


def _new_keys(mask_key: bytes | None = None) -> Keys:
    return Keys(signing_key=secrets.token_bytes(32), mask_key=mask_key or secrets.token_bytes(32))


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


def _join(joining: Joining, files: MembershipFiles, keys: Keys, choice: Choice) -> tuple[Keys, Register]:
    invitation, terms = joining.invitation, joining.terms
    if (choice.model_digest, choice.reading_digest) != (terms.model_digest, terms.reading_digest):
        raise BadInput(
            f"the encoder {choice.plan.model} here is not the federation's: copy its folder from "
            f"{terms.issuer}, and give the copy to --model. {UNUSED}"
        )
    files.write_new_keys(keys)
    answer = asyncio.run(ask_to_join(invitation, joining.address, keys, join=True))
    if answer == Rejection("known"):  # this folder was a member, and has lost those files or predates them
        files.write_new_keys(keys := _new_keys())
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

"""Makes a state folder a member: by founding a federation, or by using an invitation."""

import asyncio
import logging
import secrets
from functools import partial

from fedp2p.daemon.invited.settings import Joining
from fedp2p.daemon.invited.terms import UNUSED, ask_to_join, refusal
from fedp2p.daemon.planning.completion import Choice
from fedp2p.daemon.settings import Settings
from fedp2p.errors import BadInput
from fedp2p.network.admission.certificates import Signer
from fedp2p.network.admission.invitation import secret_digest
from fedp2p.network.admission.register import Register
from fedp2p.network.admission.signed_records import SignedRecord
from fedp2p.network.mesh.frames import Rejection, Welcome
from fedp2p.storage.membership import MembershipFiles
from fedp2p.storage.records import Keys, Saved
from fedp2p.storage.state_folder import StateFolder

log = logging.getLogger(__name__)


def enrol(settings: Settings, folder: StateFolder, addresses: tuple[str, ...], choice: Choice) -> None:
    """Last of all at a start, so that no other mistake costs an invitation."""
    files = MembershipFiles(folder.path)
    # With its old id, the versions that a folder has trained under a shared key still know it.
    mask_key = secrets.token_bytes(32) if files.exist else folder.identity.secret_key
    keys = Keys(signing_key=secrets.token_bytes(32), mask_key=mask_key)
    saved = partial(Saved, federation_name=choice.plan.federation, min_peers=settings.min_peers)
    if joining := settings.invite_only and settings.invite_only.joining:
        keys, register = _join(joining, files, files.new_keys() or keys, choice)
        secret = joining.invitation.secret
        files.create(keys, register, saved(federation=register.federation, joined_with=secret_digest(secret)))
        log.info("joined as %s; later starts need no invitation", joining.terms.name)
    elif not files.exist:
        signer = Signer.founder(settings.name, keys.member_id, keys.private_key)
        register = Register(signer.certificate.fingerprint, [SignedRecord(signer.certificate.der)])
        register.place(addresses, signer)
        files.create(keys, register, saved(federation=register.federation))
        log.info("founded an invite-only federation; `fedp2p invite NAME` invites a member")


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
        keys = Keys(signing_key=secrets.token_bytes(32), mask_key=secrets.token_bytes(32))
        files.write_new_keys(keys)
        answer = asyncio.run(ask_to_join(invitation, joining.address, keys, join=True))
    register = Register(
        invitation.founder.hex(), answer.signed_records if isinstance(answer, Welcome) else ()
    )
    own = register.members.get(keys.member_id)
    if own is None or own.public_key != keys.public_key:
        raise refusal(answer)
    return keys, register

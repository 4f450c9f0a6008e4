"""An issuer's side of an invitation."""

import logging
import time
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec import structs

from fedp2p.daemon.planning.completion import Choice
from fedp2p.errors import Failure
from fedp2p.storage.membership import MembershipFiles, Saved
from fedp2p.transport.mesh.frames import Frame, Knock, Rebuff, Terms, Welcome
from fedp2p.trust.certificates import Certificate, Signer
from fedp2p.trust.deeds import Deed
from fedp2p.trust.invitation import Applicant, Issued, secret_digest
from fedp2p.trust.register import Register

log = logging.getLogger(__name__)


class Desk:
    def __init__(
        self,
        files: MembershipFiles,
        register: Register,
        signer: Signer,
        choice: Choice,
        min_peers: int,
        on_change: Callable[[], None],
    ) -> None:
        self._files, self._register, self._signer, self._choice = files, register, signer, choice
        self._min_peers, self._on_change = min_peers, on_change

    def answer(self, visitor: Certificate | None, knock: Knock) -> Frame:
        if visitor and self._register.vouches_for(visitor):
            return self._terms(visitor.name)
        if visitor and self._register.certificates.get(visitor.member_id) == visitor:
            return Rebuff("removed", self._register.why_removed(visitor.member_id))
        # Nobody is admitted before that is on disk, so this works on a copy.
        register = Register(self._register.federation)
        try:
            if not any(
                one.secret_digest == secret_digest(knock.secret) for one in self._files.saved().invitations
            ):
                return Rebuff("unknown")
            register.merge(self._register.deeds.values())
            with self._files.changing(register) as saved:
                answer = self._consider(knock, register, saved)
        except Failure as failure:
            log.warning("an invitation could not be honoured: %s", failure)
            return Rebuff("failed")
        if self._register.merge(register.deeds.values()):
            self._on_change()
        return answer

    def _consider(self, knock: Knock, register: Register, saved: Saved) -> Frame:
        digest, applicant = secret_digest(knock.secret), knock.applicant
        issued = next((one for one in saved.invitations if one.secret_digest == digest), None)
        if issued is None or (applicant and not applicant.applies_with(knock.secret)):
            return Rebuff("unknown")
        if issued.used_by:
            # Its own user may ask again, as the first answer may have been lost.
            member = register.members.get(applicant.member_id) if applicant else None
            if not (applicant and member and member.public_key == applicant.public_key == issued.used_by):
                return Rebuff("used")
        elif rebuff := self._objection(issued, register):
            return rebuff
        elif knock.join and applicant:
            if not self._admit(issued, applicant, register):
                return Rebuff("failed")
            used = structs.replace(issued, used_by=applicant.public_key)
            saved.invitations[saved.invitations.index(issued)] = used
        if knock.join and applicant:
            return Welcome(list(register.deeds.values()))
        return self._terms(issued.name)

    def _objection(self, issued: Issued, register: Register) -> Rebuff | None:
        if issued.withdrawn:
            return Rebuff("withdrawn")
        if not issued.is_open(time.time()):
            return Rebuff("expired")
        if self._signer.member_id not in register.admins:
            return Rebuff("powerless")
        if any(one.name == issued.name for one in register.members.values()):
            return Rebuff("taken")
        return None

    def _admit(self, issued: Issued, applicant: Applicant, register: Register) -> bool:
        certificate = self._signer.certify(issued.name, applicant.member_id, applicant.public_key)
        if not register.merge([Deed(certificate.der)]):
            return False
        if issued.admin:
            register.promote(applicant.member_id, self._signer)
        return True

    def _terms(self, name: str) -> Terms:
        choice = self._choice
        plan = msgspec.to_builtins(choice.plan)
        if Path(choice.plan.model).is_absolute():
            del plan["model"]  # the path means nothing elsewhere
        return Terms(
            name,
            self._signer.certificate.name,
            plan,
            choice.model_digest,
            choice.reading_digest,
            self._min_peers,
            choice.model_commit,
        )

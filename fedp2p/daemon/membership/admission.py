"""Answers visitors, and so is an issuer's side of an invitation.

A peer can't tell a restart from a restored backup, which may have forgotten that an invitation has ended. So
one from before this start is honoured only once another member has been heard from, if there is any.
"""

import logging
import math
import time
from collections.abc import Callable

from msgspec import structs

from fedp2p.errors import Failure
from fedp2p.network.admission.certificates import Admission, Certificate
from fedp2p.network.admission.invitation import Issued, secret_digest
from fedp2p.network.admission.register import Register
from fedp2p.network.admission.signed_records import Withdrawal
from fedp2p.network.mesh.frames import Frame, JoinRequest, News, Rejection, Terms
from fedp2p.network.mesh.link import LinkPath
from fedp2p.network.mesh.mesh import Mesh
from fedp2p.protocol.concurrency import now
from fedp2p.storage.membership import Enrolment, MembershipFiles
from fedp2p.storage.records import Saved

log = logging.getLogger(__name__)

FIRST_LINK_S = 5.0  # after a start, for a member to connect


class AdmissionService:
    def __init__(
        self, files: MembershipFiles, enrolment: Enrolment, mesh: Mesh, terms: Callable[[], Terms]
    ) -> None:
        self._files, self._mesh, self._register, self._terms = files, mesh, mesh.register, terms
        self._signer, self._started_at = enrolment.keys.signer(mesh.register), now()
        self._older = {one.secret_digest for one in enrolment.saved.invitations}  # than this start
        self._admitted: set[str] = set()  # since then; they know only what this peer has told them

    async def answer(self, key: bytes, join_request: JoinRequest, route: LinkPath) -> Frame:
        visitor = None if join_request.secret else self._register.holder_of(key)
        if visitor and self._register.is_barred(visitor.member_id):
            return Rejection("removed", self._register.why_removed(visitor.member_id))
        is_member = visitor and visitor.member_id in self._register.members
        if not join_request.secret and (is_member or self._mesh.way_in(key, join_request.proofs, route)):
            return structs.replace(self._terms(), proofs=self._mesh.proofs_for(key, route))
        digest = secret_digest(join_request.secret)
        if digest in self._older and not self._register.end_of(self._signer.member_id, digest):
            await self._mesh.links.changed.until(self._has_heard, self._started_at + FIRST_LINK_S - now())
        # Nobody is admitted before that is on disk, so this works on a copy.
        register = Register(self._register.root, (), self._register.invite_only, self._register.lapsed_ways)
        try:
            if not any(one.secret_digest == digest for one in self._files.saved().invitations):
                return Rejection("unknown")
            register.merge(self._register.signed_records.values())
            with self._files.changing(register) as saved:
                answer = self._consider(join_request, register, saved)
        except Failure as failure:
            log.warning("an invitation could not be honoured: %s", failure)
            return Rejection("failed")
        if self._register.merge(register.signed_records.values()):
            self._mesh.register_changed()
        return answer

    @property
    def _witnesses(self) -> set[str]:
        return self._register.members.keys() - self._admitted - {self._signer.member_id}

    def _has_heard(self) -> bool:
        """A link opens with the other side's signed records."""
        return any(self._mesh.links.heard_at(one) > -math.inf for one in self._witnesses)

    def _consider(self, join_request: JoinRequest, register: Register, saved: Saved) -> Frame:
        digest, applicant = secret_digest(join_request.secret), join_request.applicant
        issued = next((one for one in saved.invitations if one.secret_digest == digest), None)
        if issued is None or (applicant and not applicant.applies_with(join_request.secret)):
            return Rejection("unknown")
        end = register.end_of(self._signer.member_id, digest)
        if isinstance(end, Withdrawal) and not end.used:
            return Rejection("withdrawn")
        if end:
            used_by = end.public_key if isinstance(end, Certificate) else issued.used_by
            # Its own user may ask again, as the first answer may have been lost.
            member = register.members.get(applicant.member_id) if applicant else None
            if not (applicant and member and member.public_key == applicant.public_key == used_by):
                return Rejection("used")
        elif issued.may_be_unnamed and issued.name in self._forgotten(saved):
            return Rejection("used")
        elif rejection := self._objection(issued, register):
            return rejection
        elif join_request.join and applicant:
            if applicant.member_id in register.certificates:
                return Rejection("known")
            member_id, admission = applicant.member_id, Admission(digest, int(1000 * time.time()))
            if not register.admit(issued.name, member_id, applicant.public_key, admission, self._signer):
                return Rejection("failed")
            self._admitted.add(member_id)
            if issued.admin and register.invite_only:
                register.promote(member_id, self._signer)
        if join_request.join and applicant:
            return News(list(register.signed_records.values()))
        return structs.replace(self._terms(), name=issued.name)

    def _forgotten(self, saved: Saved) -> set[str]:
        """Those that this peer admitted with no word of their invitation, since its folder's backup."""
        known = {self._signer.certificate.public_key, *(one.used_by for one in saved.invitations)}
        return {
            one.name
            for one in self._register.certificates.values()
            if one.sponsor_id == self._signer.member_id and not one.admission and one.public_key not in known
        }

    def _objection(self, issued: Issued, register: Register) -> Rejection | None:
        if time.time() >= issued.expires_at:
            return Rejection("expired")
        if self._signer.member_id not in register.admins:
            return Rejection("powerless")
        if any(one.name == issued.name for one in register.members.values()):
            return Rejection("taken")
        if issued.secret_digest in self._older and self._witnesses and not self._has_heard():
            return Rejection("unconfirmed")
        return None

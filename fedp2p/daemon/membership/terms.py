"""Asks an invitation's issuer for the federation's plan, and to join."""

import asyncio
from typing import get_args

from fedp2p.daemon.settings import Joining
from fedp2p.errors import BadInput, Failure
from fedp2p.network.admission.invitation import Applicant, Invitation
from fedp2p.network.mesh.dialling import DialFailed, Dialler, Step
from fedp2p.network.mesh.frames import Frame, JoinRequest, Rejection, Terms
from fedp2p.storage.records import Keys

ASK_AGAIN = "ask its issuer for a new one"
REJECTIONS = {
    "unknown": f"the invitation is not one that its issuer knows: {ASK_AGAIN}",
    "used": "the invitation has been used already. If not by you, tell its issuer; each member needs its own",
    "expired": f"the invitation has expired: {ASK_AGAIN}",
    "withdrawn": "the invitation was withdrawn by its issuer",
    "unconfirmed": "the invitation's issuer has heard from no member since it started, so it can't tell if "
    f"the invitation is still open: try again once one is connected, or {ASK_AGAIN}",
    "taken": f"the invitation is for a name that a member has taken since: {ASK_AGAIN}",
    "powerless": "the invitation's issuer may no longer invite",
    "failed": "the invitation's issuer could not admit this peer: its log may say why",
}
UNUSED = "The invitation is still unused"


class Unanswered(Failure):
    def __init__(self, address: str, failed: DialFailed) -> None:
        super().__init__(f"can't join through {address} (failed step: {failed.step}): {failed}")
        self.address, self.failed = address, failed
        self.exit_status = BadInput.exit_status if failed.step == "invitation" else Failure.exit_status


async def ask_to_join(invitation: Invitation, address: str, keys: Keys | None, join: bool = False) -> Frame:
    """Raises `Unanswered`."""
    applicant = Applicant.of(keys.member_id, keys.private_key, invitation.secret) if keys else None
    key, issuer = (keys or Keys.new()).private_key, invitation.issuer.hex()
    dialler, request = Dialler(invitation.federation.hex()), JoinRequest(invitation.secret, applicant, join)
    try:
        return (await dialler.visit(address, issuer, key, lambda _: request))[1]
    except DialFailed as failed:
        raise Unanswered(address, failed) from failed


def refusal(answer: Frame) -> BadInput:
    cause = answer.cause if isinstance(answer, Rejection) else ""
    return BadInput(REJECTIONS.get(cause, REJECTIONS["failed"]))


async def ask_for_terms(invitation: Invitation, keys: Keys | None) -> Joining:
    """At all its addresses at once. If none answers, the failure that came furthest is raised."""

    async def ask(address: str) -> Joining:
        answer = await ask_to_join(invitation, address, keys)
        if not isinstance(answer, Terms):
            raise refusal(answer)
        return Joining(invitation, address, answer)

    failures, asking = [], list(map(ask, invitation.addresses))
    for first in asyncio.as_completed(asking):  # the loop's end cancels the rest
        try:
            return await first
        except Unanswered as failure:
            failures.append(failure)
    failures.sort(key=lambda one: invitation.addresses.index(one.address))
    raise max(failures, key=lambda one: get_args(Step).index(one.failed.step))

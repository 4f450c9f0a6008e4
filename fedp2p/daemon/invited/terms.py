"""Asks an invitation's issuer for the federation's plan, and squares it with the user's own flags."""

import asyncio
from typing import get_args

import msgspec
from msgspec import structs

from fedp2p.config.plan import Plan, PlanFlags, settle, shared_fields
from fedp2p.daemon.invited.settings import Joining
from fedp2p.daemon.planning.adoption import why_unfetchable
from fedp2p.errors import BadInput, Failure
from fedp2p.network.admission.invitation import Applicant, Invitation
from fedp2p.network.mesh.dialling import DialFailed, Step
from fedp2p.network.mesh.frames import Frame, JoinRequest, Rejection, Terms
from fedp2p.network.mesh.pipes import visitor_context
from fedp2p.network.mesh.visits import visit
from fedp2p.storage.membership import Keys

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
    try:
        async with visit(
            address, invitation.founder.hex(), invitation.issuer.hex(), visitor_context()
        ) as ask:
            return await ask(JoinRequest(invitation.secret, applicant, join))
    except DialFailed as failed:
        raise Unanswered(address, failed) from failed


def refusal(answer: Frame) -> BadInput:
    return BadInput(
        REJECTIONS.get(answer.cause if isinstance(answer, Rejection) else "", REJECTIONS["failed"])
    )


async def ask_for_terms(invitation: Invitation, keys: Keys | None) -> Joining:
    """At all its addresses at once. If none answers, the failure that came furthest is raised."""

    async def ask(address: str) -> Joining:
        answer = await ask_to_join(invitation, address, keys)
        if not isinstance(answer, Terms):
            raise refusal(answer)
        return Joining(invitation, address, answer)

    tasks, failures = [asyncio.create_task(ask(address)) for address in invitation.addresses], []
    try:
        for first in asyncio.as_completed(tasks):
            try:
                return await first
            except Unanswered as failure:
                failures.append(failure)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    raise max(
        failures,
        key=lambda one: (get_args(Step).index(one.failed.step), -invitation.addresses.index(one.address)),
    )


def plan_of(terms: Terms) -> Plan:
    try:
        return settle(msgspec.convert({"model": f"(a folder of {terms.issuer})", **terms.plan}, Plan))
    except (msgspec.ValidationError, BadInput) as error:
        raise BadInput(f"the federation's plan can't be used ({error}): install the same fedp2p") from error


def as_flags(plan: Plan) -> str:
    fields = shared_fields(plan, plan.model) | {"epsilon": str(plan.epsilon or "unset")}
    return " ".join(f"--{flag} {value}" for flag, value in fields.items() if value not in ("unset", '""'))


def agreed_flags(terms: Terms, own: PlanFlags) -> PlanFlags:
    """The whole plan. It never overrides a flag of the user's, and never names code or a file to open."""
    theirs = plan_of(terms)
    if own.get("epsilon") and not theirs.private:
        raise BadInput(f"the federation trains without --epsilon, and this peer was given it. {UNUSED}")
    if own.get("masking") == theirs.masking == "auto" and not theirs.masks_possible:
        raise BadInput(f"the federation's --robust rules masks out, and this peer asks for them. {UNUSED}")
    if theirs.base_strategy != theirs.strategy_name and own.get("strategy") != theirs.strategy:
        raise BadInput(
            f"the federation uses a strategy file ({theirs.strategy}), and code is never taken from it: get "
            f"the file from {terms.issuer}, read it, and give it to --strategy. {UNUSED}"
        )
    if "model" not in own and why_unfetchable(terms.plan.get("model", "")):
        raise BadInput(
            f"the federation's encoder, {theirs.model}, can't be fetched by name: copy its folder from "
            f"{terms.issuer}, and give the copy to --model. {UNUSED}"
        )
    if differences := differences_from(theirs, own):
        raise BadInput(f"{differences}: drop or change those flags here. {UNUSED}")
    flags = structs.asdict(theirs) | {field: own[field] for field in ("model", "epsilon") if own.get(field)}
    # An unset ε would count as the user's wish to drop one that the state folder remembers.
    return {field: value for field, value in flags.items() if field != "epsilon" or value}


def differences_from(theirs: Plan, own: PlanFlags) -> str:
    """The encoder is compared by its content, and ε may differ in value."""
    plan = structs.replace(theirs, **own)
    plan = structs.replace(plan, labels=plan.labels and tuple(sorted(set(plan.labels))))
    here, there = shared_fields(plan, ""), shared_fields(theirs, "")
    return "; ".join(
        f"--{flag} is {here[flag]:.200} here and {there[flag]:.200} in the federation"
        for flag in here
        if here[flag] != there[flag]
    )

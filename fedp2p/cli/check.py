"""`fedp2p check`: try the way to a federation step by step. It uses no invitation up, and changes nothing."""

import asyncio
from argparse import ArgumentParser, Namespace
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec import structs

from fedp2p.cli.flags.membership import invitation_from, member_folder_from
from fedp2p.cli.flags.state_dir import add_state_dir_flag
from fedp2p.config.plan import PlanFlags
from fedp2p.daemon.invited import terms
from fedp2p.errors import BadInput, Failure, printable
from fedp2p.storage.membership import MembershipFiles
from fedp2p.storage.saved_plan import last_flags, trained_with
from fedp2p.transport.mesh.dialling import Step, StepFailed, proxy_for
from fedp2p.transport.mesh.frames import Frame, Knock, Rebuff, Terms
from fedp2p.transport.mesh.pipes import Contexts
from fedp2p.transport.mesh.visits import visit
from fedp2p.trust.certificates import Certificate
from fedp2p.trust.invitation import Invitation

DIRECT: tuple[Step, ...] = ("name", "port", "TLS", "invitation", "plan")
PROXIED: tuple[Step, ...] = ("proxy", "port", "TLS", "invitation", "plan")


@dataclass(frozen=True)
class Outcome:
    whom: str
    address: str
    failed: StepFailed | None
    plan: str = ""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--invitation", metavar="CODE_OR_FILE", help="check this one; default: the way to each other member"
    )
    add_state_dir_flag(parser)


def run(arguments: Namespace) -> None:
    if arguments.invitation is None:
        outcomes = asyncio.run(_check_members(member_folder_from(arguments)))
    else:
        outcomes = asyncio.run(_check_invitation(invitation_from(arguments.invitation)))
    for outcome in outcomes:
        print("\n".join(map(printable, _lines(outcome))))
    if not outcomes:
        print("No other member has an address to dial.")
    elif all(failures := [outcome.failed for outcome in outcomes]):
        furthest = max(filter(None, failures), key=lambda one: ("name", *PROXIED).index(one.step))
        raise Failure(f"no address passed (failed step: {furthest.step}): {furthest}")


async def _check_invitation(invitation: Invitation) -> list[Outcome]:
    async def knock(address: str) -> Frame:
        try:
            answer = await terms.knock(invitation, address, None)
        except terms.Unanswered as error:
            raise error.failed from error
        if not isinstance(answer, Terms):
            raise StepFailed("invitation", str(terms.refusal(answer)))
        return answer

    return await asyncio.gather(
        *(_outcome("The issuer", one, knock(one), {}) for one in invitation.addresses)
    )


async def _check_members(folder: Path) -> list[Outcome]:
    keys, register = MembershipFiles(folder).member()
    if keys.member_id not in register.members:
        raise BadInput(f"this member {register.why_removed(keys.member_id)}")
    context, saved = Contexts.of(keys.signer(register), register).client, trained_with(folder)
    own = {**(structs.asdict(saved.plan) if saved else {}), **(last_flags(folder) or {})}

    async def knock(member: Certificate, address: str) -> Frame:
        async with visit(address, register.federation, member.fingerprint, context) as ask:
            answer = await ask(Knock())
        if isinstance(answer, Rebuff) and answer.cause == "removed":
            raise StepFailed("invitation", f"this member {answer.detail}")
        return answer

    return await asyncio.gather(
        *(
            _outcome(member.name, address, knock(member, address), own)
            for member_id, member in register.members.items()
            if member_id != keys.member_id
            for address in register.addresses_of(member_id)
        )
    )


async def _outcome(whom: str, address: str, knocking: Awaitable[Frame], own: PlanFlags) -> Outcome:
    try:
        if not isinstance(answer := await knocking, Terms):
            raise StepFailed("invitation", "it has not heard of this member yet")
        if differences := terms.differences_from(plan := terms.plan_of(answer), own):
            raise StepFailed("plan", differences)
    except StepFailed as failed:
        return Outcome(whom, address, failed)
    except BadInput as error:
        return Outcome(whom, address, StepFailed("plan", str(error)))
    return Outcome(whom, address, None, "" if own else terms.as_flags(plan))


def _lines(outcome: Outcome) -> list[str]:
    steps, failed = PROXIED, outcome.failed
    with suppress(StepFailed):
        steps = PROXIED if proxy_for(outcome.address) else DIRECT
    if failed and failed.step not in steps:  # a reverse proxy is met after TLS
        steps = (*steps[:3], failed.step)
    passed = steps[: steps.index(failed.step)] if failed else steps
    lines = [f"{outcome.whom} at {outcome.address}", *(f"  {step:<11}ok" for step in passed)]
    lines += [f"  {failed.step:<11}FAILED: {failed}"] if failed else []
    return lines + ([f"  The plan is {outcome.plan}"] if outcome.plan else [])

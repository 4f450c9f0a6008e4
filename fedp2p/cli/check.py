"""`fedp2p check`: try the way to a federation step by step. It uses no invitation up, and changes nothing."""

import asyncio
from argparse import ArgumentParser, Namespace
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fedp2p.cli.flags.state_dir import add_state_dir_flag, state_dir_from
from fedp2p.config.plan import PlanFlags, as_flags
from fedp2p.daemon.membership import terms
from fedp2p.daemon.planning.placement import invitation_from, saved_plan
from fedp2p.daemon.planning.resolution import differences_from
from fedp2p.errors import BadInput, Failure, printable
from fedp2p.network.admission.certificates import Certificate
from fedp2p.network.admission.invitation import Invitation
from fedp2p.network.mesh.dialling import DialFailed, Dialler, Step, proxy_for
from fedp2p.network.mesh.frames import Frame, JoinRequest, Rejection, Terms
from fedp2p.network.mesh.terms import plan_of
from fedp2p.storage.membership import MembershipFiles

DIRECT: tuple[Step, ...] = ("name", "port", "TLS", "invitation", "plan")
PROXIED: tuple[Step, ...] = ("proxy", "port", "TLS", "invitation", "plan")


@dataclass(frozen=True)
class Finding:
    whom: str
    address: str
    failed: DialFailed | None
    plan: str = ""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--invitation", metavar="CODE_OR_FILE", help="check this one; default: the way to each other member"
    )
    add_state_dir_flag(parser)


def run(arguments: Namespace) -> None:
    if arguments.invitation is None:
        outcomes = asyncio.run(_check_members(state_dir_from(arguments, running=True)))
    else:
        outcomes = asyncio.run(_check_invitation(invitation_from(arguments.invitation)))
    for outcome in outcomes:
        print("\n".join(map(printable, _lines(outcome))))
    if not outcomes:
        print("No other member has an address to dial.")
    elif all(failures := [outcome.failed for outcome in outcomes]):
        furthest = max(filter(None, failures), key=lambda one: ("name", *PROXIED).index(one.step))
        raise Failure(f"no address passed (failed step: {furthest.step}): {furthest}")


async def _check_invitation(invitation: Invitation) -> list[Finding]:
    asking = {address: terms.ask_to_join(invitation, address, None) for address in invitation.addresses}
    return await asyncio.gather(*(_outcome("The issuer", *one, {}) for one in asking.items()))


async def _check_members(folder: Path) -> list[Finding]:
    enrolment, own = MembershipFiles(folder).member(), saved_plan(folder, {}).flags
    keys, register = enrolment.keys, enrolment.register
    if enrolment.is_removed:
        raise enrolment.removal()

    async def ask_to_join(member: Certificate, address: str) -> Frame:
        dialler = Dialler(register.password(member.member_id), tries_without_proxy=not register.invite_only)
        _, answer = await dialler.visit(
            address, member.fingerprint, keys.private_key, lambda _: JoinRequest()
        )
        if not isinstance(answer, Terms):
            why = f"this member {answer.detail}" if isinstance(answer, Rejection) and answer.detail else ""
            raise DialFailed("invitation", why or "it has not heard of this member yet")
        return answer

    return await asyncio.gather(
        *(
            _outcome(member.name, address, ask_to_join(member, address), own)
            for member_id, member in register.members.items()
            if member_id != keys.member_id
            for address in register.addresses_of(member_id)
        )
    )


async def _outcome(whom: str, address: str, asking: Awaitable[Frame], own: PlanFlags) -> Finding:
    try:
        if not isinstance(answer := await asking, Terms):
            raise DialFailed("invitation", str(terms.refusal(answer)))
        if differences := differences_from(plan := plan_of(answer), own):
            raise DialFailed("plan", differences)
    except DialFailed as failed:
        return Finding(whom, address, failed)
    except terms.Unanswered as error:
        return Finding(whom, address, error.failed)
    except BadInput as error:
        return Finding(whom, address, DialFailed("plan", str(error)))
    return Finding(whom, address, None, "" if own else as_flags(plan))


def _lines(outcome: Finding) -> list[str]:
    steps, failed = PROXIED, outcome.failed
    with suppress(DialFailed):
        steps = PROXIED if proxy_for(outcome.address) else DIRECT
    if failed and failed.step not in steps:  # a reverse proxy is met after TLS
        steps = (*steps[:3], failed.step)
    passed = steps[: steps.index(failed.step)] if failed else steps
    lines = [f"{outcome.whom} at {outcome.address}", *(f"  {step:<11}ok" for step in passed)]
    lines += [f"  {failed.step:<11}FAILED: {failed}"] if failed else []
    return lines + ([f"  The plan is {outcome.plan}"] if outcome.plan else [])

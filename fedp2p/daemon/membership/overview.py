"""Every member that was ever admitted, with this peer's path to it."""

import math
from collections.abc import Collection

from msgspec import structs

from fedp2p.daemon.membership.member import MeshMember
from fedp2p.network.admission.certificates import shown
from fedp2p.network.admission.register import Register
from fedp2p.network.endpoints import host_of
from fedp2p.protocol.concurrency import now
from fedp2p.status.report import AdmittedMember, MembershipStatus

SILENT_S = 10.0


def overview(
    register: Register, own_id: str, running: MeshMember | None = None, live: Collection[str] = ()
) -> MembershipStatus:
    names, members = register.names(), []
    for member_id, certificate in register.certificates.items():
        removed = member_id not in register.members
        member = AdmittedMember(
            name=names[member_id],
            id=member_id,
            fingerprint=shown(certificate.fingerprint),
            admin=member_id in register.admins,
            removed=removed,
            path="self" if member_id == own_id else "none",
            address=next(iter(register.addresses_of(own_id)), None) if member_id == own_id else None,
            problem=register.why_removed(member_id) if removed else "",
        )
        if running and member_id != own_id:
            member = _with_path(member, member_id, running, names, member_id in live)
        members.append(member)
    relay_id = running.links.sole_relay(own_id) if running else None
    return MembershipStatus(
        fingerprint=shown(register.root) if register.invite_only else "",
        invite_only=register.invite_only,
        members=tuple(sorted(members, key=lambda member: (member.removed, member.name))),
        sole_relay=names.get(relay_id or ""),
    )


def _with_path(
    member: AdmittedMember, member_id: str, running: MeshMember, names: dict[str, str], is_live: bool
) -> AdmittedMember:
    if (silent_s := now() - running.links.heard_at(member_id)) < math.inf:
        member = structs.replace(member, last_contact_s=round(silent_s, 1))
    if member.removed or running.mesh.is_removed:
        return member
    published = next(iter(running.register.addresses_of(member_id)), None)
    if not (link := running.links.best(member_id)) or not (is_live or silent_s < SILENT_S):
        if is_live:
            return structs.replace(member, path="idle", address=published)
        problem = "it does not answer" if link else running.pathfinder.problem_with(member_id)
        return structs.replace(member, address=published, problem=problem)
    if relay_id := link.route.relay_id:
        return structs.replace(member, path="relayed", via=names[relay_id])
    own = (one for one in running.register.addresses_of(member_id) if host_of(one) == link.route.host)
    return structs.replace(member, path="direct", address=link.route.address or next(own, link.route.host))

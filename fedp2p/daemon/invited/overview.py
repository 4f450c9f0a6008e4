"""Every member that was ever admitted, with this peer's path to it."""

from msgspec import structs

from fedp2p.daemon.invited.member import MeshMember
from fedp2p.network.admission.certificates import shown
from fedp2p.network.admission.register import Register
from fedp2p.protocol.concurrency import now
from fedp2p.status.membership import AdmittedMember, MembershipStatus


def overview(register: Register, own_id: str, running: MeshMember | None) -> MembershipStatus:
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
            member = _with_path(member, member_id, running, names)
        members.append(member)
    relay_id = running.links.sole_relay(own_id) if running else None
    return MembershipStatus(
        fingerprint=shown(register.federation),
        members=tuple(sorted(members, key=lambda member: (member.removed, member.name))),
        sole_relay=names.get(relay_id or ""),
    )


def _with_path(
    member: AdmittedMember, member_id: str, running: MeshMember, names: dict[str, str]
) -> AdmittedMember:
    if (heard_at := running.links.heard_at(member_id)) is not None:
        member = structs.replace(member, last_contact_s=round(now() - heard_at, 1))
    if link := running.links.best(member_id):
        path = "direct" if link.is_direct else "relayed"
        return structs.replace(
            member, path=path, via=names.get(link.route.relay_id or ""), address=link.route.address
        )
    if member.removed or running.mesh.is_removed:
        return member
    return structs.replace(member, problem=running.pathfinder.problem_with(member_id))

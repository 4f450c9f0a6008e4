"""The part of the status that tells who was admitted, and how each is reached."""

from typing import Literal

from msgspec import Struct


class AdmittedMember(Struct, frozen=True, kw_only=True):
    name: str  # a removed member's may be given out again
    id: str = ""
    fingerprint: str
    admin: bool
    removed: bool
    path: Literal["self", "direct", "relayed", "idle", "none"]  # idle: it is live, and no link is needed now
    via: str | None = None  # the relay's name
    address: str | None = None  # that was dialled, or the host that called; or this peer's own
    last_contact_s: float | None = None  # ago; none since this peer started
    problem: str = ""  # why there is no path


class MembershipStatus(Struct, frozen=True, kw_only=True):
    fingerprint: str  # the founder's, if it is invite-only
    invite_only: bool = True
    members: tuple[AdmittedMember, ...]  # absent and removed ones too
    sole_relay: str | None = None

    def address_of(self, member_id: str) -> str:
        """Or, where there is none, the way to that member."""
        member = next((one for one in self.members if one.id == member_id), None)
        return member.address or (f"via {member.via}" if member.via else "") if member else ""

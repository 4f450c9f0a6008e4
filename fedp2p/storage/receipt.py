"""Who has dropped the versions from before the latest erasure, as far as this member has heard."""

from collections import Counter

import msgspec


class Holder(msgspec.Struct, frozen=True):
    name: str
    dropped_at: str | None = None  # when this member heard of it
    said_by: str | None = None  # the member that spoke for it, as it is gone for good
    former: bool = False  # it had no part in the erasing version, and has not been met since
    fingerprint: str | None = None  # of its certificate
    folder: str | None = None  # its state folder, if that is this user's and no peer runs in it


class Receipt(msgspec.Struct, frozen=True, kw_only=True):
    federation_id: str
    erasures: int
    version: str  # the erasing one; only its number if this member missed it
    outdated: bool = False  # a later erasure has been asked for, and has no version yet
    holders: dict[str, Holder]  # by member id

    @property
    def listed(self) -> list[Holder]:
        """Under distinct names."""
        uses = Counter(one.name for one in self.holders.values())
        present = Counter(one.name for one in self.holders.values() if not one.former)

        def name(member_id: str, one: Holder) -> str:
            if one.former and uses[one.name] > 1:
                return f"{one.name} (former, {one.fingerprint or member_id[:6]})"
            return f"{one.name}-{member_id[:6]}" if present[one.name] > 1 else one.name

        holders = (msgspec.structs.replace(one, name=name(key, one)) for key, one in self.holders.items())
        return sorted(holders, key=lambda one: one.name)

    @property
    def advice(self) -> list[str]:
        later = "a later erasure has been asked for, and has not happened yet, as its version is not finished"
        return [later] * self.outdated + [
            f"{one.folder}, the state folder of {one.name}, may still hold erased versions and rows. "
            "Unless its peer is to run again, delete that folder, and this peer will tell the members"
            for one in self.listed
            if one.folder and not one.dropped_at
        ]

    def names(self, *, dropped: bool) -> tuple[str, ...]:
        return tuple(one.name for one in self.listed if bool(one.dropped_at) == dropped)

"""What a state folder's small records hold. `table.py` says where and how each is kept."""

import secrets
from pathlib import Path
from typing import Annotated, Any

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec import Meta, Struct

from fedp2p.config.plan import Plan
from fedp2p.data.options import Reading
from fedp2p.network.admission.certificates import Signer
from fedp2p.network.admission.invitation import Issued
from fedp2p.network.admission.register import Register
from fedp2p.network.admission.signed_records import SignedRecord
from fedp2p.network.endpoints import Address
from fedp2p.privacy.disclosure import Allowance, Disclosure
from fedp2p.privacy.masks import Masker
from fedp2p.protocol.records import OtherIds, VersionRequest
from fedp2p.storage.key import Key


class Identity(Struct, frozen=True, kw_only=True):
    secret_key: Key
    boot: Annotated[int, Meta(ge=0, lt=2**28)]
    first_key: Key | None = None  # once the member's keys have taken it over

    @property
    def rows_key(self) -> bytes:
        """Keys the tag of its rows, which outlasts a change of id."""
        return self.first_key or self.secret_key


class Ids(Struct, frozen=True, kw_only=True):
    inode: int  # of the folder, since a copy of it can't answer for the original
    ids: OtherIds  # oldest first


class Members(Struct, frozen=True):
    """Of a folder that has no register yet."""

    addresses: tuple[Address, ...]


class SavedFlags(Struct):
    flags: dict[str, Any]

    def __post_init__(self) -> None:
        """JSON has lost their types, and a wrong one makes the record a damaged one."""
        plan = msgspec.convert(self.flags, Plan)
        self.flags = {field: getattr(plan, field) for field in self.flags}


class Sources(Struct, frozen=True, kw_only=True):
    data: tuple[Path, ...] = ()
    reading: Reading = Reading()


class StandingRequest(Struct, frozen=True, kw_only=True):
    """The user's latest request. A restart makes it again."""

    request: VersionRequest
    cache_to_clear: bool = False


class GivenRows(Struct, frozen=True, kw_only=True):
    """What a member last gave to a run, so that a file cut short is noticed."""

    rows: int = 0
    labels: dict[str, int] = {}  # the rows of each


class Sent(Struct, frozen=True):
    disclosure: Disclosure


class Ledger(Struct, frozen=True, kw_only=True):
    costs: dict[str, Annotated[float, Meta(ge=0)]]
    counts: dict[str, Annotated[int, Meta(ge=1)]] = {}  # the noisy row count, by the rows' tag
    allowance: Allowance = Allowance()
    reached: dict[str, tuple[int, int]] = {}  # the run and height of its last noisy term, by federation


class Serving(Struct, frozen=True, kw_only=True):
    version: str = ""
    pinned: bool = False  # the user chose it, and only the user changes it
    reviewed: str = ""  # the newest version that has been taken or passed over
    passed_over: str = ""  # why that one is not served, if it isn't
    for_a_loss: bool = False  # which a member's removal may yet make one that was asked for


class Keys(Struct, frozen=True, kw_only=True):
    signing_key: Key
    mask_key: Key

    @classmethod
    def new(cls, mask_key: bytes | None = None) -> "Keys":
        return cls(signing_key=secrets.token_bytes(32), mask_key=mask_key or secrets.token_bytes(32))

    @property
    def member_id(self) -> str:
        return Masker(self.mask_key).member_id

    @property
    def private_key(self) -> Ed25519PrivateKey:
        return Ed25519PrivateKey.from_private_bytes(self.signing_key)

    @property
    def public_key(self) -> bytes:
        return self.private_key.public_key().public_bytes_raw()

    def signer(self, register: Register) -> Signer:
        return Signer(register.certificates[self.member_id], self.private_key)


class Saved(Struct, kw_only=True):
    federation: Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")]  # the register's root
    federation_name: str
    min_peers: int  # unless a start gives another; whoever aggregates applies its own
    signed_records: list[SignedRecord] = msgspec.field(default_factory=list, name="deeds")  # as it is stored
    invitations: list[Issued] = []  # that this member has issued
    joined_with: bytes = b""  # the digest of an invitation's secret
    audited: list[str] = []  # events that the audit record has
    dialled: tuple[Address, ...] = ()  # where this member last reached others
    invite_only: bool = True
    lapsed_ways: tuple[str, ...] = ()
    was_removed: bool = False  # under its earlier keys

    def register(self) -> Register:
        return Register(self.federation, self.signed_records, self.invite_only, self.lapsed_ways)

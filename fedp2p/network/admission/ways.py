"""The ways in which a peer says yes to a stranger without asking its user."""

import hashlib
import hmac
import secrets
from dataclasses import dataclass, field
from typing import Annotated

from msgspec import Meta

Proof = Annotated[bytes, Meta(max_length=32)]
Proofs = tuple[Proof, Proof]  # that the sender has the home folder's secret, and the shared key
HOME, OPEN, YES = "home", "open", "yes"


def key_fingerprint(key: bytes) -> str:
    """Safe to show, for comparing two machines' keys."""
    return hashlib.sha256(b"fedp2p fingerprint " + key).hexdigest()[:8]


@dataclass(frozen=True)
class Ways:
    """A proof names both sides' TLS keys, so it is of no use to anyone else."""

    home: bytes | None = None
    key: bytes | None = None
    open: bool = False
    # It stands in for a missing secret, so a stranger can't tell which there are.
    _blank: bytes = field(default_factory=secrets.token_bytes, compare=False)

    @property
    def key_way(self) -> str:
        return f"the key {key_fingerprint(self.key or self._blank)}"

    def has_lapsed(self, way: str) -> bool:
        """A key that is only missing shuts nobody out."""
        is_another_key = way.startswith("the key ") and self.key is not None and way != self.key_way
        return is_another_key or (way == OPEN and not self.open)

    def proofs(self, own_key: bytes, their_key: bytes, at_home: bool) -> Proofs:
        """`at_home`: the other is on this machine, and this peer's federation has nobody from elsewhere."""
        home, key = (
            hmac.digest(secret or self._blank, b"fedp2p proof 1 " + name + own_key + their_key, "sha256")
            for name, secret in [(b"home", self.home if at_home else None), (b"key ", self.key)]
        )
        return home, key

    def admitting(self, proofs: Proofs, own_key: bytes, their_key: bytes, at_home: bool) -> str:
        home, key = map(hmac.compare_digest, proofs, self.proofs(their_key, own_key, at_home))
        if home and self.home and at_home:
            return HOME
        return self.key_way if key and self.key else OPEN if self.open else ""

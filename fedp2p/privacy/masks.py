"""Pairwise masks: one of each pair adds a key stream and the other subtracts it, so only the sum shows.

As in Bonawitz et al. (2017), without their secret sharing: when a contributor drops out, the
attempt is thrown away, and the next one has new masks and other rows.
"""

import hashlib
import hmac
import math
from collections.abc import Sequence

import msgspec
import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedp2p.config.plan import Plan
from fedp2p.privacy.cover import FEWEST_MEMBERS
from fedp2p.privacy.fixed_point import SPAN, Integers


def is_masked(plan: Plan, contributors: int) -> bool:
    return plan.masks_possible and contributors >= FEWEST_MEMBERS


def noise_share(plan: Plan, contributors: int) -> float:
    """Masked contributors share a noise. It suffices without the share of whoever reads the sum."""
    return 1 / math.sqrt(contributors - 1) if is_masked(plan, contributors) else 1.0


class UnusableKey(Exception):
    pass


class Masker:
    def __init__(self, secret_key: bytes) -> None:
        self._key = X25519PrivateKey.from_private_bytes(secret_key)
        self._pair_secrets: dict[str, bytes] = {}
        self.member_id = self._key.public_key().public_bytes_raw().hex()

    def mask(self, term: Integers, announcement: object, member_ids: Sequence[str]) -> None:
        """In place. The masks are bound to the whole announcement: parent, attempt, task and roster."""
        binding = b"fedp2p mask 1 " + hashlib.sha256(msgspec.msgpack.encode(announcement)).digest()
        others = [other for other in member_ids if other != self.member_id]
        self._pair_secrets = {other: self._pair_secret(other) for other in others}
        for other in others:
            key = HKDF(SHA256(), length=32, salt=None, info=binding).derive(self._pair_secrets[other])
            stream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()  # the key is used once
            combine = np.add if self.member_id < other else np.subtract
            for start in range(0, term.size, SPAN):
                span = term[start : start + SPAN]
                combine(span, np.frombuffer(stream.update(bytes(span.nbytes)), term.dtype), out=span)

    def secret_number(self, purpose: str) -> int:
        """The same for one purpose every time, and known to no other member."""
        digest = hmac.digest(self._key.private_bytes_raw(), f"fedp2p secret {purpose}".encode(), "sha256")
        return int.from_bytes(digest[:8], "little") >> 1

    def _pair_secret(self, other: str) -> bytes:
        try:
            known = self._pair_secrets.get(other)
            return known or self._key.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(other)))
        except ValueError as error:
            raise UnusableKey("a member's id is not a usable key") from error

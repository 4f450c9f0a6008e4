"""Tells copies of a text, whatever their case and punctuation, and which texts are held back."""

import hashlib
import re
import unicodedata
from collections.abc import Sequence

ONE_VALIDATION_ROW_IN = 10
_NOT_WORDS = re.compile(r"\W+")


def text_hash(text: str) -> int:
    folded = unicodedata.normalize("NFKC", text).casefold()
    words = _NOT_WORDS.sub(" ", folded).strip() or folded.strip()
    return int.from_bytes(hashlib.blake2b(words.encode(), digest_size=8).digest())


def in_validation_share(fingerprint: int) -> bool:
    return fingerprint % ONE_VALIDATION_ROW_IN == 0


def conflicting_copies(texts: Sequence[str], labels: Sequence[str]) -> list[list[int]]:
    """For each text whose copies differ in their labels, the rows that hold it."""
    hashes = list(map(text_hash, texts))
    first: dict[int, str] = {}
    disputed = {
        one for one, label in zip(hashes, labels, strict=True) if first.setdefault(one, label) != label
    }
    copies: dict[int, list[int]] = {}
    for row, one in enumerate(hashes):
        if one in disputed:
            copies.setdefault(one, []).append(row)
    return list(copies.values())

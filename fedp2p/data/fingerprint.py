"""Tells copies of a text, whatever their case and punctuation."""

import hashlib
import re
import unicodedata
from collections.abc import Sequence

_NOT_WORDS = re.compile(r"\W+")


def plain_words(text: str) -> str:
    folded = unicodedata.normalize("NFKC", text).casefold()
    return _NOT_WORDS.sub(" ", folded).strip() or folded.strip()


def text_hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(plain_words(text).encode(), digest_size=8).digest())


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

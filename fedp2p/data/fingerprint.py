"""Tells copies of a text, whatever their case and punctuation."""

import hashlib
import re
import unicodedata
from collections.abc import Sequence

_NOT_WORDS = re.compile(r"\W+")
_ASCII_WORDS = (
    bytes(ord(" " if _NOT_WORDS.match(char) else char) for char in map(chr, range(128))).lower() * 2
)


def plain_words(text: str) -> str:
    if text.isascii():  # the same, and much quicker
        return b" ".join(text.encode().translate(_ASCII_WORDS).split()).decode() or text.lower().strip()
    folded = unicodedata.normalize("NFKC", text).casefold()
    return _NOT_WORDS.sub(" ", folded).strip() or folded.strip()


def text_hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(plain_words(text).encode(), digest_size=8).digest())


def conflicting_copies(texts: Sequence[str], labels: Sequence[str]) -> list[list[int]]:
    """For each text whose copies differ in their labels, the rows that hold it."""
    hashes = list(map(hash, map(plain_words, texts)))
    last = dict(zip(hashes, labels, strict=True))
    if len(last) == len(hashes):
        return []
    disputed = {one for one, label in zip(hashes, labels, strict=True) if last[one] != label}
    copies: dict[int, list[int]] = {}
    for row, one in enumerate(hashes):
        if one in disputed:
            copies.setdefault(one, []).append(row)
    return list(copies.values())

"""Tells copies of a text, whatever their case and punctuation."""

import hashlib
import re
import unicodedata
from collections.abc import Sequence
from itertools import compress

_NOT_WORDS = re.compile(r"\W+")
_SMALL_LETTERS = bytes(range(256)).lower()
_SIGNS = bytes(code for code in range(128) if _NOT_WORDS.match(chr(code)))


def plain_words(text: str) -> str:
    folded = unicodedata.normalize("NFKC", text).casefold()
    return _NOT_WORDS.sub(" ", folded).strip() or folded.strip()


def text_hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(plain_words(text).encode(), digest_size=8).digest())


def conflicting_copies(texts: Sequence[str], labels: Sequence[str]) -> list[list[int]]:
    """For each text whose copies differ in their labels, the rows that hold it."""
    # Copies have the same letters, and comparing those first is several times as fast.
    letters = [
        hash((text if text.isascii() else plain_words(text)).encode().translate(_SMALL_LETTERS, _SIGNS))
        for text in texts
    ]
    last = dict(zip(letters, labels, strict=True))
    if len(last) == len(texts):
        return []
    disputed = {one for one, label in zip(letters, labels, strict=True) if last[one] != label}
    copies: dict[str, list[int]] = {}
    for row in compress(range(len(texts)), map(disputed.__contains__, letters)):
        copies.setdefault(plain_words(texts[row]), []).append(row)
    return [rows for rows in copies.values() if len({labels[row] for row in rows}) > 1]

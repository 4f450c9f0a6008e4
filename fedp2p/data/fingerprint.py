"""Tells copies of a text, whatever their case and punctuation, and which texts are held back."""

import hashlib
import re
import unicodedata

ONE_VALIDATION_ROW_IN = 10
_NOT_WORDS = re.compile(r"\W+")


def text_hash(text: str) -> int:
    folded = unicodedata.normalize("NFKC", text).casefold()
    words = _NOT_WORDS.sub(" ", folded).strip() or folded.strip()
    return int.from_bytes(hashlib.blake2b(words.encode(), digest_size=8).digest())


def in_validation_share(fingerprint: int) -> bool:
    return fingerprint % ONE_VALIDATION_ROW_IN == 0

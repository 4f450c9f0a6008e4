"""From a tag for each token to spans. One rule reads IOB1, BIO, BIOES, BILOU, BMES and IO."""

import re
from collections.abc import Iterable
from functools import lru_cache

from fedp2p.tasks.entities.reading.documents import GivenSpan

OUTSIDE = ("O", "o")
NAMELESS_KIND = "entity"  # of the bare tags B and I

_PREFIXED = re.compile(r"(?P<role>[BIESLUM])(?:[-_](?P<kind>.*\w.*))?", re.IGNORECASE)
_SUFFIXED = re.compile(r"(?P<kind>\w.*)[-_](?P<role>[BIESLU])")


@lru_cache(maxsize=4096)
def role_and_kind(tag: str) -> tuple[str, str] | None:
    """None for a tag with no role, such as PER in some IO files."""
    if tag in OUTSIDE:
        return "O", ""
    match = _PREFIXED.fullmatch(tag) or _SUFFIXED.fullmatch(tag)
    return (match["role"].upper(), match["kind"] or NAMELESS_KIND) if match else None


def joined(tagged: Iterable[tuple[str, str]]) -> tuple[str, list[GivenSpan]]:
    """The tokens joined by single spaces, and the spans over that text."""
    tokens, spans = list[str](), list[GivenSpan]()
    start, open_kind = 0, ""
    for token, tag in tagged:
        if not token.strip():
            continue
        role, kind = role_and_kind(tag) or ("I", tag)
        end = start + len(token)
        if role in "IMEL" and kind == open_kind:
            spans[-1] = GivenSpan(spans[-1].start, end, kind)
        elif kind:
            spans.append(GivenSpan(start, end, kind))
        tokens.append(token)
        start, open_kind = end + 1, kind if role in "BIM" else ""
    return " ".join(tokens), spans

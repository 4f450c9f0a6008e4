"""How a file counts its offsets, and so where its spans are in code points.

No file says so. A browser counts an emoji as two and may count CRLF as one, and some tools give a span's last
character as its end. The counting is taken under which the spans repeat their own text or, where the file
doesn't give that, fit the words. The whole file is the evidence, and a text that it leaves open is dropped.
"""

import re
from bisect import bisect_left
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

from fedp2p.tasks.entities.reading.documents import Document, GivenSpan
from fedp2p.tasks.entities.words import is_inside_word

_TWO_UNITS = re.compile("[\U00010000-\U0010ffff]")
_COUNTED_OTHERWISE = re.compile(f"\r\n|{_TWO_UNITS.pattern}")
_SPACING = re.compile(r"\s+|\\[nr]")  # Label Studio changes it in a span's text
_FEWEST_CUT_ENDS = 3  # fewer may be slips


class Counting(NamedTuple):
    inclusive: bool = False
    crlf_as_one: bool = False
    utf16: bool = False


_COUNTINGS = [Counting(*choices) for choices in product((False, True), repeat=3)]  # the plainest first


class Placed(NamedTuple):
    counting: Counting  # without what this text has no use for
    spans: list[GivenSpan]  # in code points
    misfits: int


def placed(documents: list[Document]) -> list[Placed | None]:
    """None for a text whose spans could be in several places."""
    plain = [_under(one, Counting()) for one in documents]
    inclusive = sum(one.misfits for one in plain) > 0 and _has_inclusive_ends(documents)
    countings = [one for one in _COUNTINGS if one.inclusive == inclusive]
    options = {
        at: [_under(one, counting) for counting in countings]
        for at, one in enumerate(documents)
        if one.spans and _COUNTED_OTHERWISE.search(one.text)
    }
    misfits = [sum(each[at].misfits for each in options.values()) for at in range(len(countings))]
    possible = [count < 1.5 * min(misfits) + 2 for count in misfits]
    found: list[Placed | None] = [_under(one, countings[0]) for one in documents] if inclusive else [*plain]
    for at, each in options.items():
        found[at] = _chosen(documents[at], each, possible, misfits)
    return found


def repeats_its_text(text: str, span: GivenSpan) -> bool:
    if span.quote is None or (own := text[span.start : span.end]) == span.quote:
        return True
    return _SPACING.sub("", own) == _SPACING.sub("", span.quote)


def is_within(text: str, span: GivenSpan) -> bool:
    return 0 <= span.start <= span.end <= len(text)


def _has_inclusive_ends(documents: list[Document]) -> bool:
    misfits = {False: 0, True: 0}
    for one in documents:
        tried = _COUNTINGS if _COUNTED_OTHERWISE.search(one.text) else [Counting(), Counting(inclusive=True)]
        for inclusive in misfits:
            misfits[inclusive] += min(_under(one, way).misfits for way in tried if way.inclusive == inclusive)
    is_quoted = any(span.quote for one in documents for span in one.spans)
    return 3 * misfits[True] < misfits[False] and (is_quoted or misfits[False] >= _FEWEST_CUT_ENDS)


def _chosen(
    document: Document, each: list[Placed], possible: list[bool], misfits: list[int]
) -> Placed | None:
    if all(span.quote for span in document.spans):
        return min(zip(each, misfits, strict=True), key=lambda one: (one[0].misfits, one[1]))[0]
    each = [one for one, is_possible in zip(each, possible, strict=True) if is_possible]
    fewest = min(one.misfits for one in each)
    first, *others = [one for one in each if one.misfits == fewest]
    is_sure = document.from_python and first.counting == Counting()
    return first if is_sure or all(one.spans == first.spans for one in others) else None


def _under(document: Document, counting: Counting) -> Placed:
    text, spans = document.text, document.spans
    if any(counting):
        counting = counting._replace(
            crlf_as_one=counting.crlf_as_one and "\r\n" in text,
            utf16=counting.utf16 and bool(_TWO_UNITS.search(text)),
        )
        moved = _in_code_points(text, counting)
        spans = [
            one._replace(start=moved(one.start), end=moved(one.end + counting.inclusive)) for one in spans
        ]
    return Placed(counting, spans, sum(not _fits(text, span) for span in spans))


def _in_code_points(text: str, counting: Counting) -> Callable[[int], int]:
    """An offset between the halves of an emoji becomes -1."""
    starts, shifts = list[int](), [0]  # of what is counted otherwise, as the file counts
    for match in _COUNTED_OTHERWISE.finditer(text) if counting.utf16 or counting.crlf_as_one else ():
        if shift := counting.crlf_as_one if match[0] == "\r\n" else -counting.utf16:
            starts.append(match.start() - shifts[-1])
            shifts.append(shifts[-1] + shift)

    def moved(offset: int) -> int:
        passed = bisect_left(starts, offset)
        halves = passed and shifts[passed] < shifts[passed - 1] and offset == starts[passed - 1] + 1
        return -1 if halves else offset + shifts[passed]

    return moved


def _fits(text: str, span: GivenSpan) -> bool:
    start, end = span.start, span.end
    if not 0 <= start < end <= len(text):
        return False
    if span.quote:
        return repeats_its_text(text, span)
    is_padded = text[start].isspace() or text[end - 1].isspace()
    return not (is_padded or is_inside_word(text, start) or is_inside_word(text, end))

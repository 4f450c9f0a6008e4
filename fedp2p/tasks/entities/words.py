"""The words of a text, by which offsets are judged and text is redacted. A tokenizer has its own.

A word is a run of letters with their combining marks, a run of digits, or any other single character but
white space. Chinese and Japanese put no space between words, so each of their characters is one.
"""

import re
import unicodedata
from functools import cache
from itertools import chain, groupby

_ASCII_WORD = re.compile(r"[A-Za-z]+|[0-9]+|\S")
# Ideographic signs, kana, Bopomofo, Han with its extensions, and half-width kana.
_UNSPACED = (
    "\u3005-\u3007\u3021-\u3029\u3041-\u3096\u309d-\u30ff\u3105-\u312f\u31a0-\u31ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f"
    "\U0001aff0-\U0001b16f\U00020000-\U0003ffff"
)


def words(text: str) -> list[tuple[int, int]]:
    """The start and the end of each, in code points."""
    return list(map(re.Match.span, (_ASCII_WORD if text.isascii() else _word()).finditer(text)))


def is_inside_word(text: str, offset: int) -> bool:
    """Whether the characters on both sides of it belong to one of `words(text)`."""
    if not 0 < offset < len(text):
        return False
    start = offset - 1
    while start and _is_mark(text[start]):
        start -= 1
    word = (_ASCII_WORD if text.isascii() else _word()).match(text, start, offset + 1)
    return word is not None and word.end() > offset


@cache
def _word() -> re.Pattern[str]:
    # `re` has no class for marks. Only these planes have any.
    codes = [code for code in chain(range(0x20000), range(0xE0100, 0xE01F0)) if _is_mark(chr(code))]
    runs = (list(run) for _, run in groupby(enumerate(codes), lambda one: one[1] - one[0]))
    mark = "[" + "".join(f"{run[0][1]:c}-{run[-1][1]:c}" for run in runs) + "]"
    letter = rf"[^\W\d_{_UNSPACED}]"
    return re.compile(rf"{letter}++(?:{mark}++{letter}*+)*+|\d+|[{_UNSPACED}]{mark}*+|\S")


def _is_mark(char: str) -> bool:
    return unicodedata.category(char).startswith("M")

"""The built-in sample: messages to an imagined shop, model-written and model-labelled."""

import re
from pathlib import Path

from fedp2p.tasks.entities.spans import Span

_FILE = Path(__file__).with_name("sample.txt")  # a text on each line, with entities as in [p Oslo]
_MARKED = re.compile(r"\[(\w) (.+?)\]")
_KINDS = {"a": "amount", "d": "date", "o": "order", "p": "place"}
_ONE_TEST_TEXT_IN = 5


def pairs(*, test: bool) -> list[tuple[str, list[Span]]]:
    lines = enumerate(_FILE.read_text("utf-8").splitlines(), 1)
    return [_unmarked(line) for number, line in lines if (number % _ONE_TEST_TEXT_IN == 0) == test]


def _unmarked(line: str) -> tuple[str, list[Span]]:
    text, *parts = _MARKED.split(line)
    spans = []
    for kind, entity, after in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        spans.append(Span(len(text), len(text) + len(entity), _KINDS[kind]))
        text += entity + after
    return text, spans

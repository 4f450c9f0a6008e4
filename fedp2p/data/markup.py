"""A text as a person sees it: a message's subject and body, and a page's visible words.

Both parsers only split what they are given. Nothing is fetched or run.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from fedp2p.decoding import well_formed

MAX_MAIL_CHARS = 2**20  # attachments come last
MAX_DEPTH = 1000  # of open elements; the parser searches them all for each stray end tag
_MAX_HEADER_CHARS = 1000  # the parser's time grows with the square of a header's length

_HEADERS = re.compile(r"(?:From \S.*\n)?(?:[\w-]++:.*+(?:\n[ \t].*+)*+(?:\n|\Z)){2,}+", re.ASCII)
_IN_TRANSIT = re.compile(
    r"^(?:received: (?:from|by|\()|(?:message-id|mime-version|return-path|content-type|dkim-signature):)",
    re.IGNORECASE | re.MULTILINE,
)
_BLOCKS = frozenset(
    """address article aside blockquote body br center dd div dl dt figcaption footer form h1 h2 h3 h4 h5 h6
    header hr html li main nav ol option p pre section table td th tr ul""".split()  # noqa: SIM905
)
_UNSEEN = frozenset({"script", "style", "template", "title", "xml"})
_ELEMENTS = _BLOCKS | {"a", "b", "code", "em", "font", "head", "i", "span", "strong", "sub", "sup", "u"}
_START_TAG = re.compile(r"<([a-z][a-z0-9]*+)(?:\s[^<>]*+)?>", re.IGNORECASE)
_END_TAG = re.compile(r"</([a-z][a-z0-9]*+)\s*+>", re.IGNORECASE)
# With no end tag: a page that was cut short, or breaks and images that are used and not just mentioned.
_UNCLOSED = re.compile(
    r"\A\s*+<(?:!doctype html|(?:html|head|body|div|p)(?:>\S|>\s*+<|\s++[\w:]++=))"
    r"|<br\s?/?>[\w<\n]|\S<br\s?/?>|<img\s[^<>]*?src=",
    re.IGNORECASE,
)
_HIDING = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)


def readable(text: str) -> str:
    """Any text but mail and HTML stays as it is."""
    if "\n" in text and is_mail(text):
        # The header parser raises errors of many kinds for broken mail, which then counts as plain text.
        with suppress(ValueError, LookupError, AttributeError, TypeError, RecursionError):
            return _mail_words(text)
    return _page_words(text) if "<" in text and _is_html(text) else text


def is_mail(text: str) -> bool:
    """Forms and memos also begin with lines such as `Date:`, and those are part of their text."""
    if not (headers := _HEADERS.match(text := text.lstrip("\ufeff\r\n "))):
        return False
    fields = {line.partition(":")[0].lower(): line for line in headers[0].split("\n")}
    typed = "@" in fields.get("from", "") and "subject" in fields and "message" not in fields
    return bool(_IN_TRANSIT.search(headers[0])) or (typed and bool(text[headers.end() :].strip()))


def mail_as_text(content: bytes) -> str:
    """A message whose parts have encodings of their own, in a form that `readable` takes."""
    from email import message_from_bytes

    return str(message_from_bytes(content[:MAX_MAIL_CHARS], policy=_policy()).as_string())


@cache
def _policy() -> Any:
    from email.policy import EmailPolicy  # takes a moment, and most texts are plain

    class ShortHeaders(EmailPolicy):  # type: ignore[type-arg, unused-ignore]
        def header_source_parse(self, sourcelines: list[str]) -> tuple[str, str]:
            name, value = super().header_source_parse(sourcelines)
            return name, value[:_MAX_HEADER_CHARS]

    return ShortHeaders(refold_source="none")


def _mail_words(text: str) -> str:
    from email import message_from_string

    message: Any = message_from_string(text[:MAX_MAIL_CHARS].lstrip("\ufeff\r\n "), policy=_policy())
    body = ""
    if (part := message.get_body(("html", "plain"))) is not None:
        body = part.get_payload()
        if body.isascii():  # any other has been decoded already
            try:
                body = part.get_payload(decode=True).decode(part.get_content_charset("utf-8"), "replace")
            except (LookupError, UnicodeError):
                body = part.get_payload(decode=True).decode(errors="replace")
        body = _page_words(body) if part.get_content_subtype() == "html" or _is_html(body) else body
    return well_formed(f"{message.get('subject', '')}\n{body.strip()}".replace("\r\n", "\n").strip())


def _is_html(text: str) -> bool:
    closed = _ELEMENTS.intersection(map(str.lower, _END_TAG.findall(text)))
    paired = closed and not closed.isdisjoint(map(str.lower, _START_TAG.findall(text)))
    return bool(paired or _UNCLOSED.search(text))


def _page_words(html: str) -> str:
    from lxml import etree

    page: Any = _Page()
    parser = etree.HTMLParser(target=page, encoding="utf-8", no_network=True, huge_tree=True)
    with suppress(RecursionError, etree.XMLSyntaxError):
        for start in range(0, len(html), 2**14):  # in pieces, so that it stops soon after it is told to
            parser.feed(html[start : start + 2**14].encode(errors="replace"))
        parser.close()
    return str(page.close())


class _Page:
    """Collects the words as the parser meets them, with a line for each block."""

    def __init__(self) -> None:
        self._lines: list[list[str]] = [[]]
        self._hidden = [False]  # for each open element

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        if len(self._hidden) > MAX_DEPTH:
            raise RecursionError
        hidden = tag in _UNSEEN or "hidden" in attributes or _HIDING.search(attributes.get("style", ""))
        self._hidden.append(self._hidden[-1] or bool(hidden))
        self._break_at(tag)

    def end(self, tag: str) -> None:
        self._hidden.pop()
        self._break_at(tag)

    def data(self, text: str) -> None:
        if not self._hidden[-1]:
            self._lines[-1].append(text)

    def close(self) -> str:
        return "\n".join(filter(None, (" ".join("".join(line).split()) for line in self._lines)))

    def _break_at(self, tag: str) -> None:
        if tag in _BLOCKS and self._lines[-1]:
            self._lines.append([])

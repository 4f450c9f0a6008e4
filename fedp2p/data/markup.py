"""A text as a person sees it: a message's subject and body, and a page's visible words.

Both parsers only split what they are given. Nothing is fetched or run.
"""

import re
from base64 import b64decode
from collections.abc import Mapping
from contextlib import suppress
from email import message_from_string
from email.errors import InvalidBase64LengthDefect
from email.message import Message
from typing import Any

import webencodings

from fedp2p.decoding import well_formed

MAX_MAIL_BYTES = 2**20  # attachments come last
MAX_DEPTH = 1000  # of open elements; the parser searches them all for each stray end tag
_MAX_HEADER_CHARS = 1000
_MAX_PART_DEPTH = 20

_HEADERS = re.compile(r"(?:From \S.*\n)?(?:[\w.$-]++:.*+(?:\n[ \t].*+)*+(?:\n|\Z)){2,}+", re.ASCII)
_IN_TRANSIT = re.compile(
    r"^(?:received: (?:from|by|\()|(?:message-id|mime-version|return-path|content-type|dkim-signature):)",
    re.IGNORECASE | re.MULTILINE,
)
_ENCODED_WORD = re.compile(r"=\?([\w:.-]++)(?=\?[bq]\?)", re.IGNORECASE)
_BLOCKS = frozenset(
    """address article aside blockquote body br center dd div dl dt figcaption footer form h1 h2 h3 h4 h5 h6
    header hr html li main nav ol option p pre section table td th tr ul""".split()  # noqa: SIM905
)
_UNSEEN = frozenset({"iframe", "script", "style", "svg", "template", "title", "xml"})
_ELEMENTS = _BLOCKS.union("a b code em font head i small span strong style sub sup u".split())  # noqa: SIM905
# A tag that stands among words as one of them, as in "wrap it in <b> and </b>", is only mentioned.
_START_TAG = re.compile(r"<(?!(?<=\w <)\w++>[ ,.;?])([a-z][a-z0-9]*+)(?:\s[^<>]*+)?>", re.IGNORECASE)
_END_TAG = re.compile(r"</([a-z][\w:-]*+)\s*+>", re.IGNORECASE)
_BARE_TAG = re.compile(r"<(?=([a-z][^\s<>/]*+)[^<>=]*+(?:(?<!/)>|<|\Z))", re.IGNORECASE)
_WHOLE_PAGE = re.compile(r"<(?:html|head|body)[\s>]|\A\s*+<(?:div|p|table)\b", re.IGNORECASE)
# With no end tag: a page that was cut short, or breaks and images that are used and not just mentioned.
_UNCLOSED = re.compile(
    r"\A\s*+<(?:!doctype html|(?:html|head|body|div|p)(?:>\S|>\s*+<|\s++[\w:]++=))"
    r"|<br\s?/?>[\w<\n]|\S<br\s?/?>|<img\s[^<>]*?src=",
    re.IGNORECASE,
)
_HIDING = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden|max-height\s*:\s*0(?![\d.])", re.IGNORECASE)
_PADDING = "\u200b\u200c\u200d\u2060\ufeff\u034f\u00ad"  # newsletters fill their previews with these


def readable(text: str) -> str:
    """Any text but mail and HTML stays as it is."""
    if "\n" in text and is_mail(text):
        content = text[:MAX_MAIL_BYTES].lstrip("\ufeff").encode(errors="replace")
        if (words := _mail_words(content, was_text=True)) is not None:
            return well_formed("\n".join(words).strip())
    return _page_words(_escape_typed(text)) if "<" in text and _is_html(text) else text


def is_mail(text: str) -> bool:
    """Forms and memos also begin with lines such as `Date:`, and those are part of their text."""
    if not (headers := _HEADERS.match(text := text.lstrip("\ufeff\r\n "))):
        return False
    fields = {line.partition(":")[0].lower(): line for line in headers[0].split("\n")}
    typed = (
        "@" in fields.get("from", fields.get("to", "")) and "subject" in fields and "message" not in fields
    )
    return bool(_IN_TRANSIT.search(headers[0])) or (typed and bool(text[headers.end() :].strip()))


def mail_as_text(content: bytes) -> str:
    """A message whose parts have encodings of their own, in a form that `readable` takes."""
    subject, body = _mail_words(content, was_text=False) or ("", "")
    return f"MIME-Version: 1.0\nSubject: {subject}\n\n{body}"


class _Part(Message):
    """The parser's time grows with the square of a header's length, and with the depth for each line."""

    depth = 0

    def set_raw(self, name: str, value: str) -> None:
        super().set_raw(name, value[:_MAX_HEADER_CHARS])

    def attach(self, payload: Any) -> None:
        if self.depth >= _MAX_PART_DEPTH:
            raise RecursionError
        payload.depth = self.depth + 1
        super().attach(payload)


def _mail_words(content: bytes, *, was_text: bool) -> tuple[str, str] | None:
    """The subject and the body. What a text spells out is in UTF-8, whatever its headers still say."""
    from email.policy import default  # takes a moment, and most texts are plain

    def decode(raw: bytes, label: str | None, is_spelt_out: bool) -> str:
        declared = (
            None if was_text and is_spelt_out and not raw.isascii() else webencodings.lookup(label or "")
        )
        return str(webencodings.decode(raw, declared or ("utf-8" if was_text else "windows-1252"))[0])

    def body(part: Any) -> str:
        kind = part.get_content_type()
        if part.get_content_disposition() == "attachment":
            return ""
        if part.is_multipart():
            unnamed = (one for at, one in enumerate(part.get_payload()) if not (at and one.get_filename()))
            bodies = list(filter(None, map(body, unnamed)))
            return "\n".join(bodies[-1:] if kind == "multipart/alternative" else bodies)
        if not kind.startswith(("text/plain", "text/html", "multipart/")):  # whose boundary never came
            return ""
        raw = part.get_payload(decode=True)
        if any(isinstance(one, InvalidBase64LengthDefect) for one in part.defects):  # it was cut short
            raw = b64decode(raw[:-1])
        words = decode(raw, part.get_content_charset(), not part.get_payload().isascii())
        return _page_words(words) if kind == "text/html" else words.replace("\r\n", "\n").strip()

    # Broken headers raise errors of many kinds. Latin-1 hands each byte through the parser as it is.
    with suppress(ValueError, LookupError, AttributeError, TypeError, RecursionError):
        message = message_from_string(content[:MAX_MAIL_BYTES].decode("latin-1").lstrip(), _Part)
        raw = re.sub(r"\r?\n", "", message.get("subject", "")).encode("latin-1")
        label = None if raw.isascii() else next(filter(None, message.get_charsets()), None)
        subject = _ENCODED_WORD.sub(_with_codec, decode(raw, label, True))
        return str(default.header_factory("subject", subject)).strip(), body(message)
    return None


def _with_codec(word: re.Match[str]) -> str:
    """Mail programs name encodings as browsers do: `gb2312` for GBK, and `iso-8859-1` for Windows-1252."""
    encoding = webencodings.lookup(word[1])
    return f"=?{encoding.codec_info.name}" if encoding else word[0]


def _is_html(text: str) -> bool:
    closed = _ELEMENTS.intersection(map(str.lower, _END_TAG.findall(text)))
    paired = closed and not closed.isdisjoint(map(str.lower, _START_TAG.findall(text)))
    return bool(paired or _UNCLOSED.search(text))


def _escape_typed(text: str) -> str:
    """In prose with a few tags, `x<y` and `<help@shop.example>` are words, which a parser would swallow."""
    if _WHOLE_PAGE.search(text):
        return text
    tags = _BLOCKS.union(["wbr"], map(str.lower, _END_TAG.findall(text)))
    return _BARE_TAG.sub(lambda one: "<" if one[1].lower() in tags else "&lt;", text)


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
        lines = ((word for word in "".join(line).split() if word.strip(_PADDING)) for line in self._lines)
        return "\n".join(filter(None, map(" ".join, lines)))

    def _break_at(self, tag: str) -> None:
        if tag in _BLOCKS and self._lines[-1]:
            self._lines.append([])

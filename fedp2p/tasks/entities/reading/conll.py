"""CoNLL columns: a line for each token, and a blank line after each sentence."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from fedp2p.config.plan import FEW_LABELS
from fedp2p.data.columns.names import ColumnChoice, column_name, column_number, listed_columns
from fedp2p.data.formats import limits
from fedp2p.data.formats.content import Content
from fedp2p.data.options import Reading
from fedp2p.errors import BadInput, plural
from fedp2p.tasks.entities.reading.documents import Corpus, Document
from fedp2p.tasks.entities.reading.tagging import OUTSIDE, joined, role_and_kind

_SAMPLE_LINES = 20_000
_LONGEST_SENTENCE = 2000  # in tokens, if it is the file's only one
_DOCUMENT_START = "-DOCSTART-"
_COMMENT = re.compile(r"# [\w.]+ = ")  # as in CoNLL-U
_TAG_HEADER = re.compile(r"(?i)(?:(?:ner?|bio|iob2?|entity)[ _-]?)?(?:tags?|labels?|class)?")
_PHRASES = frozenset({"NP", "VP"})  # a column with these holds chunks, as in CoNLL-2003
_QUOTED_QUOTE = '""""'  # as a spreadsheet saves that token


@dataclass(frozen=True)
class _Layout:
    token: int
    tag: int
    width: int
    has_header: bool
    has_roles: bool  # as in B-PER; without them, a tag is just its kind


def read_conll(content: Content, reading: Reading) -> Corpus | None:
    """None if no column holds tags."""
    if (layout := _layout(content, reading)) is None:
        return None
    if reading.keep or (reading.group_column and not reading.only_scored):
        flag = "--keep" if reading.keep else "--group-column"
        raise BadInput(f"a CoNLL sentence has no field for {flag}; drop it, or give the texts as JSON Lines")
    documents = []
    for line, tagged in _sentences(content, layout):
        documents.append(Document(line, *joined(tagged)))
        limits.check_shape(len(documents), 1)
    if len(documents) == 1 and documents[0].text.count(" ") > _LONGEST_SENTENCE:
        raise BadInput("no blank line parts its tokens; put one after each sentence or document")
    return Corpus(documents, f"column {layout.token + 1}", f"column {layout.tag + 1}", has_offsets=False)


def is_conll(lines: list[str]) -> bool:
    """Only if it plainly is: beside O, it has tags such as B-PER, or blank lines between its sentences."""
    rows = _token_rows(lines)
    has_sentences = sum(not line.strip() for line in lines) in range(1, len(rows) // 2 + 1)
    return any(
        tags["O"] and (has_sentences or any(len(tag) > 2 and role_and_kind(tag) for tag in tags))
        for tags in _tag_columns(rows).values()
    )


def _cells(line: str) -> list[str]:
    """No quote is special, and a no-break space is part of its token."""
    line = line.rstrip(" \t\r\n")
    if "\t" in line:
        return [cell.strip(" ") for cell in line.split("\t")]
    cells = list(filter(None, line.split(" ")))
    return ["", *cells] if len(cells) == 1 and line.startswith(" ") else cells  # the token is a space


def _token_rows(lines: Iterable[str]) -> list[list[str]]:
    """Of the file's start, and only those of the usual width."""
    top = (line for line in islice(lines, _SAMPLE_LINES) if not line.startswith(("#", _DOCUMENT_START)))
    rows = list(filter(None, map(_cells, top)))
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if widths.total() < len(rows) / 2 or not rows:
        return []
    width = widths.most_common(1)[0][0]
    return [row for row in rows if len(row) == width]


def _tag_columns(rows: list[list[str]]) -> dict[int, Counter[str]]:
    if sum(any(" " in cell for cell in row) for row in rows) > len(rows) / 2:
        return {}  # these are whole texts
    columns = dict(enumerate(map(Counter, zip(*rows, strict=True))))
    with_roles = {
        at: tags
        for at, tags in columns.items()
        if _with_roles(tags) > 0.6 * len(rows) and not _is_one_letter_each(tags)
    }
    return with_roles or {
        at: tags for at, tags in columns.items() if tags["O"] >= len(rows) / 3 and len(tags) <= FEW_LABELS
    }


def _with_roles(tags: Counter[str]) -> int:
    return sum(count for tag, count in tags.items() if role_and_kind(tag))


def _is_one_letter_each(tags: Counter[str]) -> bool:
    """As are the classes S, M and L."""
    return all(len(tag) == 1 for tag in tags if role_and_kind(tag)) and not any(map(tags.get, OUTSIDE))


def _layout(content: Content, reading: Reading) -> _Layout | None:
    rows = _token_rows(content.lines())
    if not (columns := _tag_columns(rows)):
        return None
    tag = _given(reading.label_column, rows[0], "--label-column")
    if tag is None:
        tag = _only_tag_column(columns)
    elif tag not in columns:
        raise BadInput(f"column {tag + 1} holds no tags such as O and B-PER; check --label-column")
    tags = Counter(row[tag] for row in rows[1:])
    has_roles = _with_roles(tags) - sum(tags[one] for one in OUTSIDE) >= tags.total() - _with_roles(tags)
    has_header = bool(_TAG_HEADER.fullmatch(first := rows[0][tag])) and not tags[first]
    token = _given(reading.text_column, rows[0], "--text-column")
    if token is None:
        others = [at for at in range(len(rows[0])) if at != tag]
        token = next((at for at in others if not _are_numbers(row[at] for row in rows[1:])), others[0])
    return _Layout(token, tag, len(rows[0]), has_header, has_roles)


def _only_tag_column(columns: dict[int, Counter[str]]) -> int:
    kinds = {at: {(role_and_kind(tag) or ("", ""))[1] for tag in tags} - {""} for at, tags in columns.items()}
    named = [at for at in columns if _PHRASES.isdisjoint(kinds[at])] or list(columns)
    used = [at for at in named if kinds[at]] or named[-1:]
    if len(used) > 1:
        numbers = " and ".join(str(at + 1) for at in used)
        raise BadInput(f"columns {numbers} each hold tags; choose one, as with --label-column {used[0] + 1}")
    return used[0]


def _are_numbers(cells: Iterable[str]) -> bool:
    """Of tokens or sentences, as in 7, 3-4 and 2.1."""
    return all(cell[:1].isdigit() and cell[-1].isdigit() for cell in cells)


def _given(choice: ColumnChoice | None, first: list[str], flag: str) -> int | None:
    if choice is None:
        return None
    (name, *more), names = listed_columns(choice), list(map(column_name, first))
    number = names.index(column_name(name)) + 1 if column_name(name) in names else None
    number = column_number(name) or number
    if more or not number or number > len(first):
        raise BadInput(f"the file has CoNLL columns; give {flag} one number from 1 to {len(first)}")
    return number - 1


def _sentences(content: Content, layout: _Layout) -> Iterator[tuple[int, list[tuple[str, str]]]]:
    """Each with the line of its first token."""
    tagged, first, seen, expects_header = list[tuple[str, str]](), 0, set[str](), layout.has_header
    for number, line in enumerate(content.lines(), 1):
        cells = _cells(line)
        if line.isspace() or _DOCUMENT_START in cells:
            if tagged:
                yield first, tagged
            tagged = []
            continue
        # Where tabs part the cells, the last ones may be empty.
        fits = len(cells) == layout.width or ("\t" in line and len(cells) > max(layout.token, layout.tag))
        tag = cells[layout.tag] if fits else ""
        is_tag = tag in seen or bool(role_and_kind(tag) or (tag and not layout.has_roles))
        may_be_token = is_tag and (tagged or layout.has_roles or tag in seen or tag.isupper())
        if line.startswith("#") and (not may_be_token or _COMMENT.match(line)):
            continue
        if expects_header:
            expects_header = False
            continue
        if not is_tag or (tag not in seen and _is_cut(tag, line, seen)):
            raise _bad_line(number, line, cells, layout)
        seen.add(tag)
        first = first if tagged else number
        tagged.append(('"' if cells[layout.token] == _QUOTED_QUOTE else cells[layout.token], tag))
    if tagged:
        yield first, tagged


def _is_cut(tag: str, line: str, seen: set[str]) -> bool:
    """As B-Dis is, if it ends a file that has I-Disease."""
    if line.endswith(("\n", "\r")) or tag in OUTSIDE or any(other[1:] == tag[1:] != "" for other in seen):
        return False
    return any(len(other) > len(tag) and other[1:].startswith(tag[1:]) for other in seen)


def _bad_line(number: int, line: str, cells: list[str], layout: _Layout) -> BadInput:
    if not line.endswith(("\n", "\r")):
        return BadInput(f"the file breaks off in line {number}, which has no whole tag; copy it again")
    if len(cells) != layout.width:
        return BadInput(
            f"line {number} has {plural(len(cells), 'column')}, and the others have {layout.width}; give "
            "each token a line with its tag, and part the columns with tabs if tokens hold spaces"
        )
    return BadInput(f"line {number} has no tag such as O or B-PER in column {layout.tag + 1}; mend that line")

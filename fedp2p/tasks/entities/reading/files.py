"""Hand a file of entities to the reader of its format, and tell such a file from a classifier's."""

import math
import os
import re
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from fedp2p.data.columns.names import LABEL_NAMES, TAG_NAMES, column_name, name_rank
from fedp2p.data.dataset import Dataset
from fedp2p.data.formats.content import Content
from fedp2p.data.formats.json_rows import json_values
from fedp2p.data.formats.records import python_records
from fedp2p.data.options import Reading
from fedp2p.errors import BadInput
from fedp2p.tasks.entities.reading.conll import is_conll, read_conll
from fedp2p.tasks.entities.reading.documents import Corpus
from fedp2p.tasks.entities.reading.exports import REMEDY, FlatRecord, flattened, read_exports, span_fields
from fedp2p.tasks.entities.reading.rules import usable_rows

_JSON_START = re.compile(r'\s*(?:\[\s*)*\{\s*["}]|\s*(?:\[\s*)+"(?![\t ]+\S+\r?\n)|\s*\[\s*\]\s*\Z')
_FORMATS = "entities are read from CoNLL columns or JSON"
_PEEKED_CHARS = 2**16
_PEEKED_RECORDS = 100
_NO_CLASSES = re.compile(r"answer|_.*|annotator|(?:annotation_)?id|.*_at|lead_time|comments|relations|tokens")


def read_file(path: Path, reading: Reading) -> tuple[Dataset, set[str]]:
    for flag, value in (("--sheet", reading.sheet), ("--label-separator", reading.label_separator)):
        if value is not None:
            raise BadInput(f"{flag} has no effect, as {_FORMATS}; drop it")
    if os.path.isdir(path):  # noqa: PTH112 (never raises)
        raise BadInput(f"this is a folder, and {_FORMATS}; name a file, or drop --task entities")
    if path.suffix == ".spacy":
        raise BadInput(f"this is spaCy's binary format, and {_FORMATS}; write each doc.to_json() on a line")
    with ExitStack() as closing:
        content = Content(path, reading.encoding, closing, streamed=False)
        if content.head.startswith((b"PAR1", b"PK\x03\x04")):
            raise BadInput(f"this is Parquet or xlsx, and {_FORMATS}; convert it, or drop --task entities")
        if not (opening := _opening(content)).strip():
            raise BadInput(f"the file is empty; {REMEDY}")
        if _JSON_START.match(opening):
            content.check_counts(",")
            return _rows(read_exports(lambda: json_values(content, REMEDY), reading), reading)
        return _rows(read_conll(content, reading), reading)


def read_memory(rows: Any, reading: Reading) -> tuple[Dataset, set[str]]:
    """From pairs of a text and its spans, from dicts, or from a DataFrame."""
    records = list(map(_as_json, python_records(rows)))
    return _rows(read_exports(lambda: enumerate(records, 1), reading, "row"), reading)


def _as_json(value: Any) -> object:
    match value.tolist() if hasattr(value, "tolist") else value:
        case [*items]:
            return list(map(_as_json, items))
        case {**fields}:
            return {key: _as_json(one) for key, one in fields.items()}
        case float(number) if math.isnan(number):
            return None
        case plain:
            return plain


def check_is_for_classifier(path: Path, reading: Reading, label_column: str | None) -> None:
    """Raises if it holds entities and no classes. `label_column` was taken for them, if it could be read."""
    with ExitStack() as closing:
        holds_entities = False
        with suppress(BadInput):
            if os.path.isfile(path):  # noqa: PTH113 (never raises; a pipe can be read only once)
                content = Content(path, reading.encoding, closing, streamed=True)
                holds_entities = _holds_only_entities(content, reading, label_column)
    if holds_entities:
        raise BadInput("the file marks entities within its texts; add --task entities")


def _holds_only_entities(content: Content, reading: Reading, label_column: str | None) -> bool:
    if not _JSON_START.match(opening := _opening(content)):
        return is_conll(opening.splitlines()[:-1] or [opening])
    records = list[FlatRecord]()
    with suppress(BadInput):
        records += (fields for _, fields in islice(flattened(json_values(content, REMEDY)), _PEEKED_RECORDS))
    if not (spans := {name for fields in records for name in span_fields(fields)}):
        return False
    if chosen := label_column or reading.label_column:
        name = column_name(str(chosen))
        return name.partition(".")[0] in spans or (
            not reading.label_column and bool(_NO_CLASSES.fullmatch(name))
        )
    others = {name for fields in records for name, value in fields.items() if value} - spans
    return not any(
        name in ("accept", "_choices")
        or name_rank(name.partition(".")[0], LABEL_NAMES + TAG_NAMES) is not None
        for name in others
    )


def _opening(content: Content) -> str:
    return next(content.pieces(_PEEKED_CHARS), "")


def _rows(corpus: Corpus | None, reading: Reading) -> tuple[Dataset, set[str]]:
    if corpus is None:
        raise BadInput(
            "it has neither spans in JSON nor CoNLL columns with tags such as B-PER; "
            "if each text has a label or tags as a whole, drop --task entities"
        )
    return usable_rows(corpus, reading)

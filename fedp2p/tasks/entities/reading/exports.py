"""Texts with their spans in JSON, as doccano, Prodigy, spaCy and Label Studio write them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from fedp2p.data.columns.names import TEXT_NAMES, ColumnChoice, column_name, listed_columns, name_rank
from fedp2p.data.formats import limits
from fedp2p.data.formats.records import leaves
from fedp2p.data.formats.table import cell_text
from fedp2p.data.formats.tools import NOT_ACCEPTED
from fedp2p.data.options import Reading
from fedp2p.decoding import well_formed
from fedp2p.errors import BadInput, listed
from fedp2p.tasks.entities.reading.documents import Corpus, Document, GivenSpan
from fedp2p.tasks.entities.reading.tagging import joined, role_and_kind

REMEDY = 'write one object a line, such as {"text": "Sent to Oslo", "entities": [[8, 12, "place"]]}'
NOT_ANNOTATED = "not annotated, or cancelled"
ONE_QUESTION = "a yes or no to one span in Prodigy, which says nothing of the others"

FlatRecord = dict[str, Any]  # by path, as in meta.patient
Records = Callable[[], Iterable[tuple[int, object]]]  # each with its position

_USUAL_FIELDS = ("entities", "ents", "spans", "label", "labels", "annotations")
_OF_A_MODEL = re.compile(r"predict|suggest|(?:^|[._])preds?(?:$|[._])|drafts")
_OTHER_TEXT_FIELDS = ("data", "raw")  # of doccano 1.3 to 1.5, and of spaCy
_TOKEN_FIELDS = ("tokens", "words")
_OF_PYTHON_TOOLS = frozenset({"_input_hash", "ents", "raw", *_TOKEN_FIELDS})
_TAG_FIELDS = ("ner_tags", "ner", "tags", "labels")
_UNSEEN = "-"  # spaCy's tag for a token that nobody has looked at
_ANSWERS = "annotations"
_FIELD_NAME = re.compile(r"[\w.-]{1,30}", re.ASCII)


@dataclass(frozen=True)
class _Columns:
    text: str
    spans: list[str]
    group: str | None
    kept: list[str]


def read_exports(records: Records, reading: Reading, unit: str = "line") -> Corpus | None:
    """None if no field holds spans."""
    names, texts, filled, positions, count = set[str](), set[str](), set[str](), set[int](), 0
    empty, used = set[str](), set[str]()
    for count, (position, fields) in enumerate(flattened(records(), unit), 1):
        limits.check_shape(count, 1)
        positions.add(position)
        names.update(fields)
        texts.update(name for name, value in fields.items() if isinstance(value, str))
        filled.update(span_fields(fields))
        empty.update(name for name in _USUAL_FIELDS if fields.get(name) == [])
        used.update(name for name in _USUAL_FIELDS if fields.get(name))
    if not count:
        raise BadInput(f"the file is empty; {REMEDY}")
    if not (spans := _span_columns(filled, empty - used, names, reading)):
        return None
    group = None if reading.only_scored else reading.group_column
    columns = _Columns(
        _text_column(texts, reading),
        spans,
        _named(group, names, "--group-column")[0] if group else None,
        _named(reading.keep, names, "--keep") if reading.keep else [],
    )
    # Several on one line are told apart by their order.
    by_order = len(positions) < count
    corpus = Corpus(
        [], columns.text, ",".join(spans), "record" if by_order else unit, kept_names=tuple(columns.kept)
    )
    answers = defaultdict[object, dict[object, Document]](dict)  # by task, and then by annotator
    for number, (position, fields) in enumerate(flattened(records(), unit), 1):
        for annotator, document in _answers(number if by_order else position, fields, columns, corpus.unit):
            task = number if document.dropped else (_task(fields, number), document.text)
            earlier = answers[task].setdefault(annotator, document)
            if earlier is not document:  # Prodigy may go through the texts once for each kind
                earlier.spans += document.spans
    corpus.documents.extend(_agreed([list(one.values()) for one in answers.values()], corpus))
    return corpus


def flattened(records: Iterable[tuple[int, object]], unit: str = "line") -> Iterator[tuple[int, FlatRecord]]:
    """Each text's fields, whatever a tool has wrapped them in."""
    values = iter(records)
    for position, value in values:
        if isinstance(value, str):  # the brackets of spaCy's pairs are passed over like a file's own
            value = [value, next(values, (0, None))[1]]
        for record in _unwrapped(value):
            if not isinstance(record, dict):
                raise BadInput(f"{unit} {position} has no text with its spans; {REMEDY}")
            yield position, {".".join(path): one for path, one in leaves(_plain(record, position, unit))}


def span_fields(fields: FlatRecord) -> list[str]:
    """Those that hold people's spans."""
    return [
        name
        for name, value in fields.items()
        if isinstance(value, list) and value and _is_span(value[0]) and not _OF_A_MODEL.search(name)
    ]


def _unwrapped(value: object) -> list[object]:
    match value:
        case [str(text), dict(fields)]:
            return [{"text": text, **fields}]
        case {"classes": list(), "annotations": list(pairs)}:  # spaCy's pairs, from its NER Annotator
            return [record for pair in pairs if pair for record in _unwrapped(pair)]
        case {"paragraphs": list(paragraphs)}:  # spaCy's training format
            return [record for paragraph in paragraphs for record in _unwrapped(paragraph)]
        case {"raw": str(), "entities": list()}:
            return [value]
        case {"sentences": [{"tokens": [{"orth": _}, *_]}, *_] as sentences}:
            return [_from_spacy_tokens(one["tokens"]) for one in _records(sentences) if "tokens" in one]
    return [value]


def _from_spacy_tokens(tokens: object) -> FlatRecord:
    given = _records(tokens)
    return {"tokens": [one.get("orth") for one in given], "ner": [one.get("ner") or _UNSEEN for one in given]}


def _records(value: object) -> list[FlatRecord]:
    return [one for one in value if isinstance(one, dict)] if isinstance(value, list) else []


def _plain(record: FlatRecord, position: int, unit: str) -> FlatRecord:
    """Label Studio's annotations become one list of spans, each with its annotator. Tags become spans."""
    match record:
        case {"data": dict(data), "annotations": list(done)} | {
            "data": dict(data),
            "completions": list(done),
        }:
            answers = [one for one in _records(done) if not (one.get("was_cancelled") or one.get("skipped"))]
            answers = [one for one in answers if one.get("ground_truth")] or answers
            results = [_records(one.get("result")) for one in answers]
            values = [[one["value"] for one in each if type(one.get("value")) is dict] for each in results]
            spans = [
                {**value, "user": user}
                for user, each in enumerate(values)
                for value in each
                if _is_span(value)
            ]
            choices = [value for each in values for value in each if "start" not in value]
            own = {_ANSWERS: spans if answers else None, "_annotators": len(answers), "_choices": choices}
            return {"id": record.get("id"), "meta": record.get("meta"), "data": data, **data, **own}
        case {"data": dict(data)}:
            return {**data, **record}
    tokens = next((record[name] for name in _TOKEN_FIELDS if _are_texts(record.get(name))), None)
    if tokens is None or span_fields(record):
        return record
    for name in _TAG_FIELDS:
        if not (isinstance(tags := record.get(name), list) and tags):
            continue
        if len(tags) != len(tokens) or not _are_texts(tags):
            raise BadInput(
                f"{unit} {position} needs a tag for each token; write tags such as O and B-PER, "
                "and not their numbers"
            )
        if any(role_and_kind(tag) or tag == _UNSEEN for tag in tags):
            text, found = joined(zip(tokens, tags, strict=True))
            return {**record, name: None if _UNSEEN in tags else [one[:3] for one in found], "text": text}
    return record


def _are_texts(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(one, str) for one in value)


def _is_span(value: object) -> bool:
    match value:
        case [int() | float(), int() | float(), str(), *_]:
            return True
        case {"start": _} | {"start_offset": _} | {"start_char": _}:
            return _kinds(value) is not None  # a token has offsets too
    return False


def _kinds(span: Any) -> list[object] | None:
    for name in ("label", "labels", "hypertextlabels", "paragraphlabels", "entity", "entity_group", "type"):
        if span.get(name) is not None:
            return span[name] if isinstance(span[name], list) else [span[name]]
    return None


def _span_columns(filled: set[str], empty: set[str], names: set[str], reading: Reading) -> list[str]:
    """`empty` fields never hold anything but an empty list."""
    if reading.label_column is not None and (filled or empty):
        return _named(reading.label_column, names, "--label-column")
    if "annotation_id" in names:  # Label Studio's short export has a field for each set of kinds
        return sorted(filled)
    found = sorted(filled.intersection(_USUAL_FIELDS) or filled)
    if len(found) > 1:
        raise BadInput(f"several fields hold spans; give --label-column one or more of: {_listed(found)}")
    return found or [name for name in _USUAL_FIELDS if name in empty and name != _ANSWERS][:1]


def _listed(names: Iterable[str]) -> str:
    """In some files, the texts are the keys."""
    return listed(filter(_FIELD_NAME.fullmatch, names))


def _text_column(texts: set[str], reading: Reading) -> str:
    if reading.text_column is not None:
        name, *more = _named(reading.text_column, texts, "--text-column")
        if more:
            raise BadInput("offsets count within one text, so give --text-column one field")
        return name
    if len(reading.trained_columns) == 1 and reading.trained_columns[0] in texts:
        return reading.trained_columns[0]
    ranks = {name: rank for name in texts if (rank := name_rank(name, TEXT_NAMES)) is not None}
    best = min(ranks.values(), default=None)
    in_data = [name.removeprefix("data.") for name in texts if name.startswith("data.")]
    found = [name for name in ranks if ranks[name] == best] or texts.intersection(_OTHER_TEXT_FIELDS)
    found = {name.removeprefix("data.") for name in found or in_data or texts}
    if not found:
        raise BadInput(f"no field holds a text; {REMEDY}")
    if len(found) > 1:
        raise BadInput(f"several fields could be the text; give --text-column one of: {_listed(found)}")
    return found.pop()


def _named(choice: ColumnChoice, names: set[str], flag: str) -> list[str]:
    whole = isinstance(choice, str) and column_name(choice) in names
    wanted = list(map(column_name, [str(choice)] if whole else listed_columns(choice)))
    if absent := [name for name in wanted if name not in names]:
        raise BadInput(f'no record has the field "{absent[0]}"; give {flag} one of: {_listed(names)}')
    return wanted


def _answers(
    position: int, fields: FlatRecord, columns: _Columns, unit: str
) -> list[tuple[object, Document]]:
    """The text as each of its annotators marked it."""
    text, place = fields.get(columns.text), f"{unit} {position}"
    lists = [fields[name] for name in columns.spans if fields.get(name) is not None]
    dropped = _why_dropped(fields, has_list=bool(lists))
    annotator = fields.get("annotation_id") or fields.get("_annotator_id") or fields.get("_session_id")
    marked = {str(user): list[GivenSpan]() for user in range(_count(fields.get("_annotators")))}
    for one in () if dropped else lists:
        if not isinstance(one, list):
            raise BadInput(f"{place} has no list of spans; {REMEDY}")
        for span in one:
            user = span.get("user", annotator) if isinstance(span, dict) else annotator
            marked.setdefault(str(user), []).extend(_given_spans(span, place))
    return [
        (
            user,
            Document(
                position,
                well_formed(text) if isinstance(text, str) else "",
                spans,
                dropped,
                from_python=unit == "row" or not _OF_PYTHON_TOOLS.isdisjoint(fields),
                group=cell_text(fields.get(columns.group or "")),
                kept=tuple(cell_text(fields.get(name)) for name in columns.kept),
            ),
        )
        for user, spans in (marked or {str(annotator): []}).items()
    ]


def _count(value: object) -> int:
    return min(value, limits.MAX_COLUMNS) if isinstance(value, int) else 0


def _why_dropped(fields: FlatRecord, *, has_list: bool) -> str:
    """Prodigy and Label Studio's short export leave the field out if a text has no entity."""
    if fields.get("answer") in ("reject", "ignore"):
        return NOT_ACCEPTED
    if fields.get("_view_id") == "ner":
        return ONE_QUESTION
    if fields.get("was_cancelled") is True or fields.get("_view_id") in ("classification", "choice"):
        return NOT_ANNOTATED
    if "_task_hash" in fields:  # with no answer, its spans are a model's or a pattern's
        return "" if "answer" in fields else NOT_ANNOTATED
    return (
        "" if has_list or fields.get("answer") == "accept" or fields.get("annotation_id") else NOT_ANNOTATED
    )


def _given_spans(span: Any, place: str) -> list[GivenSpan]:
    kinds: list[object] | None
    match span:
        case {"answer": "reject" | "ignore"} | {"choices": _}:
            return []
        case {"startOffset": _}:
            raise BadInput(f"{place} has spans over HTML or paragraphs; annotate plain text, as <Text> does")
        case [start, end, kind, *_]:
            kinds, quote = [kind], None
        case (
            {"start_char": start, "end_char": end}
            | {"start_offset": start, "end_offset": end}
            | {"start": start, "end": end}
        ):
            kinds, quote = _kinds(span), span.get("text")
        case _:
            start = end = kinds = quote = None
    start, end = _offset(start), _offset(end)
    if start is None or end is None or kinds is None or not all(isinstance(one, str | int) for one in kinds):
        raise BadInput(f"{place} has a span that lacks a start, an end or a kind; {REMEDY}")
    quote = well_formed(quote) if isinstance(quote, str) and quote.strip() else None
    return [GivenSpan(start, end, well_formed(str(kind)), quote) for kind in kinds]


def _offset(value: object) -> int | None:
    digits = cell_text(value) if isinstance(value, str | int | float) else ""
    return int(digits) if re.fullmatch(r"-?[0-9]{1,12}", digits) else None


def _task(fields: FlatRecord, number: int) -> str:
    """What the records of one text's annotators have in common."""
    if "annotation_id" in fields:
        return f"task {fields.get('id', number)}"
    return "Prodigy's" if "_input_hash" in fields else f"record {number}"


def _agreed(tasks: list[list[Document]], corpus: Corpus) -> list[Document]:
    def answers(task: list[Document]) -> int:
        return len({frozenset(span[:3] for span in one.spans) for one in task})

    if disputed := [task[0] for task in tasks if len(task) > 1 and answers(task) > 1]:
        raise BadInput(
            f"annotators differ on {len(disputed):,} of the texts, first at {corpus.place(disputed[0])}, and "
            "entities are not voted on; export one reviewed answer for each text, or mark a ground truth"
        )
    return [task[0] for task in tasks]

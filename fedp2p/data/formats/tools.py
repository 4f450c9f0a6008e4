"""What tools write, as plain records: annotation tools, Jira, chats and fastText."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, zip_longest
from typing import Any

from fedp2p.data.columns.names import LABEL_NAMES, TAG_NAMES, column_name, name_rank
from fedp2p.data.formats.content import Content
from fedp2p.data.formats.delimited import ONE_COLUMN
from fedp2p.data.formats.table import ListCell, Record, Source
from fedp2p.data.votes import DISPUTED, NO_LABEL, WITHDRAWN, majority

NOT_ACCEPTED = "rejected or ignored in Prodigy"

_FASTTEXT_LABEL = re.compile(r"__label__([^\s,;\"]*)")
_LEADING_LABELS = re.compile(rf"(?:{_FASTTEXT_LABEL.pattern}[\s,;]*)+")
_QUOTED_LINE = re.compile(r'"__label__[^\s"]+\s')  # doccano writes each line as a cell of CSV
_JIRA_FIELDS = ("summary", "description", "issuetype", "priority", "components", "labels")

Fields = Mapping[Any, Any]
_Answers = dict[str, list[tuple[str, ...]]]  # to each question, from each annotator


def plain_record(
    record: Fields, wanted: frozenset[str], multi_label: bool, label_names: set[str]
) -> tuple[Fields, str]:
    """The record with its text and labels at the top level, and why it can't be trained on, if so.
    The fields that hold its annotations are added to `label_names`."""
    match record:
        case {"data": dict(data), "annotations": list(done)} | {
            "data": dict(data),
            "completions": list(done),
        }:
            done = [one for one in done if isinstance(one, dict) and not one.get("was_cancelled")]
            return _voted({**record, **data}, _label_studio_answers(done), bool(done), wanted, label_names)
        case {"fields": dict(), "responses": dict()}:
            return _from_argilla(record, wanted, label_names)
        case {"status": _} if any(str(key).endswith(".responses") for key in record):
            return _from_argilla(record, wanted, label_names)
        case {"answer": "accept" | "reject" | "ignore" as answer} if "answer" not in wanted:
            if isinstance(record.get("accept"), list):
                label_names.add("accept")
            elif "label" not in record:
                return record, ""
            elif answer == "reject" and multi_label:  # the text lacks the tag that was asked about
                return {**record, "label": []}, ""
            return record, "" if answer == "accept" else NOT_ACCEPTED
        case {"key": key, "fields": {"summary": _} as fields}:  # as in Jira's CSV
            named = {name: _jira_cell(fields.get(name)) for name in _JIRA_FIELDS}
            return {"issue key": key, **named, **record}, ""
        case {"messages": [*_, {"role": "user", "content": text}, {"role": "assistant", "content": label}]}:
            if all(name_rank(column_name(str(name)), LABEL_NAMES + TAG_NAMES) is None for name in record):
                return {"text": text, "label": label, **record}, ""
    return record, ""


def document_words(node: object) -> str:
    """Of rich text as Jira and ProseMirror store it, with a line for each paragraph."""
    match node:
        case {"text": str(text)}:
            return text
        case {"content": list(parts)}:
            return "".join(map(document_words, parts)).rstrip("\n") + "\n"
    return " "


def _jira_cell(value: object) -> object:
    return value.get("name") or document_words(value) if isinstance(value, dict) else value


def _voted(
    record: Fields, answers: _Answers, answered: bool, wanted: frozenset[str], label_names: set[str]
) -> tuple[Fields, str]:
    chosen = {question: majority(votes) if votes else None for question, votes in answers.items()}
    label_names.update(map(column_name, chosen))
    fields = {column_name(key): (key, value) for key, value in [*record.items(), *chosen.items()]}
    asked = [question for question in chosen if column_name(question) in wanted] or chosen
    disputed = any(answers[question] and chosen[question] is None for question in asked)
    return dict(fields.values()), DISPUTED if disputed else "" if answered else NO_LABEL


def _from_argilla(record: Fields, wanted: frozenset[str], label_names: set[str]) -> tuple[Fields, str]:
    """People's responses, nested or flat. A model's suggestions are no labels."""
    given = {
        key: list(zip_longest(_items(values), _items(record.get(f"{key}.status"))))
        for key, values in record.items()
        if str(key).endswith(".responses")
    }
    for question, responses in nested.items() if isinstance(nested := record.get("responses"), dict) else ():
        given[question] = [
            (one.get("value"), one.get("status")) for one in _items(responses) if type(one) is dict
        ]
    answers = {
        question: [
            tuple(sorted(map(str, _items(value)))) for value, status in pairs if str(status) not in WITHDRAWN
        ]
        for question, pairs in given.items()
    }
    answered = any(answers.values()) or any("suggestion" in name for name in wanted)
    return _voted(record, answers, answered, wanted, label_names)


def _items(value: object) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _label_studio_answers(done: list[Fields]) -> _Answers:
    """A ground truth outranks the other annotations."""
    answers = [_choices(one) for one in [one for one in done if one.get("ground_truth")] or done]
    return {question: [answer.get(question, ()) for answer in answers] for one in answers for question in one}


def _choices(annotation: Fields) -> dict[str, tuple[str, ...]]:
    """Only answers from a fixed list. Marked spans and typed comments hold text."""
    found = {}
    for result in _items(annotation.get("result")):
        match result:
            case {"value": {"start": _}}:
                continue
            case {"value": {"choices": list(choices)}}:
                labels: Iterable[str] = map(str, choices)
            case {"value": {"taxonomy": list(paths)}}:
                labels = (" > ".join(map(str, _items(path))) for path in paths)
            case {"value": {"rating": rating}}:
                labels = map(str, [rating])
            case _:
                continue
        found[str(result.get("from_name", "label"))] = tuple(sorted(labels))
    return found


def is_fasttext(line: str) -> bool:
    return bool(_fasttext_row(line)[1].items or _QUOTED_LINE.match(line))


def read_fasttext(content: Content) -> Source:
    content.check_counts("\n")

    def records() -> Iterator[Record]:
        lines = enumerate(content.lines(), 1)
        for number, line in lines:
            if _QUOTED_LINE.match(line):
                line = next(csv.reader(chain([line], (more for _, more in lines)), delimiter=ONE_COLUMN))[0]
            if line.strip():
                yield number, _fasttext_row(line), ""

    return Source(records, "line", ("text", "label"))


def _fasttext_row(line: str) -> tuple[str, ListCell]:
    """Labels stand before the text or after it. One in its middle is part of it."""
    line = line.strip()
    if leading := _LEADING_LABELS.match(line):
        return line[leading.end() :], ListCell.of(_FASTTEXT_LABEL.findall(leading[0]))
    words = re.split(r"(\s+)", line)
    labels = []
    while words and (label := _FASTTEXT_LABEL.fullmatch(words[-1])):
        labels.append(label[1])
        del words[-2:]
    return "".join(words), ListCell.of(reversed(labels))

"""What annotation tools write: Label Studio, Prodigy and fastText."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from fedp2p.data.columns.names import column_name
from fedp2p.data.formats.content import Content
from fedp2p.data.formats.table import ListCell, Record, Source

NOT_ACCEPTED = "rejected or ignored in Prodigy"
NOT_ANNOTATED = "no label"
DISPUTED = "annotators disagree"

_FASTTEXT_LABEL = re.compile(r"__label__([^\s,;\"]*)")
_LEADING_LABELS = re.compile(rf"(?:{_FASTTEXT_LABEL.pattern}[\s,;]*)+")

Fields = Mapping[Any, Any]


def plain_record(record: Fields, wanted: frozenset[str], label_names: set[str]) -> tuple[Fields, str]:
    """The record with its text and labels at the top level, and why it can't be trained on, if so.
    The fields that hold its annotations are added to `label_names`."""
    annotations = record.get("annotations", record.get("completions"))
    if isinstance(annotations, list) and isinstance(record.get("data"), dict):
        choices, unlabelled = _label_studio_choices(annotations)
        label_names.update(map(column_name, choices))
        fields = [*record.items(), *record["data"].items(), *choices.items()]
        return dict({column_name(key): (key, value) for key, value in fields}.values()), unlabelled
    answer = record.get("answer")
    if isinstance(answer, str) and answer in ("accept", "reject", "ignore") and "answer" not in wanted:
        if isinstance(record.get("accept"), list):
            label_names.add("accept")
        elif "label" not in record:
            return record, ""
        return record, "" if answer == "accept" else NOT_ACCEPTED
    return record, ""


def _label_studio_choices(annotations: list[Any]) -> tuple[dict[str, list[str]], str]:
    """What the ground truth or most annotators chose, for each of the project's questions."""
    done = [one for one in annotations if isinstance(one, dict) and not one.get("was_cancelled")]
    answers = [_choices(one) for one in [one for one in done if one.get("ground_truth")] or done]
    chosen = {}
    for question in dict.fromkeys(question for answer in answers for question in answer):
        votes = Counter(answer.get(question, ()) for answer in answers).most_common(2)
        if len(votes) > 1 and votes[0][1] == votes[1][1]:
            return {question: []}, DISPUTED
        chosen[question] = list(votes[0][0])
    return chosen, "" if answers else NOT_ANNOTATED


def _choices(annotation: Fields) -> dict[str, tuple[str, ...]]:
    """Only answers from a fixed list. Marked spans and typed comments hold text."""
    found, results = {}, annotation.get("result")
    for result in results if isinstance(results, list) else ():
        match result:
            case {"value": {"start": _}}:
                continue
            case {"value": {"choices": list(choices)}}:
                labels = map(str, choices)
            case {"value": {"taxonomy": list(paths)}}:
                labels = map(_branch, paths)
            case {"value": {"rating": rating}}:
                labels = map(str, [rating])
            case _:
                continue
        found[str(result.get("from_name", "label"))] = tuple(sorted(labels))
    return found


def _branch(path: object) -> str:
    return " > ".join(map(str, path)) if isinstance(path, list) else str(path)


def is_fasttext(line: str) -> bool:
    return bool(_fasttext_row(line)[1].items)


def read_fasttext(content: Content) -> Source:
    def records() -> Iterator[Record]:
        for number, line in enumerate(content.lines(), 1):
            if line.strip():
                yield Record(number, _fasttext_row(line))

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

"""`fedp2p predict`: classify texts, or find their entities."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import msgspec

from fedp2p.answers import Answer
from fedp2p.cli.flags.data import add_text_flags, text_reading_from
from fedp2p.cli.flags.parser import whole_number
from fedp2p.cli.flags.saved_model import add_model_flags, predictor_from, tell, with_progress
from fedp2p.cli.sheets import entities_cell, free_names, print_csv, print_json, score_cell, tags_cell
from fedp2p.data.texts import Texts, open_texts
from fedp2p.errors import BadInput, printable
from fedp2p.serving.predictor import BATCH_TEXTS, Predictor
from fedp2p.tasks.entities.tagged import Entity

Answered = tuple[str, tuple[str, ...], Answer]  # with the text and its kept cells


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("texts", nargs="*", metavar="TEXT")
    add("--data", type=Path, metavar="FILE", help="classify every row, and print CSV")
    add("--keep", metavar="COLUMNS", help="columns of the file to copy beside the answers, as in id,date")
    add("--top-k", type=whole_number, metavar="K", help="also list the K best labels")
    add("--min-score", type=_share, metavar="P", help="give no label that scores less, as in 0.9")
    add("--json", action="store_true", help="print a list of answers")
    add_text_flags(parser)
    add_model_flags(parser, from_url=True)


def run(arguments: Namespace) -> None:
    if bool(arguments.texts) == bool(arguments.data):
        raise BadInput('give either texts, as in `fedp2p predict "some text"`, or --data FILE')
    if arguments.keep is not None and not arguments.data:
        raise BadInput("--keep copies a file's columns, so it needs --data")
    if arguments.data and not arguments.data.exists():
        raise BadInput(f"{arguments.data}: no such file; check the path")
    predictor = predictor_from(arguments)
    if arguments.data:
        reading = replace(text_reading_from(arguments), trained_columns=predictor.about.text_columns)
        with open_texts(arguments.data, reading, arguments.keep) as texts:
            tell(*texts.warnings)
            _print_file(predictor, texts, arguments)
        return
    answers = predictor.predict(arguments.texts, top_k=arguments.top_k, min_score=arguments.min_score)
    if arguments.json:
        print_json(answers)
        return
    for text, answer in zip(arguments.texts, answers, strict=True):
        if answer.entities is not None:
            _print_entities(text, answer.entities)
            continue
        label = tags_cell(answer.labels) if answer.labels else answer.label or ""
        print(f"{printable(label)}\t{answer.score:.3f}\t{printable(text)}")
        for one in answer.top or ():
            print(f"  {printable(one.label)}\t{one.score:.3f}")


def _print_entities(text: str, entities: Iterable[Entity]) -> None:
    print(printable(text))
    for one in entities:
        cells = one.label, f"{one.score:.3f}", f"{one.start}-{one.end}", text[one.start : one.end]
        print("  " + "\t".join(map(printable, cells)))


def _print_file(predictor: Predictor, texts: Texts, arguments: Namespace) -> None:
    rows = with_progress(_answered(predictor, texts, arguments), texts.count)
    if arguments.json:
        print_json(_with_kept(answer, texts.kept_names, kept) for _, kept, answer in rows)
        return
    ranks = min(arguments.top_k or 0, len(predictor.labels))
    ours = [
        "text",
        "label",
        "score",
        *["labels"] * predictor.multi_label,
        *["entities"] * bool(predictor.about.entities),
    ]
    ours += [f"{name}_{rank}" for rank in range(1, ranks + 1) for name in ("label", "score")]
    print_csv([*free_names(texts.kept_names, ours), *ours], (_cells(row, ranks) for row in rows))


def _answered(
    predictor: Predictor, texts: Iterable[tuple[str, tuple[str, ...]]], arguments: Namespace
) -> Iterator[Answered]:
    rest = iter(texts)
    while batch := list(islice(rest, BATCH_TEXTS)):
        own = [text for text, _ in batch]
        answers = predictor.predict(own, top_k=arguments.top_k, min_score=arguments.min_score)
        yield from ((text, kept, answer) for (text, kept), answer in zip(batch, answers, strict=True))


def _cells(row: Answered, ranks: int) -> list[object]:
    text, kept, answer = row
    tags = [] if answer.labels is None else [tags_cell(answer.labels)]
    tags += [] if answer.entities is None else [entities_cell(answer.entities)]
    top = [cell for one in answer.top or () for cell in (one.label, score_cell(one.score))]
    top += [""] * 2 * ranks  # a blank text has none
    return [*kept, text, answer.label or "", score_cell(answer.score), *tags, *top[: 2 * ranks]]


def _with_kept(answer: Answer, names: tuple[str, ...], cells: tuple[str, ...]) -> object:
    return msgspec.to_builtins(answer) | {"kept": dict(zip(names, cells, strict=True))} if names else answer


def _share(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (share := float(text)) <= 1:
            return share
    raise ArgumentTypeError(f"{text!r} is not a score from 0 to 1, such as 0.9")

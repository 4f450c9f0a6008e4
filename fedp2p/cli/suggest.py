"""`fedp2p suggest`: list the unlabelled texts that are most worth labelling, as a table to fill in."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fedp2p.answers import Answer
from fedp2p.cli.flags.data import add_text_flags, text_reading_from
from fedp2p.cli.flags.parser import whole_number
from fedp2p.cli.flags.saved_model import add_model_flags, source_from, tell, with_progress
from fedp2p.cli.sheets import free_names, print_csv, score_cell, tags_cell
from fedp2p.data.dataset import TextRow
from fedp2p.data.formats.csv_writer import Verbatim
from fedp2p.data.formats.worksheet import GROUP, GUESS, LABEL, TEXT, UNFILLED
from fedp2p.data.labels import canonical_label
from fedp2p.data.reading import Reading, read_partly_labelled
from fedp2p.data.sampling import sampled_places
from fedp2p.data.texts import open_texts
from fedp2p.errors import BadInput, ColumnDoubt
from fedp2p.serving.predictor import Predictor
from fedp2p.serving.suggestions import suggestions
from fedp2p.storage.sources import read_sources

DEFAULT_TOP, MOST_LISTED = 100, 10_000
LEAST_SAMPLE, SAMPLED_FOR_EACH = 10_000, 20  # texts that are scored: at least, and for each listed one
EVERY = "all"

_Offered = tuple[Path, TextRow]


@dataclass(frozen=True)
class _Pool:
    """One file's unlabelled rows."""

    path: Path
    rows: Callable[[], Iterable[TextRow]]
    count: int
    kept_names: tuple[str, ...]


@dataclass(frozen=True)
class _Offer:
    """The rows to score. Each reading streams them again."""

    pools: Sequence[_Pool]
    places: set[int] | None = None  # among all the pools' rows; None takes them all

    def __len__(self) -> int:
        return sum(pool.count for pool in self.pools) if self.places is None else len(self.places)

    def __iter__(self) -> Iterator[_Offered]:
        every = ((pool.path, row) for pool in self.pools for row in pool.rows())
        return (one for place, one in enumerate(every) if self.places is None or place in self.places)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    files: dict[str, Any] = {"type": Path, "nargs": "+", "action": "extend", "default": [], "metavar": "FILE"}
    add("--data", **files, help="unlabelled texts, beside those in the peer's own files")
    add("--top", type=whole_number, default=DEFAULT_TOP, metavar="N", help="list this many (default: 100)")
    add(
        "--sample",
        type=lambda text: text if text == EVERY else whole_number(text),
        metavar="N|all",
        help="score this many random texts (default: 10,000, or 20 for each listed one)",
    )
    add(
        "--labelled",
        **files,
        help="labelled rows besides the peer's own, whose near-copies are not listed either",
    )
    add("--keep", metavar="COLUMNS", help="columns to copy beside each listed text, as in id")
    add_text_flags(parser)
    add_model_flags(parser, from_url=False)


def run(arguments: Namespace) -> None:
    for path in [*arguments.data, *arguments.labelled]:
        if not path.exists():
            raise BadInput(f"{path}: no such file; check the path")
    source = source_from(arguments, classifier_for="suggest")
    own, predictor = read_sources(source.folder), source.predictor()
    pools, labelled = _own_rows(predictor, own.data, own.reading, arguments)
    with ExitStack() as closing:
        others = [path for path in arguments.data if path.resolve() not in map(Path.resolve, own.data)]
        for place, path in enumerate(dict.fromkeys(others)):
            reading = replace(text_reading_from(arguments), group_column=own.reading.group_column)
            reading = replace(reading, trained_columns=predictor.about.text_columns)
            texts = closing.enter_context(open_texts(path, reading, arguments.keep))
            tell(*texts.warnings)
            pools.insert(place, _Pool(path, texts.rows, texts.count, texts.kept_names))
        offer = _offer(pools, labelled, predictor.version, arguments)
        rows = with_progress(offer, len(offer))
        listed = suggestions(predictor, rows, lambda one: one[1].text, labelled, arguments.top)
    _print(predictor, listed, max((pool.kept_names for pool in pools), key=len), own.reading)
    if len(listed) < arguments.top:
        tell(f"only {len(listed):,} listed: any others are blank, or near-copies of listed or labelled texts")
    if predictor.multi_label:
        tell(f"replace {UNFILLED} with a text's tags, as in a|b, or clear the cell if it has none")


def _own_rows(
    predictor: Predictor, paths: Sequence[Path], reading: Reading, arguments: Namespace
) -> tuple[list[_Pool], list[str]]:
    """The unlabelled rows of the peer's files, as the peer reads them, and all labelled texts."""
    pools, labelled = [], []
    plain = Reading(trained_columns=predictor.about.text_columns).knowing(predictor.labels)
    files = [*zip(paths, reading.of_each(paths), strict=True), *((one, plain) for one in arguments.labelled)]
    if not files:
        tell("no file of labelled rows is known; to leave out their near-copies, name it with --labelled")
    for place, (path, own) in enumerate(files):
        if not path.exists():
            tell(f"the peer's file {path} is gone; to leave out near-copies of its rows, give --labelled")
            continue
        own = replace(own, multi_label=predictor.multi_label, markup="keep")
        try:
            dataset, rows = read_partly_labelled(path, replace(own, keep=arguments.keep))
        except ColumnDoubt:
            if not arguments.keep or path.resolve() in map(Path.resolve, arguments.data or [files[0][0]]):
                raise
            dataset, rows = read_partly_labelled(path, own)  # --keep is meant for another file
        labelled += dataset.texts
        if rows and place < len(paths):
            pools.append(_Pool(path, rows.copy, len(rows), dataset.kept_names))
    return pools, labelled


def _offer(pools: list[_Pool], labelled: list[str], version: str, arguments: Namespace) -> _Offer:
    """All rows, or a sample. Each version gets another sample, and the same one each time."""
    every = _Offer(pools)
    if not len(every):
        raise BadInput("the peer's own files have no unlabelled row: name a file of texts with --data")
    if min(arguments.top, len(every)) > MOST_LISTED:
        raise BadInput(f"--top can be {MOST_LISTED:,} at most: label those, retrain, and ask again")
    size = arguments.sample or max(LEAST_SAMPLE, SAMPLED_FOR_EACH * arguments.top)
    if size != EVERY and size < arguments.top:
        raise BadInput(f"--sample {size} is too few texts to list {arguments.top}: raise it, or lower --top")
    if size == EVERY or size >= len(every):
        return every
    places = sampled_places((row.text for _, row in every), size, version, but=labelled)
    if len(places) == size:
        tell(f"{size:,} random texts of {len(every):,} are scored; for more, give --sample N or --sample all")
    return _Offer(pools, places)


def _print(
    predictor: Predictor, listed: list[tuple[_Offered, Answer]], kept: tuple[str, ...], reading: Reading
) -> None:
    grouped = reading.group_column is not None

    def cells(path: Path, row: TextRow, answer: Answer) -> list[object]:
        guess = [_as_typed(one, reading.label_map) for one in answer.labels or [answer.label] if one]
        return [
            str(path),
            row.position,
            *(row.kept or [""] * len(kept)),
            *[Verbatim(row.group)] * grouped,
            Verbatim(_for_a_person(predictor, row.text)),
            UNFILLED if predictor.multi_label else "",
            tags_cell(guess) if predictor.multi_label else guess[0],
            score_cell(answer.score),
        ]

    place, ours = ["file", "row"], [*[GROUP] * grouped, TEXT, LABEL, GUESS, "score"]
    header = [*place, *free_names(kept, [*place, *ours]), *ours]
    print_csv(header, (cells(*one, answer) for one, answer in listed), marked=True)
    if grouped and listed and not any(row.group for (_, row), _ in listed):
        tell(f"no listed text has a {reading.group_column}; to keep its rows together, fill in `{GROUP}` too")


def _for_a_person(predictor: Predictor, text: str) -> str:
    """The words of mail and HTML, unless those would be taken for markup again when they come back."""
    words = predictor.words(text)
    return words if predictor.words(words) == words else text


def _as_typed(label: str, label_map: Mapping[str, str]) -> str:
    """As the member's files have it, since the peer will rename what is filled in."""
    return next((old for old, new in label_map.items() if canonical_label(new) == label), label)

"""`fedp2p evaluate`: score the model on a labelled file."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from fedp2p.answers import Answer, Asking, answers_for
from fedp2p.cli.flags.output import check_free
from fedp2p.cli.flags.saved_model import predictor_from, tell, with_progress
from fedp2p.cli.labelled import add_labelled_flags, as_read, reading_for, rows_for, scored
from fedp2p.cli.sheets import free_names, score_cell, tags_cell
from fedp2p.cli.task_file import evaluate_module
from fedp2p.config.plug_in import PlugIn
from fedp2p.data.dataset import Dataset, split_tags
from fedp2p.data.formats.csv_writer import write_csv
from fedp2p.errors import BadInput, Failure, plural, printable
from fedp2p.options.plan import PLAN
from fedp2p.serving.finder import Finder
from fedp2p.status.terminal import summary
from fedp2p.tasks.classifier.scores.metrics import Metrics
from fedp2p.tasks.classifier.scores.routing import TARGETS
from fedp2p.tasks.entities.report import redaction_lines
from fedp2p.tasks.entities.tally import Mistake, SpanTally
from fedp2p.tasks.scoring import sheet_for

WRONG_COLUMNS = ("row", "text", "label", "answer", "score")
WRONG_SPAN_COLUMNS = (*WRONG_COLUMNS, "start", "end")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, required=True, metavar="FILE", help="labelled rows")
    parser.add_argument("--wrong", type=Path, metavar="FILE", help="write the wrong rows to this CSV file")
    parser.add_argument("--json", action="store_true", help="print a metrics object")
    about = "the task file that trained the model, if one did"
    parser.add_argument("--task", type=PLAN["task"].check, metavar="FILE.py", help=about)
    add_labelled_flags(parser, from_url=True)


def run(arguments: Namespace) -> None:
    if isinstance(arguments.task, PlugIn):
        evaluate_module(arguments)
        return
    if arguments.wrong:
        headers = (",".join(f'"{name}"' for name in names) for names in (WRONG_COLUMNS, WRONG_SPAN_COLUMNS))
        check_free("--wrong", arguments.wrong, *headers, inputs=[arguments.data])
    elif arguments.keep is not None:
        raise BadInput("--keep copies columns to the file of wrong rows, so it needs --wrong")
    predictor = predictor_from(arguments)
    if predictor.about.entities and not isinstance(predictor, Finder):
        raise BadInput("a server gives too little to score entities by: name a state folder or an export")
    dataset, about = rows_for(predictor, [arguments.data], reading_for(predictor, arguments)), predictor.about
    if isinstance(predictor, Finder):
        _evaluate_entities(predictor, dataset, arguments)
        return
    sheet = sheet_for(about.labels, about.calibration, dataset.tags(), dataset.annotated(about.labels))
    answers: list[Answer] = []
    for block, scores in scored(predictor, dataset.texts):
        sheet.add(scores.probabilities)
        answers += answers_for(dataset.texts[block], scores, Asking())
    metrics = sheet.metrics(about.round)
    if arguments.json:
        print(msgspec.json.encode(metrics).decode())
    else:
        routing = () if predictor.multi_label else _routing(metrics, about.metrics, answers, sheet.wrong())
        print(*map(printable, (summary(metrics), *routing, *_by_label(metrics))), sep="\n")
    if arguments.wrong:
        _write_wrong(arguments.wrong, as_read(predictor, dataset), answers, sheet.wrong())


def _evaluate_entities(finder: Finder, dataset: Dataset, arguments: Namespace) -> None:
    mistakes: list[Mistake] = []
    tagged = with_progress(finder.tagged(dataset.texts), len(dataset.texts))
    tally = SpanTally.of(finder.labels, tagged, dataset, dataset.annotated(finder.labels), mistakes)
    error = tally.calibration_error(finder.reliability)
    metrics, here = (
        structs.replace(tally.metrics(finder.about.round), calibration_error=error),
        tally.reliability(),
    )
    if arguments.json:
        print(msgspec.json.encode(msgspec.to_builtins(metrics) | {"redaction": here.redaction}).decode())
    else:
        lines = (
            summary(metrics),
            f"Calibration error: {error:.3f}",
            *_by_label(metrics),
            *redaction_lines(here),
        )
        print(*map(printable, lines), sep="\n")

    def cells(one: Mistake) -> list[object]:
        kept = dataset.kept[one.row] if dataset.kept_names else ()
        score = score_cell(finder.reliability.calibrated(one.score))
        span = dataset.texts[one.row][one.start : one.end]
        return [*kept, dataset.positions[one.row], span, one.due, one.given, score, one.start, one.end]

    if arguments.wrong:
        _write(arguments.wrong, dataset, WRONG_SPAN_COLUMNS, list(map(cells, mistakes)))


def _routing(
    metrics: Metrics, validation: Metrics | None, answers: list[Answer], wrong: NDArray[np.bool_]
) -> Iterator[str]:
    """A minimum that is fitted to these rows flatters them. One from the validation rows doesn't."""
    yield f"Calibration error: {metrics.calibration_error:.3f}"
    yield "Routing, with a minimum score fitted to this file:"
    routes = {route.target: route for route in metrics.routing}
    for target in TARGETS:
        route = routes.get(target)
        outcome = route and _routed(route.score, route.share, route.accuracy)
        yield f"  for {target:.0%} accuracy: {outcome or 'too few rows are that accurate, at any score'}"
    if validation and validation.routing:
        yield "Routing, with the minimum score that the members' validation rows gave:"
        scores = np.array([answer.score for answer in answers])
        for route in validation.routing:
            routed = scores >= route.score
            accuracy = 1 - wrong[routed].mean() if routed.any() else None
            yield f"  for {route.target:.0%} accuracy: {_routed(route.score, routed.mean(), accuracy)}"


def _routed(score: float, share: float, accuracy: float | None) -> str:
    right = "" if accuracy is None else f", and {accuracy:.1%} of those are right"
    return f"--min-score {score:.6g} routes {share:.1%} of the rows{right}"


def _by_label(metrics: Metrics) -> Iterator[str]:
    """A label that was neither due nor given is no part of the macro-F1, and is not listed."""
    taken = {pair.predicted for pair in metrics.commonest_confusions}
    yield "Labels, worst first:"
    for one in sorted(metrics.classes, key=lambda one: (not one.rows, one.f1, -one.rows, one.label)):
        if one.rows or one.label in taken:
            scores = f"precision {one.precision:.1%}, recall {one.recall:.1%}, F1 {one.f1:.1%}"
            yield f"  {one.label}: {scores} ({plural(one.rows, 'span' if metrics.of_spans else 'row')})"
    if metrics.commonest_confusions:
        yield "Commonest confusions:"
    for pair in metrics.commonest_confusions:
        yield f"  {pair.true} taken for {pair.predicted}: {plural(pair.rows, 'row')}"


def _write_wrong(path: Path, dataset: Dataset, answers: list[Answer], wrong: NDArray[np.bool_]) -> None:
    def cells(row: int) -> list[object]:
        answer, label = answers[row], dataset.labels[row]
        if answer.labels is None:
            labels = [label, answer.label]
        else:
            labels = [tags_cell(split_tags(label)), tags_cell(answer.labels)]
        kept = dataset.kept[row] if dataset.kept_names else ()
        return [*kept, dataset.positions[row], dataset.texts[row], *labels, score_cell(answer.score)]

    surest_first = sorted(np.flatnonzero(wrong).tolist(), key=lambda row: -answers[row].score)
    _write(path, dataset, WRONG_COLUMNS, list(map(cells, surest_first)))


def _write(path: Path, dataset: Dataset, columns: Sequence[str], rows: list[list[object]]) -> None:
    try:
        with path.open("w", encoding="utf-8", newline="") as file:
            write_csv(file, [*free_names(dataset.kept_names, columns), *columns], rows)
    except OSError as error:
        raise Failure(f"can't write {path}: {error.strerror}; free some space or fix its folder") from None
    tell(f"wrote {plural(len(rows), 'row')} to {path}")

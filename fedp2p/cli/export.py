"""`fedp2p export`: write the model as a folder for transformers or for ONNX Runtime."""

import sys
from argparse import ArgumentParser, Namespace
from bisect import bisect
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING

from fedp2p.answers import worth_scoring
from fedp2p.cli.flags.data import add_text_flags, text_reading_from
from fedp2p.cli.flags.saved_model import add_model_flags, source_from, tell
from fedp2p.cli.task_file import check_export_flags, write_export
from fedp2p.data.dataset import SAMPLE_TEST
from fedp2p.data.fingerprint import text_hash
from fedp2p.data.holdout import split_for_validation
from fedp2p.data.markup import readable
from fedp2p.data.reading import read_texts
from fedp2p.data.texts import open_texts
from fedp2p.errors import BadInput, Failure, printable
from fedp2p.export.manifest import FILE as MANIFEST_FILE
from fedp2p.export.manifest import ModelCard
from fedp2p.export.usage import entities_options, in_words
from fedp2p.privacy.statement import model_guarantee, statement
from fedp2p.serving.exports import STOCK_CONFIG
from fedp2p.serving.own import served_head
from fedp2p.serving.served import Servable
from fedp2p.serving.source import of_a_task_file
from fedp2p.storage.records import Answers
from fedp2p.storage.sources import read_sources
from fedp2p.storage.versions import Version
from fedp2p.storage.whole_folder import require_free, whole_folder
from fedp2p.tasks.entities.pieces import aggregation_for
from fedp2p.tasks.rows import ENTITIES, read_rows

if TYPE_CHECKING:
    from fedp2p.serving.version import TaggerRunner, VersionRunner

FORMATS = ("transformers", "onnx", "safetensors")
MOST_TRIAL_TEXTS, MOST_TRIAL_CHARS = 1000, 100_000


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="a new or empty folder")
    add("--format", choices=FORMATS, help="default: transformers, or safetensors for a task file's model")
    add("--bits", type=int, choices=[8, 32], help="for onnx (default: 8 if that gives the same answers)")
    add("--data", type=Path, metavar="FILE", help="for onnx: texts to compare on (default: this member's)")
    add_text_flags(parser)
    add_model_flags(parser, from_url=False)


def run(arguments: Namespace) -> None:
    folder: Path = arguments.folder
    require_free(folder)
    if found := of_a_task_file(arguments.state_dir, arguments.version):
        check_export_flags(arguments)
        with _whole_or_not_at_all(folder) as partial:
            write_export(found[1], partial)
        print(printable(f"Wrote version {found[1].name} of {found[0]} to {folder}"))
        return
    if arguments.format == "safetensors":
        raise BadInput("--format safetensors is for a task file's model: use transformers or onnx")
    if arguments.format != "onnx" and (arguments.bits or arguments.data):
        raise BadInput("--bits and --data have no effect here; add --format onnx")
    arguments.device = "cpu"  # an export's tensors are written from there
    source = source_from(arguments)
    if (version := source.version) is None:
        raise BadInput(f"{source.folder} is an export already: give --state-dir the peer's state folder")
    trial = _trial_texts(arguments, source.folder, version) if arguments.format == "onnx" else None
    runner = source.runner(version)
    card = _card(version, source.answers)
    with _whole_or_not_at_all(folder) as partial:
        if trial is None:
            notes = _as_transformers(runner, partial, card, arguments)
        else:
            notes = _as_onnx(runner, partial, card, *trial, arguments)
    print(printable(f"Wrote {folder}"), flush=True)
    if card.own_head:
        tell("its head holds this member's rows, and no ε covers it: guard the folder as you do the rows")
    print(*map(printable, notes), sep="\n", file=sys.stderr)


def _as_transformers(
    runner: "VersionRunner | TaggerRunner", partial: Path, card: ModelCard, arguments: Namespace
) -> list[str]:
    # These import transformers, which takes seconds.
    from fedp2p.export.entities import export_tagger
    from fedp2p.export.folder import export
    from fedp2p.serving.version import TaggerRunner

    if isinstance(runner, TaggerRunner):
        export_tagger(runner.backbone, runner.model, partial, card)
        strategy = aggregation_for(runner.backbone.reader.tokenizer)
        options = entities_options(strategy, runner.backbone.max_tokens)
        options = f'"token-classification", {str(arguments.folder)!r}, {options}'
        return [f"Load it with transformers.pipeline({options})"]
    if note := export(runner.backbone, runner.model, partial, card):
        return [note]
    options = "truncation=True" + ", top_k=None" * runner.model.multi_label
    usage = f'Load it with transformers.pipeline("text-classification", {str(arguments.folder)!r}, {options})'
    if runner.model.calibration.lowers_strange_texts:
        return ["The pipeline's scores are those of `predict`, but are not lowered for strange texts.", usage]
    return ["The pipeline's scores are those of `predict`.", usage]


def _as_onnx(
    runner: "VersionRunner | TaggerRunner",
    partial: Path,
    card: ModelCard,
    texts: list[str],
    trained_on: int,
    arguments: Namespace,
) -> list[str]:
    from fedp2p.export.onnx.folder import TrialTexts, export_onnx
    from fedp2p.serving.version import TaggerRunner

    predict = runner.tagged if isinstance(runner, TaggerRunner) else runner.probabilities
    trial = TrialTexts(texts, predict, trained_on=trained_on)
    if not texts:
        tell("this member's rows are not at hand: to compare the export on real texts, give --data FILE")
        names = [label.replace("_", " ") for label in runner.model.schema[:MOST_TRIAL_TEXTS]]
        trial = TrialTexts([*names, *read_texts(SAMPLE_TEST, None)], predict, stand_ins=True)
    tried = export_onnx(runner.backbone, runner.model, partial, card, trial, arguments.bits)
    notes = [f"{in_words(agreement)}." for agreement in tried]
    if trained_on and tried[-1].bits == 8:
        notes.append("To decide on new texts, give --data FILE. With --bits 32, no answer changes.")
    if len(tried) > 1:
        notes.append("So it was written in 32 bits. With --bits 8 it would be smaller and quicker.")
    folder = arguments.folder
    return [*notes, f"Run it with `fedp2p serve {folder}`, or fedp2p.load({str(folder)!r})"]


def _trial_texts(arguments: Namespace, state_dir: Path, version: Version) -> tuple[list[str], int]:
    """All of --data, or else this member's own with the validation rows first. And how many it trained on."""
    if arguments.data:
        reading = replace(text_reading_from(arguments), trained_columns=version.provenance.text_columns)
        with open_texts(arguments.data, reading) as rows:
            words = readable if version.provenance.plan.markup == "strip" else str
            if texts := worth_scoring([words(text) for text, _ in rows]):
                return texts, 0
        raise BadInput(f"{arguments.data}: every text is blank; check the cells, or --text-column")
    sources = read_sources(state_dir)
    with suppress(BadInput):  # the files may have moved
        own = read_rows(sources.data, replace(sources.reading, markup=version.provenance.plan.markup))
        held = {
            own.texts[row] for row in split_for_validation(own, private=version.provenance.plan.private)[1]
        }
        texts = sorted(set(own.texts), key=lambda text: (text not in held, text_hash(text), text))
        if version.provenance.plan.task == ENTITIES:  # each is read whole
            texts = texts[: 1 + bisect(list(accumulate(map(len, texts))), MOST_TRIAL_CHARS)]
        return texts[:MOST_TRIAL_TEXTS], len(set(texts[:MOST_TRIAL_TEXTS]) - held)
    return [], 0


def _card(version: Version, answers: Answers) -> ModelCard:
    about = Servable.of(version, answers).about
    head = None if about.entities else served_head(version, answers)
    compared = head.comparison if head and about.metrics and about.metrics is head.metrics else None
    provenance, progress, record = version.provenance, version.checkpoint.state.progress, version.record
    plan = provenance.plan
    privacy = statement(
        plan,
        provenance.disclosure,
        closed=None if provenance.key is None else bool(provenance.key),
        has_data=provenance.has_data,
        epsilon_spent=provenance.epsilon_spent,
    )
    epsilon = None if version.checkpoint.state.origin.provisional else record.epsilon
    cumulative = " It counts all that was spent on this version and on those before it." if epsilon else ""
    return ModelCard(
        base_model=Path(plan.model).name if Path(plan.model).is_absolute() else plan.model,  # no local path
        federation=plan.federation,
        metrics=about.metrics,
        own_head=about.own_head,
        profile=about.profile,
        scored_on=compared.scored_on if compared else "",
        guarantee=model_guarantee(plan, epsilon) + cumulative,
        statement=privacy.notes,
        version=version.name,
        round=progress.round,
        members=record.members,
        epsilon=epsilon,
        text_columns=provenance.text_columns,
    )


@contextmanager
def _whole_or_not_at_all(folder: Path) -> Iterator[Path]:
    try:
        with whole_folder(folder, last=(MANIFEST_FILE, STOCK_CONFIG)) as partial:  # no loader does without
            yield partial
    except Exception as error:
        if isinstance(error, OSError) or type(error).__name__ == "SafetensorError":
            cause = getattr(error, "strerror", None) or error
            raise Failure(f"can't write {folder} ({cause}): free some space, or name another") from None
        raise

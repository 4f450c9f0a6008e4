"""`fedp2p inspect`: how a file is read, before any training."""

import json
from argparse import ArgumentParser, Namespace
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path

from fedp2p.cli.flags.data import add_label_flags, add_reading_flags, reading_from
from fedp2p.config.plan import MULTILINGUAL_MODEL, Plan
from fedp2p.config.plug_in import PlugIn
from fedp2p.data.dataset import Dataset, split_tags
from fedp2p.data.fingerprint import conflicting_copies
from fedp2p.data.language import Foreign, default_encoder, foreign_texts
from fedp2p.errors import BadInput, printable
from fedp2p.tasks.entities.reading import report
from fedp2p.tasks.rows import ENTITIES, read_rows

SHOWN_ROWS = 5
SHOWN_CHARS = 80
TOKENIZED_TEXTS = 2000
ADDED_TOKENS = 16  # more than a usual prompt and the special tokens come to


@dataclass(frozen=True)
class LongTexts:
    rows: int
    max_length: int | None  # None if every text is too short for it to matter
    model: str
    estimated: bool  # from a sample


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="a table, a tool's export, or a folder of labels")
    add("--json", action="store_true", help="print one JSON object")
    add("--model", metavar="NAME_OR_DIR", help="whose tokens to count (default: a new federation's)")
    add_label_flags(parser, "task", "markup", "max_length")
    add_reading_flags(parser)


def run(arguments: Namespace) -> None:
    if isinstance(arguments.task, PlugIn):
        from fedp2p.cli.task_file import inspect_rows  # it takes a moment

        inspect_rows(arguments)
        return
    reading = reading_from(arguments)
    if reading.task == ENTITIES and (arguments.model or arguments.max_length):
        raise BadInput("entities are found in a text of any length: drop --model and --max-length")
    dataset = read_rows([arguments.file], reading)
    foreign = foreign_texts(dataset.texts)
    if reading.task == ENTITIES:
        _print_entities(dataset, foreign, arguments.json)
        return
    long_texts = _long_texts(dataset.texts, arguments.model, foreign, arguments.max_length)
    conflicts = conflicting_copies(dataset.texts, dataset.labels)
    if arguments.json:
        print(
            json.dumps(_summary(dataset, long_texts, conflicts) | {"language": foreign and foreign.language})
        )
    else:
        print("\n".join(map(printable, _report(dataset, foreign, long_texts, conflicts))))


def _print_entities(dataset: Dataset, foreign: Foreign | None, as_json: bool) -> None:
    if as_json:
        own = report.summary(dataset, _shown(dataset)) | {"language": foreign and foreign.language}
        print(json.dumps(_summary(dataset, None, []) | own))
        return
    lines = [*_about_rows(dataset), *_about_texts(dataset, foreign), *report.lines(dataset, _shown(dataset))]
    print("\n".join(map(printable, lines + [f"Warning: {warning}" for warning in dataset.warnings])))


def _long_texts(
    texts: list[str], model: str | None, foreign: Foreign | None, max_length: int | None
) -> LongTexts | None:
    """None if the default encoder is not on this machine. Only one that was asked for is downloaded."""
    given = {"max_length": max_length} if max_length else {}
    flags = {**({"model": model} if model else default_encoder(foreign, given)), **given}
    name, limit = flags["model"], max_length or Plan().max_length
    # A token takes at least a byte, so most files need no tokenizer.
    if model is None and max(map(len, map(str.encode, texts))) + ADDED_TOKENS <= limit:
        return LongTexts(0, max_length, name, estimated=False)
    from huggingface_hub import try_to_load_from_cache  # these take a moment to import

    from fedp2p.daemon.planning.completion import new_plan
    from fedp2p.learner.encoder import pretrained
    from fedp2p.learner.encoder.tokenizer import FolderTokenizer
    from fedp2p.learner.encoder.tokens import TextReader

    if model is None and not isinstance(try_to_load_from_cache(name, "tokenizer.json"), str):
        return None
    folder = pretrained.locate(name)
    plan = new_plan(flags, folder)
    reader = TextReader(FolderTokenizer.read(folder), plan.max_length, plan.prompt or "", plan.pieces)
    suspects = [text for text in texts if len(text.encode()) + len(plan.prompt or "") + 4 > plan.max_length]
    sample = suspects[:: len(suspects) // TOKENIZED_TEXTS + 1]
    rows = sum(reader.read(text)[1] for text in sample) * len(suspects) // max(1, len(sample))
    return LongTexts(rows, plan.max_length * plan.pieces, name, estimated=len(sample) < len(suspects))


def _summary(dataset: Dataset, long_texts: LongTexts | None, conflicts: list[list[int]]) -> dict[str, object]:
    sizes = Counter(map(len, dataset.tags())) if dataset.multi_label else None
    return {
        "rows": len(dataset.texts),
        "dropped": sum(dataset.dropped.values()),
        "dropped_reasons": dataset.dropped,
        "text_column": dataset.text_column,
        "label_column": dataset.label_column,
        "labels": dataset.label_counts(),
        "groups": _groups(dataset),
        "rows_by_label_count": sizes and dict(sorted(sizes.items())),
        "unused_text_columns": dataset.unused_text_columns,
        "long_texts": long_texts and asdict(long_texts),
        "conflicting_duplicates": [[dataset.positions[row] for row in rows] for rows in conflicts],
        "warnings": dataset.warnings,
        "sample": [
            {"text": dataset.texts[row], "labels": split_tags(dataset.labels[row])} for row in _shown(dataset)
        ],
    }


def _groups(dataset: Dataset) -> int | None:
    return len(set(dataset.groups) - {""}) if dataset.groups else None


def _shown(dataset: Dataset) -> range:
    """Spread over the file, which may be sorted by label."""
    return range(0, len(dataset.texts), max(1, len(dataset.texts) // SHOWN_ROWS))[:SHOWN_ROWS]


def _about_rows(dataset: Dataset) -> list[str]:
    lines = [f"Text column   {dataset.text_column}"]
    if dataset.unused_text_columns:
        lines.append(f"Unused text   {', '.join(dataset.unused_text_columns)}")
    return [
        *lines,
        f"Label column  {dataset.label_column}",
        f"Usable rows   {len(dataset.texts):,}",
        f"Dropped rows  {sum(dataset.dropped.values()):,}",
        *(f"  {count:>9,}  {reason}" for reason, count in dataset.dropped.items()),
    ]


def _about_texts(dataset: Dataset, foreign: Foreign | None) -> list[str]:
    lines = []
    if dataset.groups:
        lines.append(f"Groups        {_groups(dataset):,}, and {dataset.groups.count(''):,} rows with none")
    if foreign:
        lines.append(f"Language      {foreign.language}, so a new federation takes {MULTILINGUAL_MODEL}")
    return lines


def _report(
    dataset: Dataset, foreign: Foreign | None, long_texts: LongTexts | None, conflicts: list[list[int]]
) -> list[str]:
    rows, counts = len(dataset.texts), dataset.label_counts()
    lines = [
        *_about_rows(dataset),
        f"Labels        {len(counts)}",
        *(f"  {count:>9,}  {count / rows:>4.0%}  {label}" for label, count in counts.items()),
    ]
    if dataset.multi_label:
        sizes = Counter(min(len(tags), 2) for tags in dataset.tags())
        lines.append(
            f"Labels a row  {sizes[0]:,} with none, {sizes[1]:,} with one, {sizes[2]:,} with several"
        )
    lines += [
        *_about_texts(dataset, foreign),
        f"Long texts    {_about_length(long_texts, foreign)}",
        f"Conflicts     {_about_conflicts(len(conflicts))}",
    ]
    for copies in conflicts[:SHOWN_ROWS]:
        differing = {dataset.labels[row]: row for row in reversed(copies)}.values()
        lines += [_row(dataset, row) for row in sorted(differing)[:SHOWN_ROWS]]
    lines += ["Some rows, as they are read", *(_row(dataset, row) for row in _shown(dataset))]
    lines += [f"Warning: {warning}" for warning in dataset.warnings]
    if len(counts) == 1 and not dataset.multi_label:
        lines.append("With one label here, training needs a peer that holds another.")
    elif 1 in counts.values():
        lines.append(
            "A label with one row may be a slip: rename it with --label-map, or drop it with --labels."
        )
    return lines


def _about_length(long_texts: LongTexts | None, foreign: Foreign | None) -> str:
    if long_texts is None:
        model = default_encoder(foreign)["model"]
        return f"not counted; --model {model} downloads the encoder and counts them"
    if not long_texts.rows:
        return "none"
    rows = f"{'about ' * long_texts.estimated}{long_texts.rows:,}"
    return f"{rows} past the limit of {long_texts.max_length} tokens; --pieces reads more of each"


def _about_conflicts(texts: int) -> str:
    return f"{texts:,} duplicated text{'s' * (texts > 1)} with different labels" if texts else "none"


def _row(dataset: Dataset, row: int) -> str:
    text = " ".join(dataset.texts[row].split())
    shown = text if len(text) <= SHOWN_CHARS else f"{text[: SHOWN_CHARS - 3]}..."
    return f"  {dataset.positions[row]:>9}  [{', '.join(split_tags(dataset.labels[row]))}]  {shown}"

"""`fedp2p leaks`: attack the shared model and this member's sums with its own rows, and say what is found."""

import hashlib
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from fedp2p import __version__
from fedp2p.cli.flags.output import check_free
from fedp2p.cli.flags.saved_model import add_model_flags, source_from
from fedp2p.data.dataset import Dataset
from fedp2p.data.holdout import split_for_validation
from fedp2p.data.spelling import as_spelt_in
from fedp2p.errors import BadInput, printable
from fedp2p.leaks.report import MEANING, LeakReport, auc_words, found_words
from fedp2p.privacy.budget import noise_for
from fedp2p.privacy.disclosure import Disclosure
from fedp2p.privacy.statement import CAVEATS, UNKNOWN
from fedp2p.serving.machine import Machine
from fedp2p.serving.served import Servable
from fedp2p.serving.source import of_a_task_file
from fedp2p.storage.audit import AUDIT, Audit, today
from fedp2p.storage.files import write_atomically
from fedp2p.storage.sources import read_sources
from fedp2p.storage.table import SENT
from fedp2p.storage.versions import Version
from fedp2p.tasks.rows import read_rows

MOST_TRAINING_ROWS, MOST_VALIDATION_ROWS = 3000, 1000
PAGE_MARK = "<!-- fedp2p leaks -->"  # ends the first line of page.html
SHOWN = 5  # labels and rows, in the terminal
NOT_TESTED = (
    "Rebuilding a text that the attacker does not already have.",
    "Members that collude, or that break the protocol.",
    "Comparing several versions, or the sums of several runs or epochs.",
    "The validation sums, a tuned head's sums, row counts and label names.",
    "Attacks that train models of their own, or that read the model's weights and not its scores.",
    "A head of this member's own, which holds its rows and can give them away where the shared one doesn't.",
    "Extra rows, and the other members' rows.",
)
CHANGED = (
    "This version did not train on these very rows: the files have changed, have extra rows beside them, "
    "or took no part. Rows that it never saw make the model's figures too low."
)
FAILED_CONTROL = "A control has failed, so don't rely on these figures."


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--data",
        type=Path,
        nargs="+",
        action="extend",
        metavar="FILE",
        help="this member's rows (default: the peer's own files)",
    )
    add("--json", action="store_true", help="print all figures")
    add("--html", type=Path, metavar="FILE", help="write a page with plots, to hand on")
    add("--show-text", action="store_true", help="include the texts of the most exposed rows")
    add_model_flags(parser, from_url=False, shared_only=True)


def run(arguments: Namespace) -> None:
    if arguments.html:
        check_free("--html", arguments.html, PAGE_MARK)
    if of_a_task_file(arguments.state_dir, arguments.version):
        raise BadInput(
            "this model is a task file's, and these attacks need a classifier: nothing was "
            "measured, so assume that its sums and its weights can give rows away"
        )
    source = source_from(arguments)
    if source.version is None:
        raise BadInput(
            f"{source.folder} is an export, which has no record of sums: name a member's state folder"
        )
    own = read_sources(source.folder)
    if not (paths := arguments.data or own.data):
        raise BadInput("this folder names no file of rows: give the member's own with --data")
    plan = source.version.provenance.plan
    reading = replace(own.reading, multi_label=plan.multi_label, task=plan.task)
    machine = Machine(arguments.device, arguments.threads, arguments.model)
    report = _report(source.folder, source.version, read_rows(paths, reading), machine, arguments.show_text)
    if arguments.html:
        from fedp2p.leaks.page import page_of  # imports matplotlib

        write_atomically(arguments.html, [page_of(report).encode(errors="replace")])
    figures = {
        name: {"auc": one.auc, "found": one.found}
        for name, one in (("model", report.model), ("sums", report.sums))
    }
    summary = f"This member measured what version {report.version} and its sums give away."
    Audit(source.folder).note("leaks", summary, version=report.version, **figures)
    print(msgspec.json.format(msgspec.json.encode(report)).decode() if arguments.json else _in_words(report))


def _report(
    folder: Path, version: Version, dataset: Dataset, machine: Machine, show_text: bool
) -> LeakReport:
    from fedp2p.leaks.entities import NO_SUMS, of_a_tagger  # these import torch
    from fedp2p.leaks.examination import Examination
    from fedp2p.leaks.reading import RowReader
    from fedp2p.serving.version import TaggerRunner, open_runner

    servable, provenance = Servable.of(version), version.provenance
    plan, labels = servable.plan, servable.model.schema
    sent: Disclosure = record.disclosure if (record := SENT.read(folder)) else provenance.disclosure
    training, validation = split_for_validation(dataset, private=plan.private)
    known, tags, random = (
        as_spelt_in(labels, dataset.label_counts()),
        dataset.tags(),
        np.random.default_rng(0),
    )
    if servable.about.entities:  # a version counts their pieces, and only rows with an entity are attacked
        has_changed = False
        training, validation = (side[[bool(tags[row]) for row in side]] for side in (training, validation))
    else:
        given = sum(plan.multi_label or tags[row][0] in known for row in training.tolist())  # less rare ones
        has_changed = not plan.private and given not in version.record.rows
    sides = [
        [row for row in random.permutation(side).tolist() if all(tag in known for tag in tags[row])][:most]
        for side, most in ((training, MOST_TRAINING_ROWS), (validation, MOST_VALIDATION_ROWS))
    ]
    if not sides[0]:
        raise BadInput(
            "the model knows the labels of none of these training rows: give the rows that it learnt"
        )
    chosen = [*sides[0], *sides[1]]
    rows = replace(dataset.select(chosen), positions=[dataset.positions[row] for row in chosen])
    if servable.about.entities and isinstance(runner := open_runner(machine, servable), TaggerRunner):
        model, sums, controls = of_a_tagger(runner.predictor(), rows, len(sides[0]), show_text), NO_SUMS, []
    else:
        reader, spent = RowReader(servable, machine, rows), provenance.epsilon_spent
        examination = Examination(plan, labels, rows, len(sides[0]), reader, show_text)
        model, controls = examination.of_the_model(), examination.controls
        sums = examination.of_the_sums(sent, noise_for(spent, sent.delta) if spent else 0.0)
    notes = {
        FAILED_CONTROL: not all(control.held for control in controls),
        CHANGED: has_changed,
        UNKNOWN: not sent.complete,
        CAVEATS["exact"]: "exact" in sent.caveats,
    }
    audit = b""
    with suppress(OSError):
        audit = (folder / AUDIT).read_bytes()
    return LeakReport(
        at=today(),
        fedp2p=__version__,
        version=version.name,
        model_hash=servable.model.hash,
        audit_events=audit.count(b"\n"),
        audit_sha256=hashlib.sha256(audit[: audit.rfind(b"\n") + 1]).hexdigest(),
        rows=len(chosen),
        model=model,
        sums=sums,
        controls=tuple(controls),
        not_tested=NOT_TESTED,
        notes=tuple(note for note, applies in notes.items() if applies),
    )


def _in_words(report: LeakReport) -> str:
    lines = [f"Attacks on {report.rows:,} of this member's rows. Nothing was sent.", MEANING]
    lines += [f"Note: {note}" for note in report.notes]
    for finding in report.findings:
        lines += ["", finding.attack, f"  {finding.about}"]
        if finding.auc is not None:
            lines.append(f"  AUC {auc_words(finding)}; found at 1% false alarms: {found_words(finding)}")
        labels = sorted(finding.by_label.items(), key=lambda item: -item[1].strength)
        lines += [
            f"    {label}: AUC {auc_words(one)}; found {found_words(one)}"
            for label, one in labels[:SHOWN]
            if one.auc is not None
        ]
        if exposed := finding.most_exposed[:SHOWN]:
            lines.append(f"  Most exposed rows: {', '.join(str(one.row) for one in exposed)}")
        lines += [f"    {one.row}: {one.text}" for one in exposed if one.text is not None]
    lines += ["", "Controls"] * bool(report.controls)
    lines += [
        f"  {'held' if one.held else 'FAILED'}: {one.name} (must {one.must}; AUC {auc_words(one)})"
        for one in report.controls
    ]
    lines += ["", "Not tested", *(f"  {one}" for one in report.not_tested)]
    return "\n".join(map(printable, lines))

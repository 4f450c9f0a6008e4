"""`fedp2p demo`: split a file, and run real peers on loopback until they finish."""

import logging
import signal
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

import msgspec

from fedp2p.cli.flags.data import add_reading_flags, reading_from
from fedp2p.cli.flags.parser import add_machine_flags, add_options
from fedp2p.cli.logs import log_to_stderr
from fedp2p.cli.task_file import demo_rows
from fedp2p.config.plan import Plan
from fedp2p.daemon.planning.completion import with_an_encoder
from fedp2p.daemon.planning.placement import saved_plan
from fedp2p.daemon.planning.resolution import resolve
from fedp2p.daemon.progress_log import tell_how_to_use
from fedp2p.data.dataset import Dataset
from fedp2p.data.language import SAMPLE_TEXTS, Foreign, foreign_texts, why_multilingual
from fedp2p.data.markup import readable
from fedp2p.data.partition import partition
from fedp2p.errors import plural
from fedp2p.experiment.demo import Demo, DemoResult, fresh_folder, run_demo
from fedp2p.options.plan import PLAN
from fedp2p.options.plug_ins import plan_options
from fedp2p.options.rows import SPLIT, split_from
from fedp2p.options.table import only
from fedp2p.status.terminal import summary
from fedp2p.tasks.rows import read_rows, sample_rows

log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", type=Path, metavar="FILE", help="default: a built-in sample of messages to a shop")
    add("--test", type=Path, metavar="FILE", help="labelled rows to report on")
    add("--out", type=Path, metavar="DIR", help="keeps shards, logs and state folders; a rerun resumes")
    add("--cache-dir", type=Path, metavar="DIR", help="frozen features, to share between demos")
    add("--key-file", type=Path, metavar="FILE", help="as for a peer")
    add("--fresh", action="store_true", help="start again in --out")
    add("--json", action="store_true", help="print the seconds taken and each peer's last status")
    add_options(parser, SPLIT, "splitting the rows")
    add_reading_flags(parser)
    add_options(parser, PLAN, "the plan")
    add_machine_flags(parser)


def run(arguments: Namespace) -> None:
    wanted, split = plan_options(vars(arguments)), split_from(vars(arguments))
    saved = arguments.out and saved_plan(arguments.out / "peer1", wanted.flags, arguments.fresh)
    restored = resolve(wanted.flags, saved)
    plan = restored.plan
    # The peers take the markup out of their shards.
    reading = replace(
        reading_from(arguments),
        labels=plan.labels,
        multi_label=plan.multi_label,
        task=plan.task,
        markup="keep",
    )
    data, test = arguments.data, arguments.test
    if wanted.task_file:
        rows, test_rows = demo_rows(arguments, wanted.task_file, plan)
    else:
        rows = read_rows([data], reading) if data else sample_rows(reading)
        reading = reading.knowing(rows.label_counts())
        test_rows = read_rows([test], reading) if test else None if data else sample_rows(reading, test=True)
    shards = partition(rows, split, plan.seed)
    log_to_stderr()
    if restored.note:
        log.info("%s", restored.note)
    for warning in rows.warnings:  # the peers get clean shards
        log.warning("%s", warning)
    flags = restored.flags
    if "model" not in flags and not wanted.task_file and (foreign := _foreign(shards, plan)):
        log.info("%s", why_multilingual(foreign))
        flags = with_an_encoder(flags, foreign)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that the peers are stopped
    demo = Demo(
        wanted=replace(wanted, flags=flags),
        shards=shards,
        test=test_rows,
        folder=arguments.out or fresh_folder(),
        peer_options=only(vars(arguments), ["fresh", "device", "key_file", "cache_dir", "threads"]),
        inputs=[path for path in (data, test) if path],
    )
    result = run_demo(demo)
    print(msgspec.json.encode(result).decode() if arguments.json else _described(result), flush=True)
    if not wanted.task_file:
        tell_how_to_use(demo.folder / "peer1")


def _foreign(shards: list[Dataset], plan: Plan) -> Foreign | None:
    """As the peers would find it, each in its own rows."""
    words = readable if plan.markup == "strip" else str
    samples = (one.texts[:: len(one.texts) // SAMPLE_TEXTS + 1] for one in shards)
    found = filter(None, (foreign_texts(list(map(words, texts))) for texts in samples))
    return max(found, key=lambda one: one.are_long, default=None)


def _described(result: DemoResult) -> str:
    first = result.peers[0]
    peers, rounds = plural(len(result.peers), "peer"), plural(first.round, "round")
    lines = [f"{peers} finished {rounds} in {result.seconds:.0f} s, with model {first.model_hash:.8}"]
    test = first.test or first.test_scores
    for rows, metrics in [("Validation", first.metrics or first.scores), ("Test", test)]:
        if metrics:
            lines.append(f"{rows}: {summary(metrics)}")
    return "\n".join(lines)

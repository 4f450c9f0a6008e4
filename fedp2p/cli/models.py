"""`fedp2p models`: list a member's versions, choose the served one, and see how an erasure stands."""

import json
from argparse import SUPPRESS, ArgumentParser, Namespace

import msgspec
from rich.table import Column, Table
from rich.text import Text

from fedp2p.cli.flags.state_dir import add_state_dir_flag, state_dir_from
from fedp2p.errors import BadInput, printable
from fedp2p.status.terminal import show
from fedp2p.storage.checkpoint import VersionRecord
from fedp2p.storage.records import Serving
from fedp2p.storage.table import RECEIPT
from fedp2p.storage.versions import VersionStore
from fedp2p.tasks.classifier.scores.metrics import Metrics
from fedp2p.tasks.file.scores import TaskScores

INTERNAL_FIELDS = ("place", "run", "provisional")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_state_dir_flag(parser)
    parser.set_defaults(action=_list)
    actions = parser.add_subparsers(metavar="ACTION")
    use = actions.add_parser("use", help="serve this version, until you choose another")
    use.add_argument("wanted", metavar="VERSION", help="its name or number; `latest` follows new ones again")
    drop = actions.add_parser("drop", help="delete a version from this member")
    drop.add_argument("wanted", metavar="VERSION", help="its name or number")
    receipt = actions.add_parser("receipt", help="show who has dropped the versions from before an erasure")
    receipt.add_argument("--json", action="store_true", default=SUPPRESS, help="print JSON")
    for action, work in ((use, _use), (drop, _drop), (receipt, _receipt)):
        add_state_dir_flag(action)
        action.set_defaults(action=work)


def run(arguments: Namespace) -> None:
    arguments.action(VersionStore(state_dir_from(arguments)), arguments)


def _list(store: VersionStore, arguments: Namespace) -> None:
    records = store.records()
    choice = store.serving() if store.kept() or not records else Serving(version=records[-1].version)
    if arguments.json:
        print(json.dumps([_as_json(record, choice) for record in records], indent=2))
        return
    if not records:
        print("There is no version yet. The first comes when a run finishes.")
        return
    rows = [_cells(record) for record in records]
    headings = dict.fromkeys(heading for row in rows for heading in row)
    table = Table(
        "", *(Column(Text(printable(one))) for one in headings), "Members", box=None, pad_edge=False
    )
    for column in table.columns[:-1]:
        column.no_wrap = True
    for record, row in zip(records, rows, strict=True):
        mark, members = "*" * (record.version == choice.version), ", ".join(record.members)
        cells = mark, *(row.get(heading, "none") for heading in headings), members
        table.add_row(*(Text(printable(cell)) for cell in cells))
    show(table)
    pinned = ", and is pinned until `fedp2p models use latest`" if choice.pinned else ""
    print(f"* is served{pinned}. Scores are on the federation's validation rows of the day.")
    if any(scores and scores.margins for scores in (Metrics.of(record.metrics) for record in records)):
        print("Noise for privacy causes the margins, and swamps what is withheld.")
    if choice.passed_over:
        print(printable(f"Version {choice.reviewed} is not served: {choice.passed_over}."))
    if (receipt := RECEIPT.read(store.state_dir)) and (holding := receipt.names(dropped=False)):
        print(
            printable(
                f"Not known to have dropped the versions before {receipt.version}: {', '.join(holding)}."
            )
        )


def _use(store: VersionStore, arguments: Namespace) -> None:
    choice = store.use(arguments.wanted)
    pinned = " It stays so until `fedp2p models use latest`." if choice.pinned else ""
    print(f"Version {choice.version} is served.{pinned}")
    if erased := store.tidy():
        print(f"It follows an erasure, so these versions were dropped: {', '.join(erased)}.")


def _drop(store: VersionStore, arguments: Namespace) -> None:
    print(f"Version {store.drop(arguments.wanted)} was dropped.")


def _receipt(store: VersionStore, arguments: Namespace) -> None:
    receipt = RECEIPT.read(store.state_dir)
    if receipt is None:
        raise BadInput(
            "this member has no version that follows a `fedp2p retrain --erase`, so it has no receipt"
        )
    holders = receipt.listed
    if arguments.json:
        facts = {"version": receipt.version, "outdated": receipt.outdated, "members": holders}
        print(json.dumps(msgspec.to_builtins(facts), indent=2))
        return
    print(f"Versions from before {receipt.version}, as each member's peer has reported:")
    for one in holders:
        fate = (
            f"dropped them, heard {one.dropped_at}"
            if one.dropped_at
            else "has not dropped them, or has not said so"
        )
        print(printable(f"  {one.name} {fate}{f', from {one.said_by}' if one.said_by else ''}"))
    for advice in receipt.advice:
        print(printable(f"Warning: {advice}."))


def _as_json(record: VersionRecord, choice: Serving) -> dict[str, object]:
    fields = {
        name: value for name, value in msgspec.to_builtins(record).items() if name not in INTERNAL_FIELDS
    }
    return fields | {"served": record.version == choice.version}


def _cells(record: VersionRecord) -> dict[str, str]:
    """By heading."""
    cells, scores = {"Version": record.version, "Finished": record.finished}, Metrics.of(record.metrics)
    if own := TaskScores.of(record.metrics):
        figures = {one.name: one.stated for one in own.scores if one.name not in cells}
        return cells | figures | {"Loss": f"{own.loss:.4g}", "Rows": f"{own.rows:,}"}
    if record.schema or scores:
        cells["Labels"] = f"{len(record.schema):,}"
    if not scores:
        return cells
    first, name = scores.headline
    shares = {name[0].upper() + name[1:]: first, "Macro-F1": "macro_f1"}
    shares |= {} if scores.of_spans else {"Majority": f"majority_{first}"}
    return cells | {heading: scores.stated(figure) for heading, figure in shares.items()}

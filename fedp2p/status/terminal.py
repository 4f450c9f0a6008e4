"""A status for the terminal. Others' words go in as `Text`, never as markup, and always `printable`."""

from collections.abc import Iterator, Sequence

from rich.console import Console, Group, RenderableType
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from fedp2p.errors import plural, printable
from fedp2p.protocol.state.scores import Scores
from fedp2p.status.report import DataStatus, MemberStatus, Status
from fedp2p.tasks.classifier.scores.metrics import Metrics
from fedp2p.tasks.file.scores import TaskScores

STATE_COLOURS = {
    "preparing": "cyan",
    "waiting": "yellow",
    "training": "blue",
    "done": "green",
    "failed": "red",
}
STRIKING = ("Warning", "Pending", "Refused")
BARS = "▁▂▃▄▅▆▇█"
TREND_WIDTH = 30
MAX_NAMED_LABELS = 12
NOISY_ROWS = "They carry noise for privacy. A member with --group-column counts people in place of rows."


def open_console() -> Console:
    console = Console()
    if not console.is_terminal:
        console.width = 1000  # a pipe has none, and folded lines would defeat grep
    return console


def show(renderable: RenderableType) -> None:
    """Without the spaces that fill a table's last column."""
    console = open_console()
    with console.capture() as captured:
        console.print(renderable)
    print("\n".join(line.rstrip(" ") for line in captured.get().split("\n")), end="", flush=True)


def summary(metrics: Scores) -> str:
    if isinstance(metrics, TaskScores):
        return metrics.in_words()
    assert isinstance(metrics, Metrics)
    stated, (figure, name) = metrics.stated, metrics.headline
    rows = f"{stated('rows')} rows" if metrics.margins else plural(metrics.rows, "row")
    if metrics.of_spans:
        return f"{name} {stated(figure)}, macro-F1 {stated('macro_f1')} over exact spans, on {rows}"
    return (
        f"{name} {stated(figure)}, macro-F1 {stated('macro_f1')} on {rows} "
        f"(majority baseline {stated(f'majority_{figure}')} and {stated('majority_macro_f1')}"
        + ("; noise for privacy causes the margins, and swamps what is withheld)" if metrics.margins else ")")
    )


def render(status: Status, url: str | None = None, *, ascii_only: bool = False) -> RenderableType:
    """Something for a rich `Console` or `Live` to print. `url` is the dashboard's."""
    title = Text.assemble(
        (printable(status.name), "bold"),
        f" in federation {printable(status.federation)}: ",
        (status.state, f"bold {STATE_COLOURS[status.state]}"),
        f", {printable(status.detail)}" if status.detail else "",
    )
    facts = Table.grid(padding=(0, 2))
    facts.add_column(style="dim", no_wrap=True)
    facts.add_column(overflow="fold")
    for heading, words in _facts(status, ascii_only):
        if ascii_only:
            words = words.replace("ε", "epsilon").replace("δ", "delta").replace("±", "+/-")
        facts.add_row(heading, Text(printable(words), "yellow" if heading in STRIKING else ""))
    if url:
        facts.add_row("Dashboard", Text(printable(url)))
    facts.add_row("Members", _members(status))
    return Group(title, facts)


def _facts(status: Status, ascii_only: bool) -> Iterator[tuple[str, str]]:
    if status.progress is not None and status.state not in ("done", "failed"):
        left = "" if status.seconds_left is None else f", about {duration(status.seconds_left)} left"
        yield "Progress", f"{status.progress:.0%}{left}"
    yield from (("Warning", warning) for warning in status.warnings)
    for one in status.pending:
        command = f"{status.accept_command} {one.fingerprint}"
        yield "Pending", f"Train with {one.name} ({one.fingerprint}), at {one.address}? {command}"
    if status.pending:
        yield "", status.accept_note
    if scores := status.metrics or status.scores:
        whose = ", of the shared model" if status.answers and status.answers.metrics else ""
        yield "Validation", summary(scores) + _of(status.scored_version) + whose
    if answers := status.answers:
        whose = "labels of its own" if answers.labels == "own" else "shared labels"
        yield "Answers", f"in {answers.label_count:,} {whose}, as {answers.reason}"
        if answers.metrics:
            yield "Served here", summary(answers.metrics)
    if len(status.history) > 1 and not any(one.margins for one in status.history):
        yield "Loss", _loss_trend(status.history, ascii_only)
    if len(status.score_history) > 1:
        yield "Loss", _loss_trend(status.score_history, ascii_only)
    if test := status.test or status.test_scores:
        yield "Test", summary(test) + _of(status.served_version)
    if status.comparison and status.comparison.gain:
        yield "Worth it?", status.comparison.gain.summary
        if status.scored_version != status.served_version:
            yield "", f"That is{_of(status.served_version)}, which is served."
    if status.labels:
        more = len(status.labels) - MAX_NAMED_LABELS
        yield (
            "Labels",
            ", ".join(status.labels[:MAX_NAMED_LABELS]) + (f" and {more} more" if more > 0 else ""),
        )
    if status.data:
        yield "Own rows", _own_rows(status.data, status.noisy_rows)
    if status.noisy_rows:
        yield "Row counts", NOISY_ROWS
    yield from _label_preview(status)
    yield from _correspondence(status)
    if status.served_version:
        kept = f", of {len(status.versions)} kept" if len(status.versions) > 1 else ""
        yield "Serving", f"version {status.served_version}{' (pinned)' * status.pinned}{kept}"
    if status.erasure and status.erasure.holding:
        names = ", ".join(status.erasure.holding)
        yield "Erasure", f"not known to have dropped the versions before {status.erasure.version}: {names}"
    if status.model_hash:
        yield "Model", status.model_hash[:16] + (_of(status.scored_version) or " in training")
    if gossip := status.gossip:
        yield "Gossip", f"{plural(gossip.exchanges, 'term')} given"
    traffic = status.traffic
    refused = f", {plural(traffic.refused_messages, 'message')} refused" if traffic.refused_messages else ""
    yield (
        "Traffic",
        f"{decimal(traffic.sent_bytes)} sent, {decimal(traffic.received_bytes)} received{refused}",
    )
    yield from (("" if place else "Privacy", note) for place, note in enumerate(status.privacy.notes))
    yield from (("Refused", f"{refusal.address}: {refusal.reason}") for refusal in status.refused)


def _of(version: str | None) -> str:
    return f" for version {version}" if version else ""


def _own_rows(data: DataStatus, noisy: bool) -> str:
    usable = "not counted yet" if data.rows is None else f"{'about ' * noisy}{data.rows:,} usable"
    dropped = "the number dropped is withheld" if data.dropped is None else f"{data.dropped:,} dropped"
    return f"{usable}, {dropped}"


def _label_preview(status: Status) -> Iterator[tuple[str, str]]:
    """Labels that the same members hold share a line."""
    held: dict[tuple[str, ...], list[str]] = {}
    for one in status.label_holders:
        also = f" (also {', '.join(one.other_spellings)})" if one.other_spellings else ""
        held.setdefault(one.members, []).append(one.label + also)
    for place, (members, labels) in enumerate(sorted(held.items(), key=lambda pair: len(pair[0]))):
        yield "" if place else "Held by", f"{', '.join(members)}: {', '.join(labels)}"
    for place, (label, twin) in enumerate(status.likely_twins if status.label_holders else ()):
        yield "" if place else "Likely twins", f"{label} and {twin}; --label-map can make them one"


def _correspondence(status: Status) -> Iterator[tuple[str, str]]:
    for place, one in enumerate(status.answers.correspondence if status.answers else ()):
        theirs = ", ".join(f"{it.label} ({', '.join(it.members)}) {it.share:.0%}" for it in one.counterparts)
        yield "" if place else "Others call it", f"{one.label}: {theirs or 'nothing in particular'}"


def _members(status: Status) -> RenderableType:
    if not status.members:
        return Text("none yet")
    table = Table.grid(padding=(0, 2))
    for justify in ("left", "left", "left", "left", "right", "left"):
        table.add_column(justify=justify, overflow="fold")
    partners = status.gossip.partners if status.gossip else ()
    for member in status.members:
        roles = {
            "this peer": member.name == status.name,
            "aggregator": member.name == status.aggregator,
            "partner": member.name in partners,
        }
        table.add_row(
            Text(printable(member.name)),
            Text(printable(member.address), "dim"),
            Text(member.state, STATE_COLOURS[member.state]),
            Text(printable(_headway(member))),
            "about " * bool(status.noisy_rows and member.rows) + plural(member.rows, "row"),
            ", ".join(role for role, held in roles.items() if held),
        )
    return table


def _headway(member: MemberStatus) -> str:
    if member.state == "done":
        return f"model {member.model_hash:.8}" if member.model_hash else ""
    share = [] if member.progress is None else [f"{member.progress:.0%}"]
    return ", ".join([f"round {member.round}", *share] if member.round else share)


def _loss_trend(history: Sequence[Scores], ascii_only: bool) -> str:
    ends = f"{history[0].loss:.3f} at first, {history[-1].loss:.3f} now"
    if ascii_only:
        return ends
    width = min(len(history), TREND_WIDTH)
    losses = [history[k * (len(history) - 1) // (width - 1)].loss for k in range(width)]
    low, span = min(losses), max(losses) - min(losses) or 1
    return "".join(BARS[round((loss - low) / span * (len(BARS) - 1))] for loss in losses) + f"  {ends}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"

"""A status or a port's usage in Prometheus' text format. What is unknown or withheld has no sample."""

from collections import Counter
from collections.abc import Iterable, Iterator
from heapq import nlargest
from typing import get_args

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    InfoMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from fedp2p.config.plan import FEW_LABELS
from fedp2p.errors import printable
from fedp2p.status.report import AnswerCounts, DriftStatus, PeerState, Status, UsageStatus
from fedp2p.tasks.classifier.scores.metrics import WIDEST_MARGIN

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
SCORES = {
    "loss": "Mean loss, which for a classifier is cross-entropy",
    "accuracy": "Share of rows labelled correctly",
    "macro_f1": "F1 averaged over labels",
    "micro_f1": "F1 over all tags together",
    "calibration_error": "Expected gap between the best label's score and its accuracy",
    "majority_accuracy": "Accuracy of always answering the commonest label",
    "majority_macro_f1": "Macro-F1 of always answering the commonest label",
}


def render(status: Status) -> bytes:
    own = (family for part in (_states, _gauges, _counters, _scores) for family in part(status))
    return generate_latest(_Snapshot([*own, *_usage(status.usage)]))


def render_usage(usage: UsageStatus) -> bytes:
    """For `fedp2p serve`, which has no status."""
    served = _served(usage.answers.version if usage.answers else None)
    return generate_latest(_Snapshot([*served, *_usage(usage)]))


class _Snapshot(Collector):
    def __init__(self, families: Iterable[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterator[Metric]:
        yield from self._families


def _served(version: str | None) -> Iterator[Metric]:
    if version:
        yield InfoMetricFamily("fedp2p_model", "The served version", value={"version": printable(version)})


def _states(status: Status) -> Iterator[Metric]:
    names = {key: printable(getattr(status, key)) for key in ("name", "federation", "mode", "version")}
    yield InfoMetricFamily("fedp2p_peer", "Which peer this is", value=names)
    yield from _served(status.served_version)
    if status.scored_version:
        scored = {"version": printable(status.scored_version)}
        yield InfoMetricFamily("fedp2p_scored_model", "The version of the validation scores", value=scored)
    own = GaugeMetricFamily("fedp2p_state", "1 for this peer's state", labels=["state"])
    members = GaugeMetricFamily("fedp2p_members", "Live members, this peer included", labels=["state"])
    counts = Counter(member.state for member in status.members)
    for state in get_args(PeerState):
        own.add_metric([state], state == status.state)
        members.add_metric([state], counts[state])
    yield from (own, members)


def _gauges(status: Status) -> Iterator[Metric]:
    privacy, data = status.privacy, status.data
    gauges: list[tuple[str, str, float | None]] = [
        ("run", "Number of the current run", status.run),
        ("round", "Finished rounds of this run", status.round),
        ("rounds", "Planned rounds of this run", status.rounds),
        ("progress_ratio", "Share done, of preparing or of the run", status.progress),
        ("time_left_seconds", "Estimated time left", status.seconds_left),
        ("aggregating", "1 if this peer is the aggregator", status.aggregator == status.name),
        ("pending_peers", "Peers that wait for a yes", len(status.pending)),
        ("refused_peers", "Peers that were seen and are no members", len(status.refused)),
        ("warnings", "Warnings in this peer's status", len(status.warnings)),
        ("rows", "Usable rows on this peer", data.rows if data and not status.noisy_rows else None),
        ("dropped_rows", "Rows of this peer's files that were left out", data.dropped if data else None),
        ("closed", "1 if nobody can join unasked", privacy.closed),
        ("masked", "1 if all that this peer has sent was masked", privacy.masked),
        ("epsilon_spent", "Privacy budget spent", privacy.epsilon),
        ("epsilon_limit", "Privacy budget allowed", privacy.epsilon_limit),
    ]
    for name, meaning, value in gauges:
        if value is not None:
            yield GaugeMetricFamily(f"fedp2p_{name}", meaning, value=value)


def _counters(status: Status) -> Iterator[Metric]:
    traffic = status.traffic
    yield CounterMetricFamily("fedp2p_sent_bytes", "Sent to other peers", traffic.sent_bytes)
    yield CounterMetricFamily("fedp2p_received_bytes", "Received from other peers", traffic.received_bytes)
    yield CounterMetricFamily("fedp2p_refused_messages", "Messages turned away", traffic.refused_messages)
    if status.gossip:
        yield CounterMetricFamily("fedp2p_gossip_exchanges", "Terms given", status.gossip.exchanges)


def _scores(status: Status) -> Iterator[Metric]:
    own = status.answers.metrics if status.answers else None
    splits = ("validation", status.metrics), ("own", own), ("test", status.test)
    scored = [(split, m) for split, m in splits if m]
    of_a_file = [
        (split, s) for split, s in (("validation", status.scores), ("test", status.test_scores)) if s
    ]
    margins = GaugeMetricFamily(
        "fedp2p_margin", "How far noise may have moved a score", labels=["split", "score"]
    )
    for field, meaning in SCORES.items():
        family = GaugeMetricFamily(f"fedp2p_{field}", meaning, labels=["split"])
        for split, metrics in scored:
            if (value := getattr(metrics, field)) is not None and not metrics.withholds(field):
                family.add_metric([split], value)
                if metrics.margins:
                    margins.add_metric([split, field], metrics.margin(field))
        for split, scores in of_a_file if field == "loss" else ():
            family.add_metric([split], scores.loss)
        yield family
    yield margins
    family = GaugeMetricFamily("fedp2p_task_score", "A task file's own score", labels=["split", "score"])
    for split, scores in of_a_file:
        for one in scores.scores:
            if one.value is not None:
                family.add_metric([split, printable(one.name)], one.value)
    yield family
    commonest = {split: nlargest(FEW_LABELS, m.classes, key=lambda one: one.rows) for split, m in scored}
    for field in ("precision", "recall", "f1", "rows", "margin"):
        family = GaugeMetricFamily(f"fedp2p_label_{field}", f"One label's {field}", labels=["split", "label"])
        for split, metrics in scored:
            # A noisy count has no margin of its own, so it would pass for an exact one.
            for score in commonest[split] if field != ("rows" if metrics.margins else "margin") else ():
                if score.margin <= WIDEST_MARGIN:
                    family.add_metric([split, printable(score.label)], getattr(score, field))
        yield family


def _usage(usage: UsageStatus) -> Iterator[Metric]:
    requests = CounterMetricFamily("fedp2p_requests", "Requests to POST /predict", labels=["code"])
    for code, times in ({"200": 0} | usage.requests).items():
        requests.add_metric([code], times)
    yield requests
    delays = usage.delays
    buckets = [*((str(seconds), count) for seconds, count in delays.within), ("+Inf", delays.count)]
    yield HistogramMetricFamily("fedp2p_request_seconds", "Time to answer a request", buckets, delays.seconds)
    if usage.answers:
        yield from _answers(usage.answers)
    if usage.drift:
        yield from _drift(usage.drift)


def _answers(counts: AnswerCounts) -> Iterator[Metric]:
    version = printable(counts.version)
    for name, meaning, value in [
        ("texts", "Texts that were answered, but for blank ones", counts.texts),
        ("low_scoring_texts", "Texts whose best score was low", counts.low_scoring),
        ("strange_texts", "Texts unlike the training rows", counts.strange),
        ("unlabelled_texts", "Texts that were given no label", counts.unlabelled),
        ("other_answers", f"Times that a label beyond the first {FEW_LABELS} was given", counts.other_labels),
    ]:
        family = CounterMetricFamily(f"fedp2p_{name}", meaning, labels=["version"])
        family.add_metric([version], value)
        yield family
    by_name = Counter[str]()  # two labels may be spelt out alike, and a series can't come twice
    for label, times in counts.labels:
        by_name[printable(label)] += times
    family = CounterMetricFamily(
        "fedp2p_answers", "Times that a label was given", labels=["version", "label"]
    )
    for label, times in by_name.items():
        family.add_metric([version, label], times)
    yield family


def _drift(drift: DriftStatus) -> Iterator[Metric]:
    yield GaugeMetricFamily("fedp2p_drifted", "1 if the recent texts have drifted", value=drift.drifted)
    yield GaugeMetricFamily("fedp2p_drift_evidence", "Drift is flagged at 1, and over at 0", drift.evidence)
    yield GaugeMetricFamily("fedp2p_low_score", "A score below this is low", value=drift.low_score)
    splits = {"recent": drift.recent, "validation": drift.validation, "first": drift.first}
    for name, meaning, field in [
        ("low_scoring_ratio", "Share of texts whose best score is low", "low_scoring"),
        ("strange_ratio", "Share of texts unlike the training rows", "strange"),
        ("compared_texts", "Texts behind those two shares", "texts"),
    ]:
        family = GaugeMetricFamily(f"fedp2p_{name}", meaning, labels=["split"])
        for split, shares in splits.items():
            if shares:
                family.add_metric([split], getattr(shares, field))
        yield family

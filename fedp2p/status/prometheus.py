"""A status in Prometheus' text format. What isn't known, or is swamped by noise, has no sample."""

from collections import Counter
from collections.abc import Iterator
from typing import get_args

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from fedp2p.errors import printable
from fedp2p.status.report import PeerState, Status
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
    return generate_latest(_Snapshot(status))


class _Snapshot(Collector):
    def __init__(self, status: Status) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        for families in (_states, _gauges, _counters, _scores):
            yield from families(self._status)


def _states(status: Status) -> Iterator[Metric]:
    names = {key: printable(getattr(status, key)) for key in ("name", "federation", "mode", "version")}
    yield InfoMetricFamily("fedp2p_peer", "Which peer this is", value=names)
    if status.served_version:
        yield InfoMetricFamily(
            "fedp2p_model", "The served version", value={"version": printable(status.served_version)}
        )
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
    for field in ("precision", "recall", "f1", "rows", "margin"):
        family = GaugeMetricFamily(f"fedp2p_label_{field}", f"One label's {field}", labels=["split", "label"])
        for split, metrics in scored:
            # A noisy count has no margin of its own, so it would pass for an exact one.
            for score in metrics.classes if field != ("rows" if metrics.margins else "margin") else ():
                if score.margin <= WIDEST_MARGIN:
                    family.add_metric([split, printable(score.label)], getattr(score, field))
        yield family

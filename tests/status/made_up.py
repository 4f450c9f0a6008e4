"""Statuses to show, and a status port on loopback that serves whichever a test sets."""

import socket
from typing import Any

import numpy as np
from msgspec.structs import replace

from fedp2p.answers import Gist, Predictions
from fedp2p.config.plan import Plan
from fedp2p.privacy.disclosure import Cover, Disclosure
from fedp2p.privacy.statement import Privacy, statement
from fedp2p.status.report import (
    AnswersStatus,
    DataStatus,
    ErasureStatus,
    GossipStatus,
    LabelStatus,
    MemberStatus,
    PendingPeer,
    RefusedPeer,
    Status,
    Traffic,
    UsageStatus,
    VersionStatus,
)
from fedp2p.status.server import serve_status
from fedp2p.status.usage import UsageMeter
from fedp2p.tasks.classifier.scores.gain import Comparison, Gain
from fedp2p.tasks.classifier.scores.metrics import Margins, Metrics, metrics_from, metrics_of
from fedp2p.tasks.classifier.scores.profile import ScoreProfile
from fedp2p.tasks.file.scores import OwnScore, TaskScores
from fedp2p.tasks.own.records import Correspondence, Counterpart

LABELS = ("billing", "delivery", "praise", "returns")
HOSTILE = '<img src=x onerror="window.hacked=1">[red]"\\\x1b[2J\n\u202eend'


def scored(
    accuracy: float, labels: tuple[str, ...] = LABELS, rows: int = 1200, round_number: int = 0
) -> Metrics:
    """Label k has a share of the rows that falls as 1/(k+1), and is mistaken for the next label."""
    shares = 1 / np.arange(1, len(labels) + 1)
    own = np.diag(rows * shares / shares.sum())
    confusion = accuracy * own + (1 - accuracy) * np.roll(own, 1, axis=1)
    metrics = metrics_from(np.append(confusion, 2.5 * (1 - accuracy) * rows), labels, round_number)
    assert metrics is not None
    return metrics


def noisy() -> Metrics:
    """Noise swamps the loss, macro-F1 and all labels but the first."""
    exact = scored(0.84)
    classes = replace(exact.classes[0], margin=0.05), *(replace(one, margin=0.6) for one in exact.classes[1:])
    margins = Margins(rows=11, accuracy=0.0071, majority_accuracy=0.02)
    return replace(exact, classes=classes, confusion=(), commonest_confusions=(), margins=margins)


def scored_on_many(labels: tuple[str, ...]) -> Metrics:
    """Each label has one row, and every other label is mistaken for the next."""
    answers = np.arange(len(labels)) | 1
    return metrics_of(np.eye(len(labels), dtype=np.float32)[answers], labels, labels, 0)


def gain(alone: float, shared: float, new_labels: tuple[str, ...] = (), margin: float = 0.03) -> Gain:
    return Gain(
        measure="accuracy",
        rows=400,
        alone=alone,
        shared=shared,
        margin=margin,
        new_labels=new_labels,
        new_labels_f1=None,
        summary=f"The shared model has {shared:.1%} accuracy, and a head solved alone has {alone:.1%}.",
    )


def version(name: str, metrics: Metrics | None, *, served: bool = False, **changes: Any) -> VersionStatus:
    listed = VersionStatus(
        version=name,
        hash="9f2c" * 16,
        finished="2026-03-04T12:00:00+00:00",
        members=("ward-1", "ward-2"),
        label_count=len(LABELS),
        metrics=metrics and metrics.brief(),
        served=served,
    )
    return replace(listed, **changes)


def bare(**changes: Any) -> Status:
    """A peer that has just started: every optional field is null or empty."""
    privacy = Privacy(closed=False, masked=False)
    status = Status(
        name="ward-2", federation="default", mode="aggregate", state="preparing", detail="", privacy=privacy
    )
    return replace(status, **changes)


def task_scores(round_number: int = 2, rmse: float = 2.5) -> TaskScores:
    own = OwnScore("rmse", "lower", rmse, rmse**2, 0.1), OwnScore("recall", "higher", None, 0.0, 0.0)
    return TaskScores(round=round_number, loss=-0.25, rows=1200, scores=own)


def of_a_task_file(**changes: Any) -> Status:
    scores = task_scores()
    status = bare(
        state="done",
        round=2,
        rounds=2,
        model_hash="a" * 32,
        task_file="Speed-0123456789ab",
        scores=scores,
        test_scores=scores,
        score_history=(task_scores(1, 4.0), scores),
        versions=(replace(version("1-aaaaaa", scored(0.5)), metrics=None, label_count=0, scores=scores),),
    )
    return replace(status, **changes)


def training(rounds_done: int = 40, **changes: Any) -> Status:
    history = [scored(0.86 - 0.3 * 0.9**k, round_number=k) for k in range(rounds_done + 1)]
    status = bare(
        state="training",
        detail=f"round {rounds_done} of 60",
        round=rounds_done,
        rounds=60,
        model_hash="9f2c" * 16,
        labels=LABELS,
        aggregator="ward-1",
        members=tuple(
            MemberStatus(
                name=f"ward-{k}",
                id=f"ward-{k}",
                address=f"192.0.2.{k}:7470",
                state="training",
                round=rounds_done + 1 - k,
                progress=k / 10,
                rows=4000,
                labels=LABELS,
                label_count=len(LABELS),
            )
            for k in (1, 2, 3)
        ),
        metrics=history[-1],
        history=tuple(metrics.brief() for metrics in history),
        traffic=Traffic(sent_bytes=16_400_000, received_bytes=15_900_000),
        privacy=statement(
            Plan(), Disclosure(cover=Cover(2, 8000)), closed=False, has_data=True, epsilon_spent=None
        ),
        comparison=Comparison(
            scored_on="validation",
            alone=scored(0.76, rows=400),
            shared=scored(0.85, rows=400),
            labels_alone=LABELS,
        ),
        data=DataStatus(rows=4000, dropped=12),
        progress=rounds_done / 60,
        seconds_left=140.0,
        version="0.1.0",
    )
    return replace(status, **changes)


def own_answers(labels: tuple[str, ...]) -> AnswersStatus:
    return AnswersStatus(
        labels="own",
        label_count=len(labels),
        own_head=True,
        reason=f"other members use {labels[0]} differently",
        metrics=scored(0.7, labels, rows=60),
        correspondence=(
            Correspondence(labels[0], 30, (Counterpart(labels[-1], labels[:1], 0.9),)),
            Correspondence(labels[1], 1, ()),
        ),
    )


def used(labels: tuple[str, ...], score: float, texts: int = 300) -> UsageStatus:
    meter, profile = UsageMeter(), ScoreProfile.of([0.55] * 100 + [0.99] * 900)
    gists = [Gist((labels[number % len(labels)],), score, False) for number in range(texts)]
    scores = Predictions("1-9f2c1a", labels, np.zeros(0), profile=profile)
    meter.note_answers("", ["z" * number for number in range(texts)], gists, scores)
    meter.note_request(200, 0.012)
    return meter.usage()


def hostile() -> Status:
    """Markup, terminal codes and a reversal of direction in every field that holds others' words."""
    labels = (HOSTILE, "__proto__", "w" * 100)
    metrics = scored(0.8, labels)
    return training(
        name=HOSTILE,
        federation=HOSTILE,
        mode="gossip",
        detail=HOSTILE,
        model_hash=HOSTILE,
        labels=labels,
        aggregator=None,
        members=tuple(
            MemberStatus(name=name, address=HOSTILE, state="waiting", labels=labels) for name in labels
        ),
        pending=(PendingPeer(HOSTILE, HOSTILE, HOSTILE),),
        accept_command=HOSTILE,
        refused=(RefusedPeer(HOSTILE, HOSTILE),),
        metrics=metrics,
        test=metrics,
        privacy=Privacy(
            closed=True, masked=False, epsilon=1.2, epsilon_limit=3, delta=1e-5, notes=(HOSTILE,)
        ),
        gossip=GossipStatus(partners=labels[1:], exchanges=120),
        comparison=Comparison(
            scored_on="validation",
            alone=metrics,
            shared=metrics,
            labels_alone=labels[1:],
            gain=gain(0.8, 0.8, labels),
        ),
        answers=own_answers(labels),
        usage=used(labels, 0.3),
        served_version=HOSTILE,
        versions=(version(HOSTILE, metrics, served=True, members=labels),),
        erasure=ErasureStatus(version=HOSTILE, dropped=labels, holding=labels),
        label_holders=tuple(LabelStatus(label=one, members=labels, other_spellings=labels) for one in labels),
        likely_twins=((HOSTILE, labels[2]),),
        warnings=(HOSTILE,),
        version=HOSTILE,
    )


class MadeUpPeer:
    """Its model answers each text with the text itself, so that order and escaping show."""

    def __init__(self) -> None:
        self.status = training()
        self.batches: list[list[str]] = []
        self.port, self.score, self.meter = 0, 0.9, UsageMeter()

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    async def predict(self, texts: list[str]) -> Predictions:
        self.batches.append(texts)
        return Predictions("1-9f2c1a", tuple(text[:100] for text in texts), self.score * np.eye(len(texts)))

    async def start(self, *, remote_predict: bool = False, token: str | None = None) -> None:
        sock = socket.create_server(("127.0.0.1", self.port))
        self.port = sock.getsockname()[1]
        self.runner = await serve_status(
            sock,
            lambda: self.status,
            lambda texts: self.predict(texts),  # looked up late, so that a test can swap it
            self.meter,
            remote_predict=lambda: remote_predict,
            host_names=["Ward-2.local"],
            token=token,
        )

    async def stop(self) -> None:
        if self.runner.server is not None:
            await self.runner.cleanup()

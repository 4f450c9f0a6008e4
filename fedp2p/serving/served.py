"""Which version a state folder serves, and what it takes to answer with one. Imports no torch."""

import asyncio
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from msgspec import structs

from fedp2p.config.plan import Plan
from fedp2p.errors import BadInput
from fedp2p.export.manifest import About
from fedp2p.learner.encoder.pretrained import RecordedEncoder
from fedp2p.serving.own import served_head
from fedp2p.storage.records import Answers
from fedp2p.storage.versions import Version, VersionStore
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.scores.metrics import Metrics
from fedp2p.tasks.entities.model import Tagger

M = TypeVar("M", Classifier, Tagger)


@dataclass(frozen=True)
class Servable(Generic[M]):
    """All of a version that its answers depend on."""

    about: About
    plan: Plan
    encoder: RecordedEncoder
    model: M

    @staticmethod
    def of(version: Version, answers: Answers = "shared") -> "Servable[Any]":
        """Raises `BadInput` for a model that gives no answers."""
        provenance = version.provenance
        about = About(
            version=version.name,
            labels=version.model.schema,
            text_columns=provenance.text_columns,
            markup=provenance.plan.markup,
            metrics=Metrics.of(version.record.metrics),
            round=version.checkpoint.state.progress.round,
        )
        encoder = RecordedEncoder(provenance.model_digest, provenance.reading_digest, provenance.model_commit)
        if isinstance(tagger := version.model, Tagger):
            if answers == "own":
                raise BadInput("a model of entities answers only in the shared kinds: drop --answers own")
            return Servable(
                structs.replace(about, entities=tagger.reliability), provenance.plan, encoder, tagger
            )
        head = served_head(version, answers)
        # The federation scored each row among the labels of its own list.
        is_as_scored = not Classifier.of(version.model).lists and head.kind != "own"
        about = structs.replace(
            about,
            labels=head.model.labels,
            calibration=head.model.calibration,
            metrics=about.metrics if is_as_scored else head.metrics,
            own_head=head.holds_rows,
        )
        return Servable(about, provenance.plan, encoder, head.model)


class Follower:
    def __init__(self, store: VersionStore, kept: Version | None = None) -> None:
        self.kept = kept  # the last answer of `served`
        self._store, self._turn = store, asyncio.Lock()
        self._stamp: object = None

    async def served(self) -> Version | None:
        """A kept version. The store is asked each time, so that a user's choice holds at once."""
        async with self._turn:
            if (stamp := self._store.stamp()) != self._stamp:
                name = self._store.serving().version
                if not (self.kept and (self.kept.name, self.kept.own) == (name, self._store.own(name))):
                    self.kept = await asyncio.to_thread(self._store.open) if name else None
                self._stamp = stamp
        return self.kept

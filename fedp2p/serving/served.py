"""Which version a state folder serves, and what it takes to answer with one. Imports no torch."""

import asyncio
from dataclasses import dataclass

from fedp2p.config.plan import Plan
from fedp2p.export.manifest import About
from fedp2p.learner.encoder.pretrained import RecordedEncoder
from fedp2p.serving.own import served_head
from fedp2p.storage.records import Answers
from fedp2p.storage.versions import Version, VersionStore
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.scores.metrics import Metrics


@dataclass(frozen=True)
class Servable:
    """All of a version that its answers depend on."""

    about: About
    plan: Plan
    encoder: RecordedEncoder
    model: Classifier

    @classmethod
    def of(cls, version: Version, answers: Answers = "shared") -> "Servable":
        """Raises `BadInput` for a model that gives no answers."""
        head, provenance = served_head(version, answers), version.provenance
        model, federation = head.model, Metrics.of(version.record.metrics)
        # The federation scored each row among the labels of its own list.
        is_as_scored = not Classifier.of(version.model).lists and head.kind != "own"
        about = About(
            version=version.name,
            labels=model.labels,
            calibration=model.calibration,
            text_columns=provenance.text_columns,
            markup=provenance.plan.markup,
            metrics=federation if is_as_scored else head.metrics,
            own_head=head.holds_rows,
            round=version.checkpoint.state.progress.round,
        )
        encoder = RecordedEncoder(provenance.model_digest, provenance.reading_digest, provenance.model_commit)
        return cls(about, provenance.plan, encoder, model)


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

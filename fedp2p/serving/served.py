"""Which version a state folder serves, and what it takes to answer with one. Imports no torch."""

import asyncio
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from msgspec import structs

from fedp2p.config.plan import Plan
from fedp2p.errors import BadInput
from fedp2p.export.manifest import About
from fedp2p.learner.encoder.pretrained import RecordedEncoder
from fedp2p.serving.own import ServedHead, served_head
from fedp2p.status.drift import are_harder
from fedp2p.storage.records import Answers
from fedp2p.storage.versions import Version, VersionStore
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.scores.metrics import Metrics
from fedp2p.tasks.classifier.scores.profile import ScoreProfile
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
        model = version.model if isinstance(version.model, Tagger) else Classifier.of(version.model)
        provenance = version.provenance
        about = About(
            version=version.name,
            labels=model.schema,
            text_columns=provenance.text_columns,
            markup=provenance.plan.markup,
            metrics=Metrics.of(version.record.metrics),
            round=version.checkpoint.state.progress.round,
        )
        encoder = RecordedEncoder(provenance.model_digest, provenance.reading_digest, provenance.model_commit)
        if isinstance(model, Tagger):
            if version.checkpoint.state.is_untrained:
                raise BadInput(
                    f"version {version.name} finds nothing, as no kind had enough rows to be shared: add "
                    "rows, or name the kinds in --labels on every member"
                )
            if answers == "own":
                raise BadInput("a model of entities answers only in the shared kinds: drop --answers own")
            return Servable(
                structs.replace(about, entities=model.reliability), provenance.plan, encoder, model
            )
        head = served_head(version, answers)
        # The federation scored each row among the labels of its own list.
        is_as_scored = not model.lists and head.kind != "own"
        federation = about.metrics if is_as_scored else None
        # Under --epsilon a member's own figures carry no noise, so only a head that holds its rows has them.
        is_covered = provenance.plan.private and not head.holds_rows
        about = structs.replace(
            about,
            labels=head.model.labels,
            calibration=head.model.calibration,
            metrics=federation if is_as_scored or is_covered else head.metrics,
            profile=None if provenance.plan.private else _profile(head, federation),
            own_head=head.holds_rows,
        )
        return Servable(about, provenance.plan, encoder, head.model)


def _profile(head: ServedHead, federation: Metrics | None) -> ScoreProfile | None:
    """The federation's has more rows. But a member whose texts are harder than the others' has not drifted.

    Cross-validated rows won't do, since the shared model has learnt them.
    """
    shared, compared = federation.profile if federation else None, head.comparison
    own = compared.shared.profile if compared and compared.scored_on == "validation" else None
    return own if own and (shared is None or are_harder(own, shared)) else shared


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

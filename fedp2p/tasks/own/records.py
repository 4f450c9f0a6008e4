"""A member's own heads for one version, and what it found out while fitting them. Imports no torch."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from msgspec import Struct, structs

from fedp2p.model import Floats
from fedp2p.protocol.records import Member
from fedp2p.protocol.state.state import State
from fedp2p.tasks.classifier.model import EMPTY, Classifier
from fedp2p.tasks.classifier.scores.calibration import Calibration
from fedp2p.tasks.classifier.scores.gain import Comparison
from fedp2p.tasks.classifier.scores.metrics import Metrics

# "list" is the shared head for the labels of this member's list, with any that were kept out of it added.
HeadKind = Literal["own", "list", "shared"]


class Company(Struct, frozen=True, kw_only=True):
    """What a member knows of a version's other members."""

    labels: dict[str, tuple[str, ...]] = {}  # of each by its name, with any that were kept out
    has_trained: bool = True  # on this member's rows
    untrained: bool = False  # on anybody's
    metrics: Metrics | None = None  # on the federation's validation rows

    @classmethod
    def of(cls, state: State, me: Member, live: Sequence[Member]) -> "Company":
        """Only a live member shows which of its labels were kept out."""
        members, schema = state.attendance.members, state.model.schema
        others = [one for one in members if one.id != me.id and one.shard_id != me.shard_id]
        labels = {one.name: tuple(one.names_among(schema)) for one in others}
        return cls(
            labels=labels | {one.name: one.schema for one in live if one.id != me.id and one.schema},
            has_trained=len(others) < len(members) and not state.is_untrained,
            untrained=state.is_untrained,
            metrics=Metrics.of(state.scores),
        )


class Head(Struct, frozen=True, kw_only=True):
    """It takes the place of the shared one, so whatever runs or exports a `Classifier` can do so for this."""

    labels: tuple[str, ...]
    matrix: bytes  # (labels, the encoder's features, then random ones, then 1), as float32
    calibration: Calibration
    outlier_basis: bytes = b""  # if the shared model has none
    holds_rows: bool = True  # or it is only a part of the shared head
    trial_matrix: bytes = b""  # fitted without the validation rows, if `matrix` was fitted on them too

    def for_trials(self) -> "Head":
        """What validation rows can judge, as it has never seen them."""
        return structs.replace(self, matrix=self.trial_matrix or self.matrix)

    def on(self, shared: Classifier) -> Classifier:
        matrix, width = _floats(self.matrix).reshape(len(self.labels), -1), shared.shape.width
        head, wide = np.column_stack([matrix[:, :width], matrix[:, -1]]), matrix[:, width:-1].copy()
        basis = _floats(self.outlier_basis).reshape(-1, width)
        return replace(
            Classifier.blank(shared.shape, self.labels, shared.feature_seed),
            values=np.concatenate([shared.body, head.ravel()]),
            wide=wide if wide.size else EMPTY,
            outlier_basis=basis if basis.size else shared.outlier_basis,
            calibration=self.calibration,
        )


class Counterpart(Struct, frozen=True):
    label: str
    members: tuple[str, ...]  # the first few that hold it
    share: float  # of the rows


class Correspondence(Struct, frozen=True):
    """What the other members' labels would call the rows of one of this member's."""

    label: str
    rows: int
    counterparts: tuple[Counterpart, ...]


class OwnHeads(Struct, frozen=True, kw_only=True):
    format: int = 1
    shard_id: str = ""  # of the rows that they were fitted on
    heads: dict[HeadKind, Head]
    auto: HeadKind
    reason: str
    comparisons: dict[HeadKind, Comparison]  # each with training alone
    correspondence: tuple[Correspondence, ...] = ()
    warnings: tuple[str, ...] = ()


def _floats(data: bytes) -> Floats:
    return np.frombuffer(data, "<f4").astype(np.float32)

"""Fits a member's heads for one version, and scores each beside training alone. Imports torch.

Every score is of a head that was fitted without the row. The shared model can't be fitted again, so the rows
that it never saw are the judges wherever there are enough.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from operator import itemgetter

import numpy as np
import torch
from msgspec import structs

from fedp2p.data.near_copies import Indexes
from fedp2p.model import Floats
from fedp2p.tasks.classifier.head import SolvedHead
from fedp2p.tasks.classifier.network import calibrated, distances
from fedp2p.tasks.classifier.scores.calibration import Calibration
from fedp2p.tasks.classifier.scores.gain import Comparison, Flattery
from fedp2p.tasks.classifier.truth import Marks, Truth
from fedp2p.tasks.own.bearings import Bearings
from fedp2p.tasks.own.blend import Blender, matrix_of
from fedp2p.tasks.own.choice import Evidence, choice_for, warnings_for
from fedp2p.tasks.own.clashes import clashing
from fedp2p.tasks.own.correspondence import correspondence
from fedp2p.tasks.own.records import Head, HeadKind, OwnHeads
from fedp2p.tasks.own.rows import ENOUGH_ROWS, VALIDATION
from fedp2p.tasks.scoring import Contender, Contest

FEWEST_ROWS = 20  # of validation, that are better judges than rows which the shared model has learnt
# The labels and the raw outputs for some rows, of a head that was solved alone on all rows but those.
Alone = Callable[[Indexes], tuple[tuple[str, ...], Floats]]


@dataclass(frozen=True, eq=False)
class Fitting:
    task: SolvedHead
    bearings: Bearings
    features: Floats  # (rows, features), under the shared model's body, as `blend` takes them
    wide: int  # as in `Blender`
    truth: Truth  # in this member's labels
    folds: Indexes  # of each row; -1 if it is always fitted on
    annotated: Callable[[tuple[str, ...]], list[bool]]
    alone: Alone
    tick: Callable[[], None]

    def heads(self) -> OwnHeads:
        bearings, model = self.bearings, self.bearings.model
        heads: dict[HeadKind, Head] = {}
        logits: dict[HeadKind, Floats] = {
            "shared": self.features @ matrix_of(model, self.features.shape[1]).T
        }
        if len(self.truth.labels) > 1 and len(self.truth) > 1:
            heads["own"], logits["own"] = self._own()
        evidence = self._evidence(logits["shared"])
        auto, reason = choice_for(bearings, evidence)
        if auto == "list":
            is_whole = not model.lists or (evidence is not None and evidence.is_part_of_all())
            heads["list"], logits["list"] = self._list(bearings.listed | is_whole, heads.get("own"))
        unusual = {*bearings.kept_out, *(evidence.clashing if evidence else ())}
        compared = bearings.rows if auto == "own" or model.lists else unusual
        return OwnHeads(
            heads=heads,
            auto=auto if auto in heads else "shared",
            reason=reason,
            comparisons=self._comparisons(heads, logits),
            correspondence=correspondence(evidence, compared) if evidence else (),
            warnings=warnings_for(bearings, evidence),
        )

    def _evidence(self, shared: Floats) -> Evidence | None:
        bearings, calibration, present = self.bearings, self.bearings.model.calibration, self.truth.marks()[0]
        if self.task.plan.private or bearings.company.untrained:
            return None

        def alone() -> Floats:
            logits, rows = np.full(present.shape, np.nan, np.float32), np.flatnonzero(self.folds >= 0)
            logits[rows] = self._held_out_alone(rows)[1][:, :-1]
            return logits

        names = clashing(bearings, present, shared, alone) if len(self.truth.labels) > 1 else []
        return Evidence(
            bearings, present, shared, calibration.chosen(self._scores(shared, calibration)), names
        )

    # The rows

    @cached_property
    def _has_enough(self) -> bool:
        return bool((self.folds == VALIDATION).sum() >= ENOUGH_ROWS)

    @cached_property
    def _seen(self) -> Marks:
        """By the shared model."""
        went_in = self.truth.marks()[0][:, self.bearings.places >= 0].any(axis=1) | self.task.plan.multi_label
        return np.asarray(went_in & (self.folds != VALIDATION) & self.bearings.company.has_trained)

    @cached_property
    def _judges(self) -> Indexes:
        validation = np.flatnonzero(self.folds == VALIDATION)
        are_better = self._has_enough or (len(validation) >= FEWEST_ROWS and self._seen.mean() > 0.5)
        return validation if are_better else np.flatnonzero(self.folds >= 0)

    # The heads

    @cached_property
    def _blender(self) -> Blender:
        bearings = self.bearings
        shared = matrix_of(bearings.model.as_calibrated(), self.features.shape[1])
        width = bearings.model.shape.width
        return Blender(
            self.task, width, self.wide, self.features, self.truth, shared, bearings.theirs, bearings.places
        )

    @cached_property
    def _parts(self) -> dict[int | None, list[Floats]]:
        """By the fold that they were fitted without. Those that are served are under None."""
        parts: dict[int | None, list[Floats]] = {}
        for fold in [VALIDATION] if self._has_enough else np.unique(self.folds[self.folds >= 0]).tolist():
            self.tick()
            if len(rest := np.flatnonzero(self.folds != fold)) > 1:
                parts[fold] = self._blender.parts(rest, self._has_enough)
        every = np.arange(len(self.folds))
        return parts | {None: parts[VALIDATION] if self._has_enough else self._blender.parts(every, False)}

    def _held_out(self, head_of: Callable[[list[Floats]], Floats]) -> Floats:
        """Each row's logits under the head of its fold, or NaN if it is in none. Only the judges' count."""
        logits = np.zeros((len(self.folds), len(head_of(self._parts[None]))), np.float32)
        for fold, parts in self._parts.items():
            logits[self.folds == fold] = self.features[self.folds == fold] @ head_of(parts).T
        logits[self.folds < 0] = np.nan
        return logits

    def _trial_matrix(self, head_of: Callable[[list[Floats]], Floats]) -> bytes:
        parts = None if self._has_enough else self._parts.get(VALIDATION)
        return _packed(head_of(parts)) if parts else b""

    def _held_out_alone(self, rows: Indexes) -> tuple[tuple[str, ...], Floats]:
        """As `Alone`, fold by fold."""
        answers = [self.alone(rows[self.folds[rows] == fold]) for fold in np.unique(self.folds[rows])]
        outputs = np.vstack([outputs for _, outputs in answers])
        return answers[0][0], outputs[np.argsort(np.argsort(self.folds[rows], kind="stable"))]

    def _own(self) -> tuple[Head, Floats]:
        rows = self._judges if self._has_enough else np.flatnonzero(self.folds >= 0)
        each = [self._held_out(itemgetter(part))[rows] for part in range(len(self._parts[None]))]
        weights = self._blender.weights(each, rows, self.tick)

        def blend(parts: list[Floats]) -> Floats:
            return np.asarray(np.tensordot(weights, parts, 1), np.float32)

        logits, labels = self._held_out(blend), self.truth.labels
        head = Head(
            labels=labels,
            matrix=_packed(blend(self._parts[None])),
            trial_matrix=self._trial_matrix(blend),
            calibration=self._calibration(labels, self._outputs(logits)[self._judges]),
            outlier_basis=b"" if self.bearings.model.outlier_basis.size else _packed(self._basis),
        )
        return head, logits

    def _list(self, listed: Marks, own: Head | None) -> tuple[Head, Floats]:
        """It keeps the shared model's calibration."""
        model, is_added = self.bearings.model.as_calibrated(), self.bearings.places < 0
        labels, calibration = tuple(compress(model.labels, listed)), model.calibration
        thresholds = [*calibration.thresholds_for(len(listed))[listed].tolist()]
        matrix, trial_matrix = self._blender.shared[listed], b""
        logits = self.features @ matrix.T

        def widened(parts: list[Floats]) -> Floats:
            return self._blender.widened(parts[0], listed)

        if holds_rows := bool(own and is_added.any()):
            assert own is not None
            labels += tuple(self.bearings.kept_out)
            thresholds += own.calibration.thresholds_for(len(is_added))[is_added].tolist()
            matrix, trial_matrix = widened(self._parts[None]), self._trial_matrix(widened)
            logits = self._held_out(widened)
        calibration = structs.replace(calibration, thresholds=tuple(thresholds) if model.multi_label else ())
        head = Head(
            labels=labels,
            matrix=_packed(matrix),
            trial_matrix=trial_matrix,
            calibration=calibration,
            holds_rows=holds_rows,
        )
        return head, logits

    # The scores

    @cached_property
    def _basis(self) -> Floats:
        """The shared model's is from more rows. Without one, this member's rows show where texts lie."""
        model, rows = self.bearings.model, np.flatnonzero(self.folds != VALIDATION)
        if model.outlier_basis.size or model.multi_label or len(rows) < 2:
            return model.outlier_basis
        return self._blender.outlier_basis(rows)

    def _outputs(self, logits: Floats) -> Floats:
        own = torch.from_numpy(self.features[:, : self.bearings.model.shape.width])
        far = (
            distances(own, torch.tensor(self._basis)).numpy()
            if self._basis.size
            else np.zeros(len(own), np.float32)
        )
        return np.column_stack([logits, far])

    def _scores(self, logits: Floats, calibration: Calibration) -> Floats:
        return _calibrated(self._outputs(logits), calibration)

    def _judged(self, labels: tuple[str, ...]) -> Truth:
        return Truth(labels, [self.truth.tags[row] for row in self._judges], self.annotated(labels))

    def _calibration(self, labels: tuple[str, ...], outputs: Floats) -> Calibration:
        tally = self.task.tally(labels)
        read = tally.read(tally.count(self._judged(labels), outputs.__getitem__), 0)
        return read[1] if read else Calibration(multi_label=self.task.plan.multi_label)

    def _comparisons(
        self, heads: dict[HeadKind, Head], logits: dict[HeadKind, Floats]
    ) -> dict[HeadKind, Comparison]:
        judges, model, found = self._judges, self.bearings.model, {}
        if len(self.truth) - np.bincount(self.folds[judges], minlength=1).max() < 2 or not len(judges):
            return {}
        federation = self.bearings.company.metrics
        others_validate = (federation.rows if federation else 0) - sum(
            self.folds == VALIDATION
        ) >= FEWEST_ROWS
        labels, outputs = self._held_out_alone(judges)
        alone = Contender(self._judged(labels), self._calibration(labels, outputs))
        for kind in logits.keys() - ({"shared"} if self.bearings.company.untrained else set()):
            served = heads.get(kind) or model
            contest = Contest(alone, Contender(self._judged(served.labels), served.calibration))
            scores = self._scores(logits[kind], served.calibration)[judges]
            contest.add(slice(None), _calibrated(outputs, alone.calibration), scores)
            is_crossed = (self.folds[judges] != VALIDATION).any()
            found[kind] = contest.comparison(
                "cross-validation" if is_crossed else "validation",
                self.truth.labels,
                federation,
                Flattery(float(self._seen[judges].mean()), kind != "own" and others_validate),
            )
        return found


def _calibrated(outputs: Floats, calibration: Calibration) -> Floats:
    return calibrated(torch.from_numpy(outputs), calibration).numpy()


def _packed(array: Floats) -> bytes:
    return array.astype("<f4").tobytes()

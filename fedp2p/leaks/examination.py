"""Runs the attacks and their controls on a member's rows, and puts the report together."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from msgspec import structs

from fedp2p.config.plan import Plan
from fedp2p.data.dataset import Dataset
from fedp2p.data.near_copies import Indexes
from fedp2p.leaks import sums
from fedp2p.leaks.findings import Findings, figures_in, joined
from fedp2p.leaks.reading import RowReader
from fedp2p.leaks.report import Control, LeakFinding, SumsFinding
from fedp2p.leaks.sums import Attempt, Features
from fedp2p.model import Doubles
from fedp2p.privacy.cover import spare_features
from fedp2p.privacy.disclosure import NOISY_STEP, Disclosure, SumSize

HEAD_TRIALS = 3
FEWEST_FOR_SUMS = 60  # rows; a third of them are inside
CONTROL_ROWS = 100
FOUND_AUC, CHANCE_GAP = 0.75, 0.05  # what a control must reach, and how far its range may lie from 0.5


@dataclass
class Examination:
    plan: Plan
    labels: tuple[str, ...]
    rows: Dataset  # the training rows, then the validation rows
    training: int
    reader: RowReader
    show_text: bool
    random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))
    controls: list[Control] = field(default_factory=list)

    def of_the_model(self) -> LeakFinding:
        """Validation rows are like the training rows, and the model never trained on them."""
        outputs, everyone = self.reader.outputs(), np.arange(len(self.rows.texts))
        is_inside = everyone < self.training
        attempts = [
            [Attempt(everyone, is_inside, scores)]
            for scores in (self._leads(outputs[:, :-1], everyone), -outputs[:, -1])
        ]
        self._control_the_model()
        about = "Its scores for the training rows, against those for the validation rows."
        return self._finding("The shared model", about, self._strongest(attempts))

    def of_the_sums(self, sent: Disclosure, noise: float) -> SumsFinding:
        """`noise` is what all the sums under --epsilon add up to."""
        if not sent.sums.keys() & {"solve", "step", NOISY_STEP}:
            return SumsFinding(attack="The sums", about="No sum that another member could read is on record.")
        if len(self.rows.texts) < FEWEST_FOR_SUMS:
            about = f"Too few rows for a figure: it takes {FEWEST_FOR_SUMS}."
            return SumsFinding(attack="The sums", about=about)
        findings = [*self._of_the_head(sent.sums["solve"])] if "solve" in sent.sums else []
        if size := sent.sums.get("step"):
            rows, likeness = self.reader.gradient_likeness(np.arange(self.training), self.random)
            findings.append(self._of_steps("The steps' sums", rows, likeness, size, 0.0))
        if (size := sent.sums.get(NOISY_STEP)) and noise:
            rows = self.random.permutation(self.training)[:1500]
            likeness = self.reader.clipped_likeness(self.reader.features(0), rows)
            findings.append(self._of_steps("The private steps' sums", rows, likeness, size, noise))
        worst = max(
            findings,
            key=lambda one: one.strength,
            default=LeakFinding(attack="The sums", about="None has a size on record."),
        )
        return SumsFinding(**structs.asdict(worst), attacks=tuple(findings))

    def _of_the_head(self, size: SumSize) -> Iterable[LeakFinding]:
        width = self.reader.features(0).own.shape[1]
        features = self.reader.features(min(self.plan.wide, spare_features(size.rows, width)))
        trials = [sums.attack_the_head(features, size, self.random) for _ in range(HEAD_TRIALS)]
        about = f"In a sum of {size.rows:,} rows beside its reader's own."
        most = min(len(on_gram) for on_gram, _ in trials)
        on_gram = self._strongest([[one[kind] for one, _ in trials] for kind in range(most)])
        yield self._finding("The head's Gram matrix", about, on_gram)
        yield self._finding("The head's label sums", about, [on_labels for _, on_labels in trials])
        narrow, few = self.reader.features(0), SumSize(*[min(CONTROL_ROWS, width // 2)] * 3)
        exact = [sums.attack_the_head(narrow, few, self.random, exact=True)[0][0] for _ in range(HEAD_TRIALS)]
        self._control(f"An exact Gram matrix of {few.rows} rows", "find rows", exact)
        on_gram, on_labels = sums.attack_the_head(narrow, size, self.random, left_out=True)
        self._control("The head's sums without these rows", "find nothing", [on_gram[-1], on_labels])

    def _of_steps(
        self, name: str, rows: Indexes, likeness: Doubles, size: SumSize, noise: float
    ) -> LeakFinding:
        def attempts(likeness: Doubles, size: SumSize, noise: float, left_out: bool = False) -> list[Attempt]:
            found = sums.attack_steps(likeness, size, self.random, noise, left_out)
            return [replace(one, rows=rows[one.rows]) for one in found]

        lengths = np.sqrt(likeness.diagonal().clip(1e-30))  # or the long gradients would hide the short ones
        singly = attempts(likeness / np.outer(lengths, lengths), SumSize(1, len(rows), 1), 0)
        self._control("Steps of one row each, with no noise", "find rows", singly)
        self._control(
            f"{name} without these rows", "find nothing", attempts(likeness, size, noise, left_out=True)
        )
        about = f"One epoch, in sums of {size.rows:,} rows beside their reader's own."
        return self._finding(
            name,
            "All of them together, with the noise of the ε that was spent." if noise else about,
            attempts(likeness, size, noise),
        )

    def _control_the_model(self) -> None:
        """With a head that has learnt a few rows by heart. It shows too if validation rows differ in kind."""
        features: Features = self.reader.features(0)
        order, width = self.random.permutation(self.training), features.own.shape[1]
        learnt, unseen = np.split(order, [min(CONTROL_ROWS, width // 2, self.training // 2)])
        targets = 2.0 * self.reader.marks - 1
        inputs = np.column_stack([features.own, np.ones(len(targets))])
        fitted = inputs @ np.linalg.lstsq(inputs[learnt], targets[learnt], rcond=1e-6)[0]
        closeness = -np.abs(fitted - targets).mean(axis=1)
        validation = np.arange(self.training, len(targets))
        for name, must, inside in (
            ("A head that has learnt its rows by heart", "find rows", learnt),
            ("The same head, on rows that it never saw", "find nothing", unseen),
        ):
            rows = np.concatenate([inside, validation])
            self._control(name, must, [Attempt(rows, np.arange(len(rows)) < len(inside), closeness[rows])])  # type: ignore[arg-type]

    def _leads(self, logits: Doubles, rows: Indexes) -> Doubles:
        """How sure the model is of each row's own labels, against rows of the same labels."""
        marks, known = self.reader.marks[rows], self.reader.known[rows]
        if self.plan.multi_label:
            losses = (np.logaddexp(0, np.where(marks, -logits, logits)) * known).sum(axis=1)
            return np.asarray(-np.log(losses + 1e-30))
        leads = logits[marks] - np.logaddexp.reduce(np.where(marks, -np.inf, logits), axis=1)
        return np.asarray(leads - marks @ (leads @ marks / marks.sum(axis=0).clip(1)))

    def _strongest(self, kinds: Sequence[Sequence[Attempt]]) -> Sequence[Attempt]:
        return max(kinds, key=lambda attempts: figures_in(joined(attempts)).strength)

    def _control(
        self, name: str, must: Literal["find rows", "find nothing"], attempts: Sequence[Attempt]
    ) -> None:
        figures = figures_in(joined(attempts))
        if figures.auc is not None and figures.auc_range:
            low, high = figures.auc_range
            held = (
                figures.auc >= FOUND_AUC
                if must == "find rows"
                else low - CHANCE_GAP <= 0.5 <= high + CHANCE_GAP
            )
            self.controls.append(Control(name=name, must=must, held=held, **structs.asdict(figures)))

    def _finding(self, attack: str, about: str, attempts: Sequence[Attempt]) -> LeakFinding:
        findings = Findings(self.labels, self.rows, self.training, self.reader.marks, self.show_text)
        return findings.finding(attack, about, attempts)

"""The sums that solve a classifier's head: its statistics, then a few refinements as `scatter` explains.

Linear algebra differs in its last bits between machines, so the aggregator publishes what it has worked out,
and not a sum. Between two sums that is in the state's memory, so any member can take over.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta

from fedp2p.learner.directions import random_directions
from fedp2p.machine.resources import return_freed_memory
from fedp2p.model import Doubles, Floats
from fedp2p.privacy.cover import beside_the_largest
from fedp2p.privacy.fixed_point import Bytes, Integers, Wide
from fedp2p.privacy.masks import noise_share
from fedp2p.protocol.environment import Invalid
from fedp2p.protocol.records import Announcement, Member, Outcome, Participants
from fedp2p.protocol.state.state import State, short_hash
from fedp2p.protocol.state.transitions import counting
from fedp2p.protocol.sums import robust, roster
from fedp2p.protocol.sums.kinds import Sum
from fedp2p.protocol.sums.roster import Roster
from fedp2p.protocol.sums.source import Portion, TermSource
from fedp2p.strategies import recipe
from fedp2p.strategies.strategy import Memory
from fedp2p.tasks.classifier import ridge, scatter
from fedp2p.tasks.classifier.calls import ClassifierCalls
from fedp2p.tasks.classifier.head import SolvedHead
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.notes import HeadNotes

UNSOLVED_HEAD_WIDTH = 768  # that the recipe's rate for such a head is for; fewer features move a logit less
UNSOLVED_HEAD_STEPS = 4  # times the usual number
MOST_RESTARTS = 8  # of a head's sums, since their noise would even out
SOLUTION = ("scaling", "head", "outlier_basis", "wide")
ESTIMATE = ("moments", "squares", "axes", "probes", "products")  # the moments are all but the Gram matrix
Published = Annotated[dict[str, bytes], Meta(max_length=len(ESTIMATE))]


class HeadStatistics(Sum):
    """Sums of features and their squares, and a noisy Gram matrix. A lone peer solves from an exact one."""

    term_name = "the head's statistics"
    activity = "solving the head"

    @property
    def model(self) -> Classifier:
        return Classifier.of(self.state.model)

    @property
    def notes(self) -> HeadNotes:
        return HeadNotes.of(self.state)

    @property
    def task(self) -> SolvedHead:
        return SolvedHead.of(self.rules.task)

    @property
    def width(self) -> int:
        return self.state.shape.width + self.notes.wide

    def size(self, rescoring: bool) -> int:
        own = self.state.shape.width
        if self.alone:
            return self.task.statistics_size(self.width, len(self.model.labels))
        return self._moments_size + self.width + own * (own + 1) // 2

    async def term(self, source: TermSource, portion: Portion) -> Doubles:
        secret, own = None if self.alone else portion.secret, self.state.shape.width
        answer = source.learner.ask(ClassifierCalls.statistics, self.model, self.notes.wide, secret)
        exact = await source.checked("head statistics", answer)
        if self.alone:
            return exact
        span = self._gram_span
        squares, corner = exact[span][ridge.diagonal_places(self.width)], ridge.corner_of(exact[span], own)
        deviation = scatter.noise_deviation(squares[:own], exact[0]) * portion.noise_share
        noisy = scatter.with_noise(corner, source.secret_draws(corner.size), deviation)
        return np.concatenate([exact[: span.start], exact[span.stop :], squares, noisy])

    def result(self, announcement: Announcement, totals: Integers) -> Bytes:
        own, seats = self.state.shape.width, len(announcement.roster)
        total = self._total(announcement, totals, noise_rows=2 * scatter.GRAM_NOISE * own)
        if self.alone:
            return self._solved(total, estimated=False)
        moments, squares, triangle = np.split(total, np.cumsum([self._moments_size, self.width]))
        if not (moments[0] > 1.5 and squares.min() >= 0):
            raise ValueError("the head's sums cover fewer than two rows, or contradict each other")
        counts, by_class = self._by_class(moments)
        deviation = scatter.noise_deviation(squares[:own], moments[0])
        deviation *= noise_share(self.rules.plan, seats) * math.sqrt(seats)
        noisy = ridge.Sums(counts, by_class[:, :own], ridge.square_of(triangle))
        axes = scatter.strong_axes(noisy, deviation)
        return self._next(announcement, {}, {"moments": moments, "squares": squares, "axes": axes})

    def applied(self, outcome: Outcome, payload: Bytes) -> State:
        return self._after({}, replace(self.notes, refinements=0), outcome.participants, payload)

    def skipped(self, participants: Participants) -> State:
        """Steps train the head from zero. With no adapters, that takes more of them and a higher rate."""
        plan, model, steps = self.rules.plan, self.model, self.state.progress.steps
        if self.state.progress.step:
            return replace(self.state, memory={}, notes=replace(self.notes, stale=True)).at_stage("score")
        state = replace(self.state, memory={}, notes=replace(self.notes, unsolved=True))
        if plan.tune == "head":
            steps = steps if plan.epochs else UNSOLVED_HEAD_STEPS * steps
            rate_gain = recipe.UNSOLVED_HEAD_RATE / recipe.SYNC_RATES["head"]
            gain = 1.0 if plan.rate else rate_gain * math.sqrt(UNSOLVED_HEAD_WIDTH / state.shape.width)
            centre, scale = model.feature_scaling  # a gain on the features acts as one on the rate
            model = model.with_head(model.head, np.stack([centre, scale * np.float32(gain)]))
        state = replace(state, model=model, progress=replace(state.progress, stage="step", steps=steps))
        return _noting_absence(state, participants)

    # The aggregator's side

    def _total(self, announcement: Announcement, totals: Integers, noise_rows: float = 0) -> Doubles:
        terms, rows = Wide().decode(totals), [seat.turn for seat in announcement.roster]
        if self.rules.plan.robust == "off":
            return np.asarray(terms[0])
        return robust.plausible_statistics(terms, rows, noise_rows)

    def _next(
        self,
        announcement: Announcement,
        known: Memory,
        news: dict[str, Doubles | Floats],
        refinements: int = 0,
    ) -> Bytes:
        """The news and the next probes or, once there are none, the solution. Raises `ValueError`."""
        return_freed_memory()  # the gaps that the terms leave are too small for the matrices below
        memory = _joined(known, {name: one.astype(np.float32).ravel() for name, one in news.items()})
        estimate, moments = self._estimate(memory), memory["moments"].astype(np.float64)
        rows = [seat.rows for seat in announcement.roster]
        hiding = beside_the_largest(rows) or sum(rows)  # one giver's term is read whole
        allowed = scatter.probes_allowed(moments[0], hiding, self.state.shape.width, self.width)
        for most in allowed[refinements:][:1]:
            counts, by_label = self.task.label_sums(moments, self.width, len(self.model.labels))
            if len(probes := estimate.next_probes(counts, by_label, most)):
                return _packed(news | {"probes": probes})
        front, rest = np.split(moments, [self._gram_span.start])
        statistics = np.concatenate([front, ridge.triangle_of(estimate.sums().gram), rest])
        del memory, estimate  # the solve is when an aggregator needs most memory
        return_freed_memory()
        return self._solved(statistics, True)

    def _solved(self, statistics: Doubles, estimated: bool) -> Bytes:
        model = self.task.solve(self.model, statistics, self.notes.wide, estimated)
        if (
            self.state.progress.step
        ):  # it and the stepped head err on different rows, so their mean beats both
            model = model.averaged_with(self.model)
        parts = model.feature_scaling, model.head, model.outlier_basis, model.wide
        return _packed(dict(zip(SOLUTION, parts, strict=True)))

    def _estimate(self, memory: Memory) -> scatter.Estimate:
        own, plan = self.state.shape.width, self.rules.plan
        return scatter.Estimate(
            *self._by_class(memory["moments"].astype(np.float64)),
            memory["squares"].astype(np.float64),
            random_directions(self.notes.wide, own, plan.seed, self.model.feature_seed),
            memory["axes"].reshape(-1, own),
            memory["probes"].reshape(-1, self.width),
            memory["products"].reshape(-1, self.width),
        )

    def _by_class(self, moments: Doubles) -> tuple[Doubles, Doubles]:
        classes = self.task.classes(len(self.model.labels))
        by_class = moments[1 + classes : self._gram_span.start].reshape(classes, -1)
        return moments[1 : 1 + classes].clip(0), by_class

    @property
    def _gram_span(self) -> slice:
        return ridge.gram_span(self.width, self.task.classes(len(self.model.labels)))

    @property
    def _moments_size(self) -> int:
        whole = self.task.statistics_size(self.width, len(self.model.labels))
        return whole - self.width * (self.width + 1) // 2

    # Every member's side

    def _after(self, known: Memory, notes: HeadNotes, participants: Participants, payload: Bytes) -> State:
        news, state = _unpacked(payload), counting(self.state, participants)
        if tuple(news) != SOLUTION:
            memory, digest = (
                _joined(known, news),
                short_hash(notes.digest, hashlib.sha256(payload.data).digest()),
            )
            if not self._is_an_estimate(memory) or notes.refinements >= scatter.MOST_REFINEMENTS:
                raise Invalid("the head's estimate has the wrong form")
            notes = replace(notes, summed=participants.shard_ids, digest=digest)
            return replace(state, memory=memory, notes=notes).at_stage("refine")
        model = self._received(*news.values())
        state = replace(state, model=model, memory={}, notes=replace(notes, summed=(), restarts=0))
        if state.progress.step:
            return state.at_stage("score")
        state = replace(
            state,
            served=model,
            progress=replace(state.progress, round=state.progress.round + 1, stage="score"),
            attendance=replace(state.attendance, solvers=participants.shard_ids),
            scoring=replace(state.scoring, served_is="solved"),
        )
        return _noting_absence(state, participants)

    def _is_an_estimate(self, memory: Memory) -> bool:
        if tuple(memory) != ESTIMATE:
            return False
        moments, squares, axes, probes, products = (one.size for one in memory.values())
        own, width = self.state.shape.width, self.width
        return (
            (moments, squares) == (self._moments_size, width)
            and not (axes % own or probes % width or products % width)
            and products < probes <= width * width // scatter.FEATURES_PER_PROBE
        )

    def _received(self, scaling: Floats, head: Floats, basis: Floats, wide: Floats) -> Classifier:
        model = self.model
        labels, width = len(model.labels), model.shape.width
        if (
            (scaling.size, head.size) != (2 * width, model.head.size)
            or basis.size not in (0, *range(2 * width, (3 + width) * width, width))
            or wide.size not in (0, labels * self.notes.wide)
        ):
            raise Invalid("the solved head has the wrong form")
        model = model.with_head(head, scaling.reshape(2, width), wide.reshape(labels, wide.size // labels))
        return model.with_outlier_basis(basis.reshape(-1, width))


class TunedStatistics(HeadStatistics):
    """Steps don't move a wide head, so after the last one it is solved again, for the tuned encoder."""

    term_name = "the tuned head's statistics"
    activity = "solving the head again"

    def seats(self, members: Sequence[Member], repeated: bool) -> Roster:
        """A head that lacked a founder's rows would forget what those have taught."""
        are_here = {member.shard_id for member in members}.issuperset(self.state.attendance.founders)
        return roster.of_all_rows(members) if are_here else ()


class HeadRefinement(HeadStatistics):
    """The rows, then their Gram matrix times the latest probes."""

    term_name = "the head's refinements"

    def seats(self, members: Sequence[Member], repeated: bool) -> Roster:
        """Only the rows of the statistics can refine them."""
        seats = roster.of_all_rows(members)
        return seats if sorted(seat.shard_id for seat in seats) == list(self.notes.summed) else ()

    def fits_its_state(self) -> bool:
        return self._is_an_estimate(self.state.memory)

    def size(self, rescoring: bool) -> int:
        return 1 + self._probes.size

    async def term(self, source: TermSource, portion: Portion) -> Doubles:
        arguments = self.model, self.notes.wide, portion.secret, self._probes
        products = await source.checked(
            "refinement", source.learner.ask(ClassifierCalls.gram_products, *arguments)
        )
        return np.append(portion.rows, products)

    def result(self, announcement: Announcement, totals: Integers) -> Bytes:
        memory, total = self.state.memory, self._total(announcement, totals)
        if total[0] < 1:
            raise ValueError("the head's refinement covers no rows")
        products = total[1:] * (memory["moments"][0] / total[0])  # a robust rule may keep other members now
        return self._next(announcement, memory, {"products": products}, self.notes.refinements + 1)

    def applied(self, outcome: Outcome, payload: Bytes) -> State:
        notes = replace(self.notes, refinements=self.notes.refinements + 1)
        return self._after(self.state.memory, notes, outcome.participants, payload)

    def skipped(self, participants: Participants) -> State:
        """If a member came or went, the statistics are summed again."""
        state, notes = self.state, self.notes
        if participants.shard_ids == notes.summed or notes.restarts >= MOST_RESTARTS:
            return super().skipped(participants)
        state = replace(state, memory={}, notes=replace(notes, summed=(), restarts=notes.restarts + 1))
        return state.at_stage("refit" if state.progress.step else "solve")

    @property
    def _probes(self) -> Floats:
        memory = self.state.memory
        return memory["probes"][memory["products"].size :].reshape(-1, self.width)


PLAIN_SUMS: dict[str, type[Sum]] = {
    "solve": HeadStatistics,
    "refine": HeadRefinement,
    "refit": TunedStatistics,
}


def _packed(arrays: dict[str, Doubles | Floats]) -> Bytes:
    packed = msgspec.msgpack.encode({name: one.astype("<f4").tobytes() for name, one in arrays.items()})
    return np.frombuffer(packed, np.uint8)


def _unpacked(payload: Bytes) -> Memory:
    try:
        published = msgspec.msgpack.decode(payload.data, type=Published)
        arrays = {name: np.frombuffer(data, "<f4") for name, data in published.items()}
    except ValueError as error:
        raise Invalid(f"the solved head has the wrong form: {error}") from error
    if not all(np.isfinite(one).all() for one in arrays.values()):
        raise Invalid("the solved head is not finite")
    return arrays


def _joined(known: Memory, news: Memory) -> Memory:
    none = np.zeros(0, np.float32)
    return {name: np.concatenate([known.get(name, none), news.get(name, none)]) for name in ESTIMATE}


def _noting_absence(state: State, participants: Participants) -> State:
    """A head is owed only once, so that a founder that keeps failing can't cause run after run."""
    lacks_rows = not set(state.attendance.founders) <= set(participants.shard_ids)
    return replace(
        state,
        attendance=replace(state.attendance, owed=lacks_rows and not state.heritage.repeats),
        notes=replace(HeadNotes.of(state), lacks_rows=lacks_rows),
    )

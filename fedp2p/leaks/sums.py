"""Sums like those that this member sent, made again from its own rows, and attacked.

The other members' rows are not at hand. Where a sum had more rows than this member can spare for it, the rest
are made up to resemble its own. The reader then knows just what they are like, which favours the attack.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from fedp2p.data.near_copies import Indexes
from fedp2p.leaks import attacks
from fedp2p.model import Doubles, Floats
from fedp2p.privacy.disclosure import SumSize
from fedp2p.tasks.classifier import ridge, scatter
from fedp2p.tasks.classifier.truth import Marks

MOST_ROWS = 10_000  # in a sum that is made again
OWN_SCATTER = 0.2  # of a made-up row's, which lies in no direction of the reference rows
FEWEST_ROUNDS, MOST_ROUNDS = 8, 400
STEP_TRIALS = 6


@dataclass(frozen=True, eq=False)
class Attempt:
    """One attack's scores for some rows, which come as places among the training rows."""

    rows: Indexes
    is_inside: Marks
    scores: Doubles


@dataclass(frozen=True, eq=False)
class Features:
    own: Doubles  # (rows, width)
    marks: Marks  # (rows, labels)
    is_one_label: bool
    directions: Floats  # of the random features
    widened: Callable[[Doubles], Doubles]  # with those


def head_sums(
    rows: Features, own: Doubles, marks: Marks, whole: int, random: np.random.Generator, exact: bool = False
) -> attacks.HeadSums:
    """By the recipe of `HeadStatistics`, for a sum of `whole` rows less its reader's."""
    features, width = rows.widened(own), own.shape[1]
    weights = scatter.row_weights(len(own), None if exact else int(random.integers(2**62)))
    weighted = features * np.sqrt(weights)[:, None]
    gram, counts, by_label = weighted.T @ weighted, weights @ marks, (marks.T * weights) @ features
    classes = marks if rows.is_one_label else np.ones((len(own), 1))
    sizes, by_class = weights @ classes, (classes.T * weights) @ features
    squares = gram.diagonal().copy()
    deviation = 0.0 if exact else scatter.noise_deviation(squares[:width], len(own))
    triangle = ridge.triangle_of(gram[:width, :width])
    noisy = ridge.square_of(scatter.with_noise(triangle, random.standard_normal(triangle.size), deviation))
    axes = scatter.strong_axes(ridge.Sums(sizes, by_class[:, :width], noisy), deviation)
    none = np.zeros((0, len(gram)), np.float32)
    estimate = scatter.Estimate(sizes, by_class, squares, rows.directions, axes, none, none)
    for most in [] if exact else scatter.probes_allowed(whole, len(own), width, len(gram)):
        estimate = estimate.asking(estimate.next_probes(counts, by_label, most))
        estimate = estimate.answered(estimate.unanswered @ gram)
    return attacks.HeadSums(
        rows=estimate.rows,
        mean=by_class.sum(axis=0) / estimate.rows,
        counts=counts,
        by_label=by_label,
        gram=noisy,
        deviation=deviation,
        probes=estimate.probes.astype(np.float64),
        products=estimate.products.astype(np.float64),
    )


def attack_the_head(
    rows: Features, size: SumSize, random: np.random.Generator, exact: bool = False, left_out: bool = False
) -> tuple[list[Attempt], Attempt]:
    """On its Gram matrix, and on its label sums. `left_out`: no candidate is really in it."""
    order = random.permutation(len(rows.own))
    count = min(size.rows, len(order) * 2 // 5)
    inside, outside, reference = np.split(order, [count, count + (len(order) - count) // 2])
    summed = inside[: 0 if left_out else None]
    made_up, their_marks = _like(rows, reference, min(size.rows, MOST_ROWS) - len(summed), random)
    own, marks = np.vstack([rows.own[summed], made_up]), np.vstack([rows.marks[summed], their_marks])
    sums = head_sums(rows, own, marks, size.whole, random, exact)
    asked = np.concatenate([inside, outside])
    known, candidates = rows.widened(rows.own[reference]), rows.widened(rows.own[asked])
    on_labels = attacks.on_label_sums(sums, known, rows.marks[reference], candidates, rows.marks[asked])
    is_inside = np.arange(len(asked)) < count
    on_gram = [Attempt(asked, is_inside, one) for one in attacks.on_the_gram_matrix(sums, known, candidates)]
    return on_gram, Attempt(asked, is_inside, on_labels)


def attack_steps(
    likeness: Doubles, size: SumSize, random: np.random.Generator, noise: float = 0.0, left_out: bool = False
) -> Iterator[Attempt]:
    """One epoch's sums. `likeness` has the products of some rows' gradients, and `noise` is on each value."""
    rounds = min(math.ceil(size.held / size.rows), MOST_ROUNDS)
    for _ in range(STEP_TRIALS):
        order = random.permutation(len(likeness))
        count = min(rounds * size.rows, len(order) // 3)
        asked, reference = np.split(order, [count + len(order) // 3])
        dealt = np.eye(rounds)[np.arange(count) % rounds] * (not left_out)  # (rows inside, rounds)
        with_others = likeness[np.ix_(asked, reference)]
        usual = with_others.mean(axis=1, keepdims=True)
        made_up = random.standard_normal((len(reference), rounds))
        made_up *= np.sqrt((size.rows - dealt.sum(axis=0)) / len(reference))
        matches = (likeness[np.ix_(asked, asked[:count])] - usual) @ dealt + (with_others - usual) @ made_up
        lengths = np.sqrt(likeness.diagonal()[asked].clip(0))
        matches += noise * lengths[:, None] * random.standard_normal(matches.shape)
        if rounds >= FEWEST_ROUNDS:
            scores = attacks.on_steps(matches)
        else:  # too few to show what is usual, so the reference rows do
            chance = np.sqrt(size.rows * with_others.var(axis=1) + (noise * lengths) ** 2)
            scores = matches.max(axis=1) / (chance + 1e-30)
        yield Attempt(asked, np.arange(len(asked)) < count, scores)


def _like(
    rows: Features, reference: Indexes, count: int, random: np.random.Generator
) -> tuple[Doubles, Marks]:
    """Made-up rows, with the reference rows' labels, means and scatter."""
    own, marks = rows.own[reference], rows.marks[reference]
    design = np.column_stack([marks, np.ones(len(own))]).astype(np.float64)
    fitted = design @ np.linalg.solve(design.T @ design + 0.5 * np.eye(design.shape[1]), design.T @ own)
    left = own - fitted
    spectrum, axes = np.linalg.eigh(left.T @ left / len(left))
    spread = np.sqrt((1 - OWN_SCATTER) * spectrum.clip(0) + OWN_SCATTER * spectrum.mean())
    like = random.integers(len(own), size=count)
    return fitted[like] + (random.standard_normal((count, len(spread))) * spread) @ axes.T, marks[like]

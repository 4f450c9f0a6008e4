"""Sums over validation rows that calibrate a model of one label a text.

Which sharpness will be chosen is known only from the total, so each row is counted under all of them.
A sum has four parts: by how much the best score overstates being right, for each sharpness; a
histogram of the rows' distances from the training rows; and, again for each sharpness, a histogram of
scores and the loss.
"""

import math

import numpy as np
from numpy.typing import NDArray

from fedp2p.model import Doubles
from fedp2p.tasks.classifier.scores import routing
from fedp2p.tasks.classifier.scores.calibration import SHARPNESSES, Calibration
from fedp2p.tasks.classifier.scores.metrics import MAX_ROW_LOSS
from fedp2p.tasks.classifier.scores.profile import STRANGE_BELOW, ScoreProfile
from fedp2p.tasks.classifier.scores.routing import Route

FLOORS = np.array([*range(0, 400, 100), *range(400, 900, 20), *range(900, 1000, 10), 995, 998, 999]) / 1000
DISTANCES = np.round(2 ** (np.arange(-64, 49) / 16), 4)  # the edges of the bins
PARTS = np.cumsum(
    [len(SHARPNESSES), len(DISTANCES) - 1, len(SHARPNESSES) * 2 * len(FLOORS), len(SHARPNESSES)]
)
SIZE = int(PARTS[-1])
# Noise falls on every value, so a noisy sum has fewer sharpnesses, wider bins and no scores.
NOISY_STRIDE, NOISY_BIN = 4, 2
NOISY_GAPS = len(SHARPNESSES[::NOISY_STRIDE])
NOISY_SIZE = NOISY_GAPS + (len(DISTANCES) - 1) // NOISY_BIN
# In these, one row moves a noisy sum by at most 1 in L2.
NOISY_UNITS = np.sqrt(2 * np.where(np.arange(NOISY_SIZE) < NOISY_GAPS, NOISY_GAPS, 1))

SHARPNESS_SPREAD = 4  # in steps of SHARPNESSES: how far from 1 it is expected to be, before any row is seen
FEWEST_ROWS = 20  # that can tell how far usual texts lie
ROWS_PER_NOISE = 40
USUAL_SHARE = 0.99
USUAL_SPREADS, HALVING_SPREADS = 2.0, 0.5
SPREADS_TO_NINTH_DECILE = 1.28
# Texts from a few templates lie so close together that one new word would make a text strange.
LEAST_USUAL, LEAST_FAR = 0.5, 0.6


def tally(outputs: NDArray[np.floating], truth: NDArray[np.integer]) -> Doubles:
    """`outputs` is as `Calibration.scores` takes it."""
    logits, total = outputs[:, :-1], np.zeros(SIZE)
    gaps, distances, scores, losses = _parts(total)
    right = logits.argmax(axis=1) == truth
    behind = (logits - logits.max(axis=1, keepdims=True)).astype(np.float32)
    true_behind = behind[np.arange(len(truth)), truth]
    for place, sharpness in enumerate(SHARPNESSES.astype(np.float32)):
        best = 1 / np.exp(behind * sharpness).sum(axis=1, dtype=np.float64)
        gaps[place], scores[place] = (best - right).sum(), routing.histogram(best, right, FLOORS)
        losses[place] = (-np.log(best) - true_behind * sharpness).clip(0, MAX_ROW_LOSS).sum()
    distances += np.bincount(np.searchsorted(DISTANCES[1:-1], outputs[:, -1]), minlength=len(distances))
    return total


def for_noise(total: Doubles) -> Doubles:
    gaps, distances, *_ = _parts(total)
    return np.append(gaps[::NOISY_STRIDE], distances.reshape(-1, NOISY_BIN).sum(axis=1))


def rows_in(total: Doubles) -> float:
    """The most rows that any part speaks for. Infinite if no rows could give it."""
    gaps, distances, scores, losses = _parts(total)
    if min(distances.min(), scores.min(), losses.min()) < 0:
        return math.inf
    counted = max(distances.sum(), scores.sum(axis=(1, 2)).max())
    return float(max(counted, np.abs(gaps).max(), losses.max() / MAX_ROW_LOSS))


def fitted(
    total: Doubles, rows: int, accuracy: float, noise: float = 0.0
) -> tuple[Calibration, tuple[Route, ...]]:
    """The sharpness at which the mean score is the accuracy, or nearer to 1 where rows are few.

    `noise` is the deviation of each count in a noisy sum.
    """
    is_noisy, places = total.size == NOISY_SIZE, np.arange(len(SHARPNESSES))
    if is_noisy:
        gaps, distances = np.interp(places, places[::NOISY_STRIDE], total[:NOISY_GAPS]), total[NOISY_GAPS:]
    else:
        gaps, distances, scores, _ = _parts(total)
    chance = 1 + rows * accuracy * (1 - accuracy) / 2 + NOISY_GAPS * noise * noise  # a gap's variance
    straying = (places - np.searchsorted(SHARPNESSES, 1)) / SHARPNESS_SPREAD
    best = int(np.argmin(gaps * gaps / chance + straying * straying))
    usual, far = _usual_and_far(distances, noise)
    calibration = Calibration(
        rows=rows, sharpness=float(SHARPNESSES[best]), usual_distance=usual, far_distance=far
    )
    return calibration, () if is_noisy else routing.routes(scores[best].clip(0), FLOORS)


def loss(total: Doubles, calibration: Calibration) -> float:
    """The mean, from an exact sum. Only so do models compare, as steps start from a softened head."""
    summed = _parts(total)[-1][np.searchsorted(SHARPNESSES, calibration.sharpness)]
    return float(np.clip(summed / calibration.rows, 0, MAX_ROW_LOSS))


def profile(total: Doubles, calibration: Calibration) -> ScoreProfile:
    """From an exact sum, which knows the few strange rows' scores only as they were before lowering."""
    _, distances, scores, _ = _parts(total)
    strange, usual, far = 0.0, calibration.usual_distance, calibration.far_distance
    if calibration.lowers_strange_texts:
        strange_from = usual + (far - usual) * math.sqrt(1 / STRANGE_BELOW - 1)
        strange = distances.sum() - np.interp(strange_from, DISTANCES[1:], np.cumsum(distances))
    counts = scores[np.searchsorted(SHARPNESSES, calibration.sharpness)].sum(axis=0)
    return ScoreProfile.of_histogram(counts, FLOORS[1:], max(0.0, float(strange)))


def _usual_and_far(counts: Doubles, noise: float) -> tuple[float, float]:
    counts = np.where(counts > 3 * noise, counts, 0)
    below = np.append(0, np.cumsum(counts))
    edges = DISTANCES[:: (len(DISTANCES) - 1) // len(counts)]
    if below[-1] < max(FEWEST_ROWS, ROWS_PER_NOISE * noise):
        return 0.0, 0.0
    median, decile, last = np.interp(np.array([0.5, 0.9, USUAL_SHARE]) * below[-1], below, edges)
    if median <= edges[1] or last >= edges[-2]:  # the model has no measure of distance, or it is off scale
        return 0.0, 0.0
    spread = (decile - median) / SPREADS_TO_NINTH_DECILE
    usual = max(last, median + USUAL_SPREADS * spread)
    far = usual + HALVING_SPREADS * spread
    return round(max(float(usual), LEAST_USUAL), 4), round(max(float(far), LEAST_FAR), 4)


def _parts(total: Doubles) -> tuple[Doubles, Doubles, Doubles, Doubles]:
    """Views, so a change to one is a change to the sum."""
    gaps, distances, scores, losses = np.split(total, PARTS[:-1])
    return gaps, distances, scores.reshape(len(SHARPNESSES), 2, len(FLOORS)), losses

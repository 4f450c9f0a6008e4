"""Prints the test accuracy of the LoRA models that matter: the first on target, the best and the last."""

import json

import numpy as np

from benchmarks.race.rivals.classifier import Classifier, Row
from benchmarks.race.rivals.orders import Orders, given_orders, kept_models

CHUNK_ROWS = 128


def accuracy_unless_below(floor: float, classifier: Classifier, rows: list[Row]) -> float | None:
    """None as soon as too many rows are wrong."""
    right = len(rows)
    for start in range(0, len(rows), CHUNK_ROWS):
        right -= int((~(classifier.margins(rows[start : start + CHUNK_ROWS]) > 0)).sum())
        if right / len(rows) < floor:
            return None
    return right / len(rows)


def curve(orders: Orders) -> list[dict[str, float]]:
    if not (models := kept_models(orders)):
        return []
    *earlier, (weights, round_number, seconds) = models
    classifier = Classifier(orders, remembers=True)
    rows = classifier.read(orders.test)
    classifier.load(weights)
    margins = classifier.margins(rows)
    points = [{"seconds": seconds, "round": round_number, "accuracy": float((margins > 0).mean())}]
    hardest_first = [rows[position] for position in np.argsort(margins)]
    for weights, round_number, seconds in earlier:
        classifier.load(weights)
        floor = min(orders.target, max(point["accuracy"] for point in points))
        if (accuracy := accuracy_unless_below(floor, classifier, hardest_first)) is not None:
            points.insert(-1, {"seconds": seconds, "round": round_number, "accuracy": accuracy})
            if accuracy >= orders.target:
                break
    return points


if __name__ == "__main__":
    print(json.dumps(curve(given_orders())))

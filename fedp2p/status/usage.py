"""Counts what a port answers, for a peer and for `fedp2p serve` alike. It keeps no text."""

import hashlib
import re
import secrets
from bisect import bisect_left
from collections import Counter, OrderedDict
from collections.abc import Callable, Sequence
from itertools import accumulate

from fedp2p.answers import Gist, Predictions
from fedp2p.config.plan import FEW_LABELS
from fedp2p.status.drift import DriftWatch
from fedp2p.status.report import AnswerCounts, Delays, UsageStatus
from fedp2p.tasks.classifier.scores.profile import ScoreProfile

DELAYS_S = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0)
KEPT_MODELS = 2  # a request may still be answered by the version that was just replaced
REMEMBERED_TEXTS = 10_000
COMPARED_CHARS = 1000  # at each end of a text
NUMBERED = re.compile(r"(?<![a-z0-9-])[a-z-]*+[0-9][a-z0-9-]*+")  # times and ids, as a probe may carry

# A version's name is not enough, since a member may fit its own head for it again.
ModelKey = tuple[str, ScoreProfile | None]


class Repeats:
    """Knows the texts that a caller sent lately, by short hashes under a key that dies with the process."""

    def __init__(self) -> None:
        self._key = secrets.token_bytes(16)
        self._seen = OrderedDict[bytes, None]()

    def is_new(self, caller: str, text: str) -> bool:
        """Callers are kept apart, or the figures would tell one whether another had sent a text."""
        if len(text) > 2 * COMPARED_CHARS:
            text = text[:COMPARED_CHARS] + text[-COMPARED_CHARS:]
        words = f"{caller} {NUMBERED.sub('0', text.lower())}".encode(errors="replace")
        digest = hashlib.blake2b(words, key=self._key, digest_size=4).digest()
        is_new, self._seen[digest] = digest not in self._seen, None
        self._seen.move_to_end(digest)
        if len(self._seen) > REMEMBERED_TEXTS:
            self._seen.popitem(last=False)
        return is_new


class _Answered:
    """By one model."""

    def __init__(self, profile: ScoreProfile | None) -> None:
        self.watch, self._repeats = DriftWatch(profile), Repeats()
        self._labels = Counter[str]()
        self._texts = self._unlabelled = self._other_labels = self._low = self._strange = 0

    def note(self, caller: str, text: str, gist: Gist) -> None:
        self._texts += 1
        self._unlabelled += not gist.labels
        self._low += gist.score < self.watch.low_score
        self._strange += gist.strange
        for label in gist.labels:
            # The first to come keep their places, so no count ever falls. Common labels come early.
            if label in self._labels or len(self._labels) < FEW_LABELS:
                self._labels[label] += 1
            else:
                self._other_labels += 1
        if self._repeats.is_new(caller, text):
            self.watch.note(gist.score, gist.strange)

    def counts(self, version: str) -> AnswerCounts:
        return AnswerCounts(
            version=version,
            texts=self._texts,
            low_scoring=self._low,
            strange=self._strange,
            unlabelled=self._unlabelled,
            labels=tuple(self._labels.most_common()),
            other_labels=self._other_labels,
        )


class UsageMeter:
    def __init__(self, on_drift: Callable[[str, bool], None] = lambda version, drifted: None) -> None:
        """`on_drift` is told when a version's flag goes up or down."""
        self._on_drift = on_drift
        self._requests = Counter[int]()
        self._delays, self._seconds = [0] * (len(DELAYS_S) + 1), 0.0
        self._models = OrderedDict[ModelKey, _Answered]()

    def note_request(self, code: int, seconds: float) -> None:
        """Refusals come at once, and would flatter the delays."""
        self._requests[code] += 1
        if code == 200:
            self._delays[bisect_left(DELAYS_S, seconds)] += 1
            self._seconds += seconds

    def note_answers(
        self, caller: str, texts: Sequence[str], gists: Sequence[Gist], scores: Predictions
    ) -> None:
        key = scores.model, scores.profile
        answered = self._models[key] = self._models.get(key) or _Answered(scores.profile)
        self._models.move_to_end(key)
        if len(self._models) > KEPT_MODELS:
            self._models.popitem(last=False)
        had_drifted = answered.watch.drifted
        for text, gist in zip(texts, gists, strict=True):
            answered.note(caller, text, gist)
        if answered.watch.drifted != had_drifted:
            self._on_drift(scores.model, answered.watch.drifted)

    def usage(self, served: ModelKey | None = None) -> UsageStatus:
        """With the figures of the served model or, if that isn't known, of the last one that answered."""
        key = served or next(reversed(self._models), None)
        answered = key and (self._models.get(key) or _Answered(key[1]))
        *within, count = accumulate(self._delays)
        return UsageStatus(
            requests={str(code): times for code, times in sorted(self._requests.items())},
            delays=Delays(count, self._seconds, tuple(zip(DELAYS_S, within, strict=True))),
            answers=answered.counts(key[0]) if key and answered else None,
            drift=answered.watch.report() if answered else None,
        )

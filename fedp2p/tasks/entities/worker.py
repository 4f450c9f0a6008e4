"""A tagger's learner. It trains on pieces, so that a round's work is the same for sentences and documents."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor

from fedp2p.data.dataset import Dataset, split_tags
from fedp2p.data.holdout import split_for_validation
from fedp2p.data.spelling import as_spelt_in
from fedp2p.learner.backbone import Parameters
from fedp2p.learner.batching import BATCH_TOKENS
from fedp2p.learner.encoder.tokens import Tokens
from fedp2p.learner.rows import Rows, turn_positions
from fedp2p.learner.worker import Worker
from fedp2p.model import Doubles, Floats, Model
from fedp2p.privacy.cover import FEWEST_ROWS_OF_A_NAME
from fedp2p.strategies.learner import Holdings, Turn
from fedp2p.tasks.classifier.scores.metrics import Metrics
from fedp2p.tasks.entities.model import Tagger
from fedp2p.tasks.entities.network import TaggerNetwork
from fedp2p.tasks.entities.pieces import Cut, cut, tagged
from fedp2p.tasks.entities.spans import split_spans
from fedp2p.tasks.entities.tagged import Tagged
from fedp2p.tasks.entities.tags import OUTSIDE, tags_of
from fedp2p.tasks.entities.tally import SpanTally
from fedp2p.tasks.entities.thoroughness import SCORED_FROM, thoroughness

LOSS_SCALE = 1 / 32  # so a piece's gradient is about as large as a classified text's
TEXTS_AT_ONCE = 32
UNSCORED, ANY_KIND = -1, -2  # the tags of mere context, and of a rare kind that the model lacks


class TaggerWorker(Worker):
    """A training row's label has a character for each token: its tag among this peer's kinds, plus one."""

    backbone_type = TaggerNetwork
    backbone: TaggerNetwork

    def prepare(
        self,
        texts: Sequence[str],
        labels: Sequence[str],
        extra_rows: int = 0,
        annotates: tuple[str, ...] | None = None,
        groups: Sequence[str] = (),
    ) -> Holdings:
        given = Dataset(list(texts), list(labels), multi_label=True, annotates=annotates, groups=groups)
        counts = given.label_counts()
        self.schema = tuple(counts)
        training, held_back = split_for_validation(given, tick=self.loader.tick)
        self._held_back = given.select(held_back.tolist())
        self._thoroughness = lru_cache(maxsize=1)(partial(thoroughness, given))
        pieces, tags = [], []
        self.loader.begin(len(training))
        for row in training.tolist():
            one = cut(self.backbone.reader, texts[row])
            pieces += one.pieces
            tags += self._tags(one, labels[row])
            self.loader.tick(1)
        self.training = Rows(pieces, tags)
        _ = self.backbone.standardizer
        rare = {kind: (0, 0) for kind, rows in counts.items() if rows < FEWEST_ROWS_OF_A_NAME}
        return Holdings(self.shape(), self.schema, len(pieces), len(held_back), rare=rare)

    def loss(
        self, model: Model, parameters: Parameters, features: Tensor, rows: Rows, random: torch.Generator
    ) -> Tensor:
        """An unmarked word may be of any kind that this peer did not look for."""
        spelling, shared = as_spelt_in(model.schema, self.schema), [UNSCORED, OUTSIDE]
        for kind in self.schema:
            begins = 1 + 2 * model.schema.index(spelling[kind]) if kind in spelling else None
            shared += [begins, begins + 1] if begins else [ANY_KIND] * 2
        own = np.frombuffer("".join(rows.labels).encode("utf-32-le"), np.uint32)
        tags = torch.from_numpy(np.array(shared)[own]).to(features.device)
        logs = parameters.linear(features).log_softmax(1)
        passed_over = logs.new_tensor([1, *np.repeat(1 - self._thoroughness(model.schema), 2)])
        unmarked = (logs + passed_over.log()).logsumexp(1) * (tags == OUTSIDE)
        marked = logs.gather(1, tags.clamp(min=0)[:, None])[:, 0] * (tags > OUTSIDE)
        return -LOSS_SCALE * (unmarked + marked + logs[:, 1:].logsumexp(1) * (tags == ANY_KIND)).sum()

    def score(self, model: Model, sample: Turn | None = None) -> Doubles:
        rows, known = self._held_back, set(as_spelt_in(model.schema, self.schema))
        chosen = turn_positions(sample, len(rows.texts)).tolist() if sample else range(len(rows.texts))
        rows = rows.select([row for row in chosen if known.issuperset(split_tags(rows.labels[row]))])
        annotated = (self._thoroughness(model.schema) >= SCORED_FROM).tolist()
        return SpanTally.of(model.schema, self._tagged(model, rows.texts), rows, annotated).counts

    def scores_on(self, model: Tagger, texts: list[str], labels: list[str], annotated: list[bool]) -> Metrics:
        rows = Dataset(texts, labels, multi_label=True)
        return SpanTally.of(model.schema, self._tagged(model, texts), rows, annotated).metrics(0)

    def _tags(self, text: Cut, entry: str) -> list[str]:
        by_word = tags_of(split_spans(entry), text.words, {kind: n for n, kind in enumerate(self.schema)})
        lengths = [own.stop - own.start for own in text.own]
        by_token = np.repeat(by_word + by_word % 2, np.diff(text.firsts, append=sum(lengths)))
        by_token[text.firsts] = by_word
        parts = zip(text.pieces, text.own, np.split(by_token + 1, np.cumsum(lengths)[:-1]), strict=True)
        padded = (np.pad(tags, (own.start, len(piece) - own.stop)) for piece, own, tags in parts)
        return ["".join(map(chr, one.tolist())) for one in padded]

    def _tagged(self, model: Model, texts: Sequence[str]) -> Iterator[Tagged]:
        backbone, parameters = self.backbone, self.backbone.parameters(model)

        def run(pieces: list[Tokens]) -> Floats:
            self.loader.tick()
            return backbone.chances(parameters, pieces)

        self.loader.begin(len(texts))
        for start in range(0, len(texts), TEXTS_AT_ONCE):
            cuts = [cut(backbone.reader, text) for text in texts[start : start + TEXTS_AT_ONCE]]
            yield from tagged(cuts, BATCH_TOKENS[backbone.device.type], run)
            self.loader.tick(len(cuts))

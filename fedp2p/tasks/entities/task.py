"""Finding entities. No head can be solved for it, so a run is steps alone."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import ClassVar

from fedp2p.config.plan import PlanFlags
from fedp2p.model import Doubles, Model, Shape
from fedp2p.protocol.state.scores import Scores
from fedp2p.protocol.state.task import Scored, Task
from fedp2p.strategies.recipe import Schedule
from fedp2p.tasks.classifier.scores.comparison import worse_on_recorded_scores
from fedp2p.tasks.classifier.scores.metrics import Metrics
from fedp2p.tasks.entities.model import MAX_KINDS, Tagger
from fedp2p.tasks.entities.tags import tag_count
from fedp2p.tasks.entities.tally import SpanTally

PIECE_TOKENS = 128


class Entities(Task):
    worker = "fedp2p.tasks.entities.worker:TaggerWorker"
    model_type = Tagger
    scores_type = Metrics
    noun = "kind"
    fewest_names = 1
    schedule = Schedule(rows_per_round=32, many_rows=20_000, epochs=4, fewest_steps=200, most_epochs=15)
    defaults: ClassVar[PlanFlags] = {"max_length": PIECE_TOKENS, "prompt": ""}

    @property
    def fixed_schema(self) -> tuple[str, ...] | None:
        return self.plan.labels

    def objection(self, schema: Collection[str]) -> str:
        if not schema:
            return "no row has an entity; waiting for a member with some"
        if len(schema) > MAX_KINDS:
            return (
                f"the members have {len(schema):,} kinds, and the limit is {MAX_KINDS}; choose with --labels"
            )
        return ""

    def blank(self, shape: Shape, schema: tuple[str, ...], seed: int) -> Tagger:
        return Tagger.blank(shape, schema)

    def largest_model(self, shape: Shape) -> tuple[int, int]:
        return shape.size(tag_count(MAX_KINDS)), 0

    def tally_size(self, model: Model) -> int:
        return SpanTally(model.schema).counts.size

    def rows_in(self, model: Model, tally: Doubles) -> float:
        right, given, due = SpanTally(model.schema, tally).by_kind
        is_possible = tally.min() >= 0 and (right <= given).all() and (right <= due).all()
        return float(tally[0]) if is_possible else math.inf

    def scored(self, model: Model, total: Doubles, round_number: int) -> Scored | None:
        tally = SpanTally(model.schema, total)
        if round(tally.totals[0]) < 1 or round(tally.by_kind[2].sum()) < 1:
            return None
        return Scored(tally.metrics(round_number), replace(Tagger.of(model), reliability=tally.reliability()))

    def worse_version(self, earlier: Scores, later: Scores) -> str:
        return worse_on_recorded_scores(Metrics.of(earlier), Metrics.of(later))

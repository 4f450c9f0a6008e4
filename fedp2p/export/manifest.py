"""`fedp2p.json` in an export: which version it holds, and what fedp2p needs to run it. Imports no torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import structs

from fedp2p.config.plan import Labels, Plan
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.scores.calibration import Calibration
from fedp2p.tasks.classifier.scores.metrics import Metrics
from fedp2p.tasks.classifier.scores.profile import ScoreProfile
from fedp2p.tasks.entities.model import Reliability, Tagger

FILE, FORMAT = "fedp2p.json", 1
ONNX_FILE, HEAD_FILE = "model.onnx", "head.safetensors"
FAMILIARITY_FILE = "familiarity.npz"  # some servers take every safetensors file for a part of the model


@dataclass(frozen=True)
class ModelCard:
    base_model: str
    federation: str
    metrics: Metrics | None = None
    guarantee: str = ""  # of the model's privacy
    statement: tuple[str, ...] = ()  # of the exporting peer's
    version: str = ""
    round: int = 0
    members: tuple[str, ...] = ()
    epsilon: float | None = None  # spent on the rows of this version, over all versions so far
    text_columns: tuple[str, ...] = ()
    own_head: bool = False  # as in `About`
    scored_on: str = ""  # if `metrics` are of this member's rows alone
    profile: ScoreProfile | None = None


class About(msgspec.Struct, frozen=True, kw_only=True):
    """What is known of a model, wherever it is kept."""

    version: str
    labels: Labels
    calibration: Calibration = Calibration()
    text_columns: tuple[str, ...] = ()
    markup: Literal["strip", "keep"] = "keep"  # as in an export that doesn't say
    metrics: Metrics | None = None  # on the members' validation rows or, for a head of its own, this member's
    round: int = 0
    own_head: bool = False  # it holds one member's rows, which no ε covers
    profile: ScoreProfile | None = None  # that drift is judged by
    entities: Reliability | None = None  # only for a model of entities, whose labels are their kinds


class Agreement(msgspec.Struct, frozen=True, kw_only=True):
    """How near an ONNX graph's answers are to those of `fedp2p predict`."""

    bits: Literal[8, 32]
    texts: int
    stand_ins: bool
    trained_on: int = 0  # of the texts; the model is surer of those, so fewer of their answers change
    same_answers: float
    mean_difference: float  # of each text's largest difference in a score
    largest_difference: float


class Manifest(About, frozen=True, kw_only=True):
    format: int = FORMAT
    members: tuple[str, ...] = ()
    epsilon: float | None = None
    max_tokens: int
    pieces: int = 1
    pooling: Literal["first", "mean", "max", "minmax"] = "first"
    wide: bool = False
    hidden_layers: int = 0
    activation: Literal["relu", "tanh", "gelu"] = "relu"
    familiarity_layer: int | None = None  # the stock model's states that tell a strange text
    agreement: Agreement | None = None

    @classmethod
    def of(cls, card: ModelCard, plan: Plan, model: Classifier | Tagger, max_tokens: int) -> "Manifest":
        calibration = model.calibration if isinstance(model, Classifier) else Calibration()
        thresholds = tuple(calibration.thresholds_for(len(model.schema)).tolist()) * calibration.multi_label
        return cls(
            version=card.version or model.hash[:12],
            labels=model.schema,
            entities=model.reliability if isinstance(model, Tagger) else None,
            calibration=structs.replace(calibration, thresholds=thresholds),
            text_columns=card.text_columns,
            markup=plan.markup,
            metrics=card.metrics and structs.replace(card.metrics.brief(), routing=card.metrics.routing),
            round=card.round,
            members=card.members,
            epsilon=None if card.own_head else card.epsilon,
            own_head=card.own_head,
            profile=card.profile,
            max_tokens=max_tokens,
            pieces=plan.pieces,
            pooling=plan.pooling,
            wide=plan.wide > 0,
            hidden_layers=len(plan.hidden),
            activation=plan.activation,
        )

    def write(self, folder: Path) -> None:
        (folder / FILE).write_bytes(msgspec.json.format(msgspec.json.encode(self)) + b"\n")

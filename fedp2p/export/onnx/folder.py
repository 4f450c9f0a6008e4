"""A trained model as an ONNX folder: in 8 bits if that gives the same answers, and else in 32."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from fedp2p.errors import Failure
from fedp2p.export.card import card_text, write_card
from fedp2p.export.manifest import ONNX_FILE, Agreement, Manifest, ModelCard
from fedp2p.export.onnx.eight_bits import round_to_eight_bits
from fedp2p.export.onnx.graph import ENCODER_SCOPE, trace
from fedp2p.export.onnx.runner import OnnxRunner, padded
from fedp2p.export.tokenizer import read_tokenizer, save_tokenizer
from fedp2p.export.usage import onnx_usage
from fedp2p.learner.backbone import Backbone
from fedp2p.learner.encoder.standardizer import SENTENCES
from fedp2p.model import Floats
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.scores.calibration import Calibration
from fedp2p.tasks.entities.model import Tagger
from fedp2p.tasks.entities.tagged import Tagged
from fedp2p.tasks.entities.tags import runs_of

LEAST_AGREEMENT = 0.99
MOST_MEAN_DIFFERENCE = 0.02
TRACE_TOLERANCE = 0.005
UNFAITHFUL = "this encoder computes something else as an ONNX graph: use --format transformers"
CLEAR_LEAD = 0.1  # of the best score, or over a tag's threshold
Outputs = Floats | list[Tagged]


@dataclass(frozen=True)
class TrialTexts:
    """The texts on which an export is compared with the model."""

    texts: Sequence[str]
    predict: Callable[[Sequence[str]], Outputs]
    stand_ins: bool = False  # unlike real rows, these are mostly toss-ups, which any rounding tips
    trained_on: int = 0


def export_onnx(
    backbone: Backbone,
    model: Classifier | Tagger,
    folder: Path,
    card: ModelCard,
    trial: TrialTexts,
    bits: Literal[8, 32] | None = None,
) -> list[Agreement]:
    """Returns the agreement of each form that was tried. The last of them was written."""
    manifest = Manifest.of(card, backbone.plan, model, backbone.max_tokens)
    folder.mkdir(parents=True, exist_ok=True)
    save_tokenizer(backbone.reader.tokenizer, backbone.max_tokens, folder)
    reader, graph = read_tokenizer(folder, manifest), trace(backbone, model)
    whole = graph.SerializeToString()

    def outputs(written: bytes, texts: Sequence[str]) -> Outputs:
        runner = OnnxRunner(written, reader, manifest)
        return runner.tagged(texts) if manifest.entities else runner.probabilities(texts)

    _check_trace(partial(outputs, whole), manifest, trial)
    expected, tried = trial.predict(trial.texts), []
    for width in [bits] if bits else [8, 32]:
        written = whole
        if width == 8:
            sentences = [reader.tokens(text)[: manifest.max_tokens] for text in SENTENCES]
            round_to_eight_bits(graph, ENCODER_SCOPE, padded(sentences))
            written = graph.SerializeToString()
        same, differences = _compared(outputs(written, trial.texts), expected, manifest, trial.stand_ins)
        tried.append(_agreement(8 if width == 8 else 32, same, differences, trial))
        if is_close(tried[-1]):
            break
    if tried[-1].bits == 32 and tried[-1].mean_difference > TRACE_TOLERANCE:
        raise Failure(UNFAITHFUL)
    (folder / ONNX_FILE).write_bytes(written)
    manifest = structs.replace(manifest, agreement=tried[-1])
    manifest.write(folder)
    write_card(folder, card_text(card, backbone.plan, model.schema, onnx_usage(manifest)))
    return tried


def is_close(agreement: Agreement) -> bool:
    return agreement.same_answers >= LEAST_AGREEMENT and agreement.mean_difference <= MOST_MEAN_DIFFERENCE


def _check_trace(outputs: Callable[[Sequence[str]], Outputs], manifest: Manifest, trial: TrialTexts) -> None:
    """A trace fixes whatever Python decided from its example, and padding leaks into some encoders."""
    texts = [*SENTENCES[:8], " ".join(SENTENCES * 2)]
    try:
        alike = bool(
            _compared(outputs(texts), trial.predict(texts), manifest, False)[1].max() <= TRACE_TOLERANCE
        )
    except Exception:  # ONNX Runtime's errors have no common class
        alike = False
    if not alike:
        raise Failure(UNFAITHFUL)


def _compared(
    scores: Outputs, expected: Outputs, manifest: Manifest, stand_ins: bool
) -> tuple[NDArray[np.bool_], Floats]:
    """For each text: whether its answer is the same, and the largest difference in a score."""
    if isinstance(scores, list) or isinstance(expected, list):
        pairs = [(one.chances, other.chances) for one, other in zip(scores, expected, strict=True)]
        alike = [runs_of(one.argmax(axis=1)) == runs_of(other.argmax(axis=1)) for one, other in pairs]
        return np.array(alike), np.array([np.abs(one - other).max(initial=0) for one, other in pairs])
    same = manifest.calibration.chosen(scores) == manifest.calibration.chosen(expected)
    if stand_ins:
        same |= _toss_ups(expected, manifest.calibration)
    return same.all(axis=1), np.abs(scores - expected).max(axis=1)


def _agreement(
    bits: Literal[8, 32], same: NDArray[np.bool_], differences: Floats, trial: TrialTexts
) -> Agreement:
    return Agreement(
        bits=bits,
        texts=len(same),
        stand_ins=trial.stand_ins,
        trained_on=trial.trained_on,
        same_answers=float(same.mean()),
        mean_difference=float(differences.mean()),
        largest_difference=float(differences.max()),
    )


def _toss_ups(scores: Floats, calibration: Calibration) -> NDArray[np.bool_]:
    if calibration.multi_label:
        return np.asarray(np.abs(scores - calibration.thresholds_for(scores.shape[1])) < CLEAR_LEAD / 2)
    shares = scores / scores.sum(axis=1, keepdims=True)
    return np.asarray(shares > shares.max(axis=1, keepdims=True) - CLEAR_LEAD)

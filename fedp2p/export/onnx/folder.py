"""A trained model as an ONNX folder: in 8 bits if that gives the same answers, and else in 32."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from fedp2p.errors import Failure
from fedp2p.export.card import card_text
from fedp2p.export.manifest import ONNX_FILE, Agreement, Manifest, ModelCard
from fedp2p.export.onnx.eight_bits import round_to_eight_bits
from fedp2p.export.onnx.graph import ENCODER_SCOPE, trace
from fedp2p.export.onnx.runner import OnnxRunner, padded
from fedp2p.export.tokenizer import read_tokenizer, save_tokenizer
from fedp2p.export.usage import onnx_usage
from fedp2p.learner.encoder.standardizer import SENTENCES
from fedp2p.model import Floats
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.network import ClassifierNetwork
from fedp2p.tasks.classifier.scores.calibration import Calibration

LEAST_AGREEMENT = 0.99
MOST_MEAN_DIFFERENCE = 0.02
TRACE_TOLERANCE = 0.005
UNFAITHFUL = "this encoder computes something else as an ONNX graph: use --format transformers"
CLEAR_LEAD = 0.1  # of the best score, or over a tag's threshold


@dataclass(frozen=True)
class TrialTexts:
    """The texts on which an export is compared with the model."""

    texts: Sequence[str]
    predict: Callable[[Sequence[str]], Floats]
    stand_ins: bool = False  # unlike real rows, these are mostly toss-ups, which any rounding tips
    trained_on: int = 0


def export_onnx(
    backbone: ClassifierNetwork,
    model: Classifier,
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
    _check_trace(OnnxRunner(whole, reader, manifest), trial)
    expected, tried = trial.predict(trial.texts), []
    for width in [bits] if bits else [8, 32]:
        written = whole
        if width == 8:
            sentences = [reader.tokens(text)[: manifest.max_tokens] for text in SENTENCES]
            round_to_eight_bits(graph, ENCODER_SCOPE, padded(sentences))
            written = graph.SerializeToString()
        scores = OnnxRunner(written, reader, manifest).probabilities(trial.texts)
        tried.append(_agreement(8 if width == 8 else 32, scores, expected, model.calibration, trial))
        if is_close(tried[-1]):
            break
    if tried[-1].bits == 32 and tried[-1].mean_difference > TRACE_TOLERANCE:
        raise Failure(UNFAITHFUL)
    (folder / ONNX_FILE).write_bytes(written)
    manifest = structs.replace(manifest, agreement=tried[-1])
    manifest.write(folder)
    text = card_text(card, backbone.plan, model.labels, onnx_usage(manifest))
    (folder / "README.md").write_text(text, encoding="utf-8")
    return tried


def is_close(agreement: Agreement) -> bool:
    return agreement.same_answers >= LEAST_AGREEMENT and agreement.mean_difference <= MOST_MEAN_DIFFERENCE


def _check_trace(runner: OnnxRunner, trial: TrialTexts) -> None:
    """A trace fixes whatever Python decided from its example, and padding leaks into some encoders."""
    texts = [*SENTENCES[:8], " ".join(SENTENCES * 2)]
    try:
        alike = np.allclose(runner.probabilities(texts), trial.predict(texts), atol=TRACE_TOLERANCE, rtol=0)
    except Exception:  # ONNX Runtime's errors have no common class
        alike = False
    if not alike:
        raise Failure(UNFAITHFUL)


def _agreement(
    bits: Literal[8, 32], scores: Floats, expected: Floats, calibration: Calibration, trial: TrialTexts
) -> Agreement:
    same = calibration.chosen(scores) == calibration.chosen(expected)
    if trial.stand_ins:
        same |= _toss_ups(expected, calibration)
    differences = np.abs(scores - expected).max(axis=1)
    return Agreement(
        bits=bits,
        texts=len(scores),
        stand_ins=trial.stand_ins,
        trained_on=trial.trained_on,
        same_answers=float(same.all(axis=1).mean()),
        mean_difference=float(differences.mean()),
        largest_difference=float(differences.max()),
    )


def _toss_ups(scores: Floats, calibration: Calibration) -> NDArray[np.bool_]:
    if calibration.multi_label:
        return np.asarray(np.abs(scores - calibration.thresholds_for(scores.shape[1])) < CLEAR_LEAD / 2)
    shares = scores / scores.sum(axis=1, keepdims=True)
    return np.asarray(shares > shares.max(axis=1, keepdims=True) - CLEAR_LEAD)

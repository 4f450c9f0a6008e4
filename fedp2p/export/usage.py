"""A card's section on use: code that runs the export without fedp2p, and how near its scores are."""

from dataclasses import dataclass

from fedp2p.config.plan import Plan
from fedp2p.export.manifest import FILE, HEAD_FILE, ONNX_FILE, Agreement, Manifest
from fedp2p.export.vector_code import vector_code
from fedp2p.tasks.classifier.scores.calibration import Calibration

SAME = "Its scores are those of `fedp2p predict`."
SAME_BUT_FOR_STRANGE = (
    "Its labels and scores are those of `fedp2p predict`, except that the pipeline can't lower the scores of "
    "a text unlike all training rows. `fedp2p.load` and `fedp2p serve` do that with this folder too."
)
THRESHOLDS = f"A text has each tag whose score reaches its entry in `calibration.thresholds` of `{FILE}`."
STOCK_CODE = """\
from transformers import pipeline

classify = pipeline("text-classification", folder)
print(classify("A sentence to label.", truncation=True{top_k}))
"""
OWN_HEAD_CODE = """\
import torch
from safetensors.torch import load_file
from transformers import AutoModel, AutoTokenizer

tokenizer, encoder = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)
head = load_file(f"{{folder}}/{head_file}")


{vector}


@torch.no_grad()
def classify(text):
    {steps}
    return {{encoder.config.id2label[n]: float(score) for n, score in enumerate(scores)}}


print(classify("A sentence to label."))
"""
ENTITIES_CODE = """\
from transformers import pipeline

find = pipeline("token-classification", folder, {options})
print(find("A sentence with entities."))
"""
SAME_SPANS = (
    "In a text of up to {tokens} tokens, it finds the spans that `fedp2p predict` does. It joins the "
    "pieces of a longer text in its own way, and without `stride` it reads only the first. Its scores are "
    "not calibrated, and it leaves out the doubtful words that `fedp2p redact` removes."
)
ONNX_TAGS_CODE = """\
import json
import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy as np
import onnxruntime
from tokenizers import Tokenizer

kinds = json.load(open(f"{{folder}}/{manifest}", encoding="utf-8"))["labels"]
tags = ["O", *(f"{{place}}-{{kind}}" for kind in kinds for place in "BI")]
tokenizer = Tokenizer.from_file(f"{{folder}}/tokenizer.json")
session = onnxruntime.InferenceSession(f"{{folder}}/{graph}")


def tag(text):
    piece = tokenizer.encode(text)
    assert len(piece) <= {tokens}, "cut a long text into pieces first"
    inputs = {{"input_ids": np.array([piece.ids]), "attention_mask": np.array([piece.attention_mask])}}
    best = session.run(["scores"], inputs)[0][0].argmax(1)
    return [(start, end, tags[one]) for (start, end), one in zip(piece.offsets, best) if end]


print(tag("A sentence with entities."))
"""
ONNX_CODE = """\
import json
import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy as np
import onnxruntime
from tokenizers import Tokenizer

labels = json.load(open(f"{{folder}}/{manifest}", encoding="utf-8"))["labels"]
options = json.load(open(f"{{folder}}/tokenizer_config.json", encoding="utf-8"))
tokenizer = Tokenizer.from_file(f"{{folder}}/tokenizer.json")
tokenizer.encode_special_tokens = options["split_special_tokens"]
tokenizer.enable_truncation(options["model_max_length"], direction=options["truncation_side"])
tokenizer.enable_padding()
session = onnxruntime.InferenceSession(f"{{folder}}/{graph}")


def classify(text):
    first = tokenizer.encode(text)
    rows = {rows}
    inputs = {{
        "input_ids": np.array([row.ids for row in rows]),
        "attention_mask": np.array([row.attention_mask for row in rows]),
    }}
    return dict(zip(labels, session.run(["scores"], inputs)[0][0].tolist()))


print(classify("A sentence to label."))
"""


@dataclass(frozen=True)
class Usage:
    front_matter: tuple[str, ...]
    code: str
    notes: tuple[str, ...]


def stock_usage(calibration: Calibration) -> Usage:
    front = ("library_name: transformers", "pipeline_tag: text-classification")
    code = STOCK_CODE.format(top_k=", top_k=None" * calibration.multi_label)
    nearness = SAME_BUT_FOR_STRANGE if calibration.lowers_strange_texts else SAME
    return Usage(front, code, _notes(nearness, calibration))


def entities_options(strategy: str, max_tokens: int) -> str:
    """The arguments under which the stock pipeline finds the same spans, and reads a long text whole."""
    return f'aggregation_strategy="{strategy}", stride={max_tokens // 5}'


def entities_usage(strategy: str, max_tokens: int) -> Usage:
    front = ("library_name: transformers", "pipeline_tag: token-classification")
    code = ENTITIES_CODE.format(options=entities_options(strategy, max_tokens))
    return Usage(front, code, (SAME_SPANS.format(tokens=max_tokens),))


def own_head_usage(plan: Plan, calibration: Calibration) -> Usage:
    functional, last = "torch.nn.functional", len(plan.hidden)
    steps = ['x = (vector(text) - head["centre"]) * head["scale"]']
    if plan.wide:
        steps += [f"x = {functional}.layer_norm(x, x.shape, eps=1e-12)"]
    for layer in range(last):
        steps += [f'x = {functional}.{plan.activation}(head["{layer}.weight"] @ x + head["{layer}.bias"])']
    steps += [
        f'wide = torch.cat([x, {functional}.gelu(head["random"] @ x)])' if plan.wide else "",
        f'logits = head["{last}.weight"] @ {"wide" if plan.wide else "x"} + head["{last}.bias"]',
        f"scores = logits.{'sigmoid()' if calibration.multi_label else 'softmax(0)'}",
    ]
    if calibration.lowers_strange_texts:
        usual, span = calibration.usual_distance, calibration.far_distance - calibration.usual_distance
        steps += [
            'x, main = (x - head["usual"][0]) * head["usual"][1], head["usual"][2:]',
            "distance = (x - main.T @ (main @ x)).square().mean().sqrt()  # from the training rows",
            f"scores = scores / (1 + ((distance - {usual:.6g}).relu() / {span:.6g}) ** 2)",
        ]
    body = "\n    ".join(filter(None, steps))
    code = OWN_HEAD_CODE.format(head_file=HEAD_FILE, vector=vector_code(plan), steps=body)
    return Usage(("library_name: transformers",), code, _notes(SAME, calibration))


def onnx_usage(manifest: Manifest) -> Usage:
    assert manifest.agreement is not None
    if manifest.entities:
        code = ONNX_TAGS_CODE.format(manifest=FILE, graph=ONNX_FILE, tokens=manifest.max_tokens)
        whole = "`fedp2p.load` and `fedp2p serve` read texts of any length with it, and give whole entities"
        return Usage(
            ("library_name: onnx",),
            code,
            (f"The graph tags each token. {whole}. {in_words(manifest.agreement)}.",),
        )
    if manifest.pieces == 1:
        rows, batch = "[first]", "a batch of texts"
    else:
        rows, batch = f"[first, *first.overflowing][:{manifest.pieces}]", "the pieces of one text"
    code = ONNX_CODE.format(manifest=FILE, graph=ONNX_FILE, rows=rows)
    nearness = f"The graph takes {batch}, padded on the right. {in_words(manifest.agreement)}."
    return Usage(("library_name: onnx",), code, _notes(nearness, manifest.calibration))


def in_words(agreement: Agreement) -> str:
    texts = "stand-in texts, toss-ups aside" if agreement.stand_ins else "texts"
    flattery = f". It trained on {agreement.trained_on:,} of these texts, and agrees less often on new ones"
    return (
        f"In {agreement.bits} bits, it answers as `fedp2p predict` does for {agreement.same_answers:.1%} of "
        f"{agreement.texts:,} {texts}. Scores differ by {agreement.mean_difference:.4f} on average, and "
        f"{agreement.largest_difference:.4f} at most{flattery if agreement.trained_on else ''}"
    )


def _notes(nearness: str, calibration: Calibration) -> tuple[str, ...]:
    return (nearness, THRESHOLDS) if calibration.multi_label else (nearness,)

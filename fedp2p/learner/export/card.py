"""The README.md of an exported model."""

import json
import string

from fedp2p.algorithms.metrics import Metrics
from fedp2p.config.plan import FEW_LABELS, Plan
from fedp2p.learner.export.vector_code import vector_code
from fedp2p.learner.settings import ModelCard

HEAD_FILE = "head.safetensors"
TUNING = {
    "head": "The encoder is unchanged: only the head was trained.",
    "lora": "LoRA adapters were trained on the top layers, and are merged into the weights.",
    "full": "Every weight was trained.",
}
STOCK_CODE = """\
from transformers import pipeline

classify = pipeline("text-classification", folder)
print(classify("A sentence to label.", truncation=True))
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
    x = vector(text){widening}{hidden_layers}
    scores = (head["{hidden}.weight"] @ x + head["{hidden}.bias"]).softmax(0)
    return {{encoder.config.id2label[n]: float(score) for n, score in enumerate(scores)}}


print(classify("A sentence to label."))
"""
WIDENING_CODE = """
    x = torch.nn.functional.layer_norm((x - head["centre"]) * head["scale"], x.shape, eps=1e-12)
    x = torch.cat([x, torch.nn.functional.gelu(head["random"] @ x)])"""
HIDDEN_LAYERS_CODE = """
    for layer in range({hidden}):
        x = torch.nn.functional.{activation}(head[f"{{layer}}.weight"] @ x + head[f"{{layer}}.bias"])"""


def card_text(card: ModelCard, plan: Plan, labels: tuple[str, ...], *, stock: bool) -> str:
    front = ["library_name: transformers", "pipeline_tag: text-classification"][: 2 if stock else 1]
    if card.base_model.count("/") == 1 and not card.base_model.startswith((".", "/", "~")):
        front.append(f"base_model: {json.dumps(card.base_model)}")
    hidden_layers = HIDDEN_LAYERS_CODE.format(hidden=len(plan.hidden), activation=plan.activation)
    code = OWN_HEAD_CODE.format(
        head_file=HEAD_FILE,
        vector=vector_code(plan),
        widening=WIDENING_CODE if plan.wide else "",
        hidden_layers=hidden_layers if plan.hidden else "",
        hidden=len(plan.hidden),
    )
    sections = [
        "\n".join(["---", *front, "---"]),
        f"# Text classifier of the federation {_as_text(card.federation)}",
        f"Trained with fedp2p from {_as_text(card.base_model)}. {TUNING[plan.tune]}",
        "## Labels",
        "\n".join(f"- {_as_text(label)}" for label in labels[:FEW_LABELS]),
        *([f"`id2label` in `config.json` lists all {len(labels):,}."] if len(labels) > FEW_LABELS else []),
        "## Use",
        "Set `folder` to this folder's path.",
        f"```python\n{STOCK_CODE if stock else code}```",
        *(_scores(card.metrics) if card.metrics else []),
        "## Privacy",
        card.guarantee,
        "The peer that exported it said this of its own rows. Other members' statements may differ.",
        "\n".join(f"- {note}" for note in card.statement),
        "## Limits",
        "The model repeats the judgements of whoever labelled its rows, and may fail on other kinds of text.",
    ]
    return "\n\n".join(sections) + "\n"


def _scores(metrics: Metrics) -> list[str]:
    table = [
        "| | Accuracy | Macro-F1 |",
        "|---|---|---|",
        f"| This model | {metrics.accuracy:.1%} | {metrics.macro_f1:.1%} |",
        f"| Always the commonest label | {metrics.majority_accuracy:.1%} | {metrics.majority_macro_f1:.1%} |",
    ]
    return [
        "## Scores",
        f"On {metrics.rows:,} rows that the peers held back from training.",
        "\n".join(table),
    ]


def _as_text(name: str) -> str:
    """Names come from users and other peers. As character references, their signs can't be markup."""
    signs = set(string.punctuation) - set("/,")
    shown = "".join(char if char.isprintable() else " " for char in name)
    inert = [
        char not in signs or (char in "-_." and shown[place - 1 : place].isalnum())
        for place, char in enumerate(shown)
    ]
    return "".join(char if safe else f"&#{ord(char)};" for char, safe in zip(shown, inert, strict=True))

"""The README.md of an exported model."""

import json
import shutil
import string
from pathlib import Path

from fedp2p.config.plan import FEW_LABELS, Plan
from fedp2p.export.manifest import FILE, ModelCard
from fedp2p.export.usage import Usage
from fedp2p.tasks.classifier.scores.metrics import Metrics

TUNING = {
    "head": "The encoder is unchanged: only the head was trained.",
    "lora": "LoRA adapters were trained, and are merged into the weights.",
    "full": "Every weight was trained.",
}
OWN_HEAD = (
    "Its head was fitted on the rows of the member that exported it, and its weights and scores can give "
    "those rows away. No differential privacy covers that head, even under `--epsilon`, so guard this folder "
    "as you do the rows."
)
WORDS_ONLY = (
    "The model was trained on the words of its texts. Of an email, pass the subject, a line break and the "
    "decoded body. Of HTML, pass the visible text, without tags, styles or scripts. `fedp2p serve` and "
    "`fedp2p.load` do this themselves, and the code above does not."
)


def write_card(folder: Path, text: str) -> None:
    """After the weights, which get its mode, as safetensors ignores the umask."""
    (path := folder / "README.md").write_text(text, encoding="utf-8")
    for weights in folder.glob("*.safetensors"):
        shutil.copymode(path, weights)


def card_text(card: ModelCard, plan: Plan, labels: tuple[str, ...], usage: Usage) -> str:
    front = list(usage.front_matter)
    if card.base_model.count("/") == 1 and not card.base_model.startswith((".", "/", "~")):
        front.append(f"base_model: {json.dumps(card.base_model)}")
    kind = "Entity finder" if plan.task == "entities" else "Text classifier"
    sections = [
        "\n".join(["---", *front, "---"]),
        f"# {kind} of the federation {_as_text(card.federation)}",
        f"Trained with fedp2p from {_as_text(card.base_model)}. {TUNING[plan.tune]}",
        *_origin(card),
        "## Labels",
        "\n".join(f"- {_as_text(label)}" for label in labels[:FEW_LABELS]),
        *([f"`{FILE}` lists all {len(labels):,}."] if len(labels) > FEW_LABELS else []),
        "## Use",
        "Set `folder` to this folder's path.",
        f"```python\n{usage.code}```",
        *usage.notes,
        *([WORDS_ONLY] if plan.markup == "strip" else []),
        *(_scores(card.metrics, card.scored_on) if card.metrics else []),
        "## Privacy",
        *([OWN_HEAD, "What follows is of the shared model under that head."] if card.own_head else []),
        card.guarantee,
        "The peer that exported it said this of its own rows. Other members' statements may differ.",
        "\n".join(f"- {note}" for note in card.statement),
        "## Limits",
        "The model repeats the judgements of whoever labelled its rows, and may fail on other kinds of text.",
    ]
    return "\n\n".join(sections) + "\n"


def _origin(card: ModelCard) -> list[str]:
    members, columns = (", ".join(map(_as_text, names)) for names in (card.members, card.text_columns))
    sentences = [
        card.version and f"This is version {_as_text(card.version)}.",
        members and f"It was trained on the rows of {members}.",
        len(card.text_columns) > 1 and f"Its texts are the columns {columns}, joined with a space.",
    ]
    return [" ".join(sentence for sentence in sentences if isinstance(sentence, str) and sentence)]


def _scores(metrics: Metrics, scored_on: str) -> list[str]:
    stated = metrics.stated
    if metrics.micro_f1 is not None:
        table = [
            "| Micro-F1 | Macro-F1 |",
            "|---|---|",
            f"| {stated('micro_f1')} | {stated('macro_f1')} |",
        ]
    else:
        baseline = f"{stated('majority_accuracy')} | {stated('majority_macro_f1')}"
        table = [
            "| | Accuracy | Macro-F1 |",
            "|---|---|---|",
            f"| This model | {stated('accuracy')} | {stated('macro_f1')} |",
            f"| Always the commonest label | {baseline} |",
        ]
    routes = [
        f"{one.share:.1%} of them scored {one.score:.6g} or more, and {one.accuracy:.1%} of those were right."
        for one in metrics.routing
    ]
    held_back = f"On {stated('rows')} rows that the peers held back from training."
    if metrics.of_spans:
        held_back += " Only exact spans count."
    if scored_on:
        held_back = f"On {stated('rows')} of the exporting member's own rows, by {scored_on}."
    if metrics.margins:
        held_back += (
            " The counts carry noise for privacy. Each margin holds in 99 of 100 draws of that noise, "
        )
        held_back += "and a score that it swamps is withheld."
    return ["## Scores", held_back, "\n".join(table), *dict.fromkeys(routes)]


def _as_text(name: str) -> str:
    """Names come from users and other peers. As character references, their signs can't be markup."""
    signs = set(string.punctuation) - set("/,")
    shown = "".join(char if char.isprintable() else " " for char in name)
    inert = [
        char not in signs or (char in "-_." and shown[place - 1 : place].isalnum())
        for place, char in enumerate(shown)
    ]
    return "".join(char if safe else f"&#{ord(char)};" for char, safe in zip(shown, inert, strict=True))

"""An export's tokenizer, which adds the prompt and cuts a text just as training did."""

import json
from pathlib import Path

from fedp2p.learner.classifier import Classifier


def save_tokenizer(classifier: Classifier, folder: Path) -> None:
    tokenizer = classifier.reader.tokenizer
    tokenizer.backend.save(str(folder / "tokenizer.json"))
    config = tokenizer.roles | {
        # This class takes tokenizer.json as it is. A family's own would rebuild it from defaults.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "attention_mask"],
        "model_max_length": classifier.max_tokens,
        "truncation_side": tokenizer.truncation_side,
        "split_special_tokens": tokenizer.backend.encode_special_tokens,
    }
    if tokenizer.options().get("add_prefix_space"):
        config["add_prefix_space"] = True
    (folder / "tokenizer_config.json").write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")

"""An export's tokenizer, which adds the prompt and cuts a text just as training did. Imports no torch."""

import json
from pathlib import Path

from tokenizers import Tokenizer

from fedp2p.export.manifest import Manifest
from fedp2p.learner.encoder.tokenizer import FolderTokenizer
from fedp2p.learner.encoder.tokens import TextReader

FILE, CONFIG_FILE = "tokenizer.json", "tokenizer_config.json"


def save_tokenizer(tokenizer: FolderTokenizer, max_tokens: int, folder: Path) -> None:
    (folder / FILE).write_text(tokenizer.backend.to_str(pretty=True), encoding="utf-8")
    config = tokenizer.roles | {
        # This class takes tokenizer.json as it is. A family's own would rebuild it from defaults.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "attention_mask"],
        "model_max_length": max_tokens,
        "truncation_side": tokenizer.truncation_side,
        "split_special_tokens": tokenizer.backend.encode_special_tokens,
    }
    if tokenizer.options().get("add_prefix_space"):
        config["add_prefix_space"] = True
    (folder / CONFIG_FILE).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")


def read_tokenizer(folder: Path, manifest: Manifest) -> TextReader:
    config = json.loads((folder / CONFIG_FILE).read_bytes())
    backend = Tokenizer.from_str((folder / FILE).read_text(encoding="utf-8"))
    backend.no_padding()
    backend.no_truncation()
    backend.encode_special_tokens = bool(config.get("split_special_tokens"))
    tokenizer = FolderTokenizer(backend, {}, config.get("truncation_side", "right"))
    return TextReader(tokenizer, manifest.max_tokens, pieces=manifest.pieces)

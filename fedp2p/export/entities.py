"""A model of entities as a standard Hugging Face folder, and what runs such a folder."""

from collections.abc import Sequence
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import torch
import transformers

from fedp2p.errors import Failure
from fedp2p.export.card import card_text, write_card
from fedp2p.export.encoder import encoder_state, folded
from fedp2p.export.manifest import Manifest, ModelCard
from fedp2p.export.onnx.runner import padded
from fedp2p.export.tokenizer import read_tokenizer, save_tokenizer
from fedp2p.export.usage import entities_usage
from fedp2p.learner.batching import BATCH_TOKENS
from fedp2p.learner.encoder.standardizer import SENTENCES
from fedp2p.learner.encoder.tokens import TextReader, Tokens
from fedp2p.learner.stock.loading import LOCAL
from fedp2p.model import Floats
from fedp2p.tasks.entities.model import Tagger
from fedp2p.tasks.entities.network import TaggerNetwork
from fedp2p.tasks.entities.pieces import aggregation_for, cut, tagged
from fedp2p.tasks.entities.tagged import Tagged
from fedp2p.tasks.entities.tags import tag_names

TOLERANCE = 0.005
NO_STOCK_CLASS = "no stock transformers class tags tokens as this encoder does here: use --format onnx"


def export_tagger(backbone: TaggerNetwork, model: Tagger, folder: Path, card: ModelCard) -> None:
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    manifest = Manifest.of(card, backbone.plan, model, backbone.max_tokens)
    folder.mkdir(parents=True, exist_ok=True)
    _stock_model(backbone, model).save_pretrained(folder)
    save_tokenizer(backbone.reader.tokenizer, backbone.max_tokens, folder)
    reader = read_tokenizer(folder, manifest)
    rows = [reader.tokens(text) for text in SENTENCES[:8]]
    expected = backbone.chances(backbone.parameters(model), rows, afresh=True)
    if not np.allclose(StockTagger(folder, reader, backbone.device).chances(rows), expected, 0, TOLERANCE):
        raise Failure(NO_STOCK_CLASS)
    manifest.write(folder)
    usage = entities_usage(aggregation_for(reader.tokenizer), backbone.max_tokens)
    write_card(folder, card_text(card, backbone.plan, model.schema, usage))


def _stock_model(backbone: TaggerNetwork, model: Tagger) -> Any:
    config = transformers.AutoConfig.from_pretrained(backbone.folder, trust_remote_code=False)
    config.id2label = dict(enumerate(tag_names(model.schema)))
    config.label2id = {tag: place for place, tag in config.id2label.items()}
    config.name_or_path, config.tokenizer_class = "", None  # tokenizer_config.json names it
    if backbone.depth < backbone.architecture.depth:
        config.num_hidden_layers = backbone.depth
    parameters, scaling = backbone.parameters(model), backbone.standardizer
    weight, bias = folded((parameters.head[:, :-1], parameters.head[:, -1]), scaling.centre, scaling.scale)
    try:
        with torch.device("meta"):
            kind: Any = transformers.AutoModelForTokenClassification
            stock = kind.from_config(config, dtype=torch.float32, trust_remote_code=False)
        below = encoder_state(backbone, parameters.weights, stock.base_model)
        state = {f"{stock.base_model_prefix}.{name}": tensor for name, tensor in below.items()}
        head = {"classifier.weight": weight.float().contiguous(), "classifier.bias": bias.float()}
        stock.load_state_dict(state | head, assign=True)
    except (ValueError, RuntimeError):  # it has none, or one with more layers
        raise Failure(NO_STOCK_CLASS) from None
    return stock


class StockTagger:
    def __init__(self, folder: Path, reader: TextReader, device: torch.device) -> None:
        transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
        self._reader, self._device, self._lock = reader, device, Lock()
        stock = transformers.AutoModelForTokenClassification.from_pretrained(
            folder, dtype=torch.float32, use_safetensors=True, **LOCAL
        )
        self._stock = stock.to(device).eval()

    def tagged(self, texts: Sequence[str]) -> list[Tagged]:
        return tagged(
            [cut(self._reader, text) for text in texts], BATCH_TOKENS[self._device.type], self.chances
        )

    def chances(self, rows: list[Tokens]) -> Floats:
        ids, mask = (torch.from_numpy(one).to(self._device) for one in padded(rows).values())
        with self._lock, torch.no_grad():
            ids = ids.where(mask.bool(), self._stock.config.pad_token_id or 0)
            logits = self._stock(input_ids=ids, attention_mask=mask).logits
        return np.asarray(logits[mask.bool()].softmax(1).cpu().numpy())

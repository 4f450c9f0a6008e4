"""The classifier that the other systems federate. It runs in their environments, which lack fedp2p.

python -m benchmarks.race.trainer try MODEL TUNE RATE TRAIN VALIDATION    one epoch, then probabilities
python -m benchmarks.race.trainer predict MODEL TUNE WEIGHTS FILE
"""

import json
import random
import sys
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

LABELS = ["0", "1"]
MAX_TOKENS = 256
BATCH_ROWS = 16
LORA_RANK = 8
LORA_LAYERS = 2  # from the top; the backward pass ends there
BFLOAT16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text()  # where fedp2p uses it too
ATTENTION = "eager" if BFLOAT16 else "sdpa"  # the quicker of the two


class Trainer:
    def __init__(self, model: str, tune: str) -> None:
        torch.manual_seed(0)
        torch.set_flush_denormal(True)
        self._tune = tune
        self._tokenizer = AutoTokenizer.from_pretrained(model)
        self.network = AutoModelForSequenceClassification.from_pretrained(
            model, num_labels=len(LABELS), attn_implementation=ATTENTION
        )
        if tune == "lora":
            self.network = _with_adapters(self.network)
        self._trained = [weight for weight in self.network.parameters() if weight.requires_grad]

    def weights(self) -> list[np.ndarray]:
        return [weight.detach().numpy() for weight in self._trained]

    def load(self, arrays: list[np.ndarray]) -> None:
        for weight, array in zip(self.weights(), arrays, strict=True):
            weight[...] = array

    def train_epoch(self, file: str, rate: float) -> int:
        """The number of rows."""
        rows = self._read(file)
        random.shuffle(rows)
        if self._tune == "lora":  # batches of like length need little padding
            rows.sort(key=lambda row: len(row["input_ids"]))
        batches = _in_batches(rows)
        random.shuffle(batches)
        optimizer = torch.optim.AdamW(self._trained, lr=rate, fused=True)
        self.network.train()
        for batch in batches:
            with torch.autocast("cpu", torch.bfloat16, enabled=BFLOAT16):
                loss = self.network(**self._tokenizer.pad(batch, return_tensors="pt")).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        return len(rows)

    @torch.no_grad()
    @torch.autocast("cpu", torch.bfloat16, enabled=BFLOAT16)
    def probabilities(self, file: str) -> list[list[float]]:
        rows = self._read(file)
        order = np.argsort([len(row["input_ids"]) for row in rows])
        self.network.eval()
        logits = [
            self.network(**self._tokenizer.pad(batch, return_tensors="pt")).logits
            for batch in _in_batches([rows[position] for position in order])
        ]
        return torch.cat(logits).float().softmax(1)[order.argsort()].tolist()

    def _read(self, file: str) -> list[dict]:
        rows = json.loads(Path(file).read_bytes())
        ids = self._tokenizer([row["text"] for row in rows], truncation=True, max_length=MAX_TOKENS).input_ids
        return [
            {"input_ids": tokens, "labels": LABELS.index(row["label"])}
            for tokens, row in zip(ids, rows, strict=True)
        ]


def _in_batches(rows: list[dict]) -> list[list[dict]]:
    return [rows[start : start + BATCH_ROWS] for start in range(0, len(rows), BATCH_ROWS)]


def _with_adapters(network: torch.nn.Module) -> torch.nn.Module:
    from peft import LoraConfig, get_peft_model

    depth = network.config.num_hidden_layers
    top = "|".join(map(str, range(depth - LORA_LAYERS, depth)))
    matrices = rf".*layer\.({top})\..*\.(._lin|out_lin|lin\d|query|key|value|dense)"
    config = LoraConfig(task_type="SEQ_CLS", r=LORA_RANK, lora_alpha=2 * LORA_RANK, target_modules=matrices)
    return get_peft_model(network, config)


if __name__ == "__main__":
    command, model_name, tuning, *words = sys.argv[1:]
    trainer = Trainer(model_name, tuning)
    if command == "try":
        trainer.train_epoch(words[1], float(words[0]))
    else:
        trainer.load(list(np.load(words[0]).values()))
    print(json.dumps(trainer.probabilities(words[-1])))

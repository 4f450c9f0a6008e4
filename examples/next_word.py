"""Next-word prediction: low-rank adapters on the top two layers of a frozen DistilGPT-2.

fedp2p peer --task examples/next_word.py --data texts.csv
"""

import csv

import torch
from torch import nn
from transformers import AutoModelForCausalLM, AutoTokenizer

from fedp2p.task import Score, TorchTask

PRETRAINED = "distilbert/distilgpt2"
TOKENS = 8  # read of each text, so that a trial on a CPU takes minutes; raise it for real use


class Adapted(nn.Module):
    def __init__(self, frozen, rank=8):
        super().__init__()
        inputs, outputs = frozen.weight.shape
        self.frozen, self.down = frozen, nn.Linear(inputs, rank, bias=False)
        self.up = nn.Parameter(torch.zeros(rank, outputs))

    def forward(self, states):
        return self.frozen(states) + self.down(states) @ self.up


class NextWord(TorchTask):
    scores = (Score("perplexity", "lower", of_mean="exp"), Score("accuracy", "higher"))
    rate, epochs = 5e-3, 1

    def module(self):
        self.tokenizer = AutoTokenizer.from_pretrained(PRETRAINED)
        model = AutoModelForCausalLM.from_pretrained(
            PRETRAINED, embd_pdrop=0.0, attn_pdrop=0.0, resid_pdrop=0.0
        )
        model.requires_grad_(False)
        for block in model.transformer.h[-2:]:
            block.attn.c_attn, block.mlp.c_proj = Adapted(block.attn.c_attn), Adapted(block.mlp.c_proj)
        return model

    def rows(self, path):
        with path.open(encoding="utf-8-sig", newline="") as file:
            for row in csv.DictReader(file):
                tokens = self.tokenizer.encode(row["text"].strip(), truncation=True, max_length=TOKENS)
                if tokens:
                    yield torch.tensor([self.tokenizer.bos_token_id, *tokens])

    def loss(self, module, rows):
        return self.measure(module, rows)["loss"]

    def measure(self, module, rows):
        tokens = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1)
        states = module.transformer(tokens[:, :-1].clamp(min=0), use_cache=False).last_hidden_state
        real = tokens[:, 1:] >= 0  # logits cost the most, so padding gets none
        logits, targets = module.lm_head(states[real]), tokens[:, 1:][real]
        losses = nn.functional.cross_entropy(logits, targets, reduction="none")
        return {
            "loss": losses.sum() / len(rows),
            "perplexity": losses,
            "accuracy": logits.argmax(1) == targets,
        }

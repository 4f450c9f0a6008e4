"""The questions that only transformers can answer. `asking.py` runs this as a program."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import torch
from transformers.models.auto import configuration_auto, modeling_auto

from fedp2p.errors import BadInput
from fedp2p.learner.encoder.architecture import Architecture
from fedp2p.learner.encoder.fast import FastEncoder
from fedp2p.learner.encoder.tokens import TextReader, Tokens
from fedp2p.learner.stock.loading import brief, load_model, load_tokenizer
from fedp2p.learner.stock.recorded import SENTENCES, content_key, vectors_agree
from fedp2p.machine.resources import exit_with_parent

RECORDED_VALUES = 4  # of each vector


def kind(family: str) -> str:
    if family in modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES:
        return "decoder"
    if family in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES:
        return "encoder"
    if family in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        return "decoder"
    return "other" if family in configuration_auto.CONFIG_MAPPING else "unknown"


def tokenizer_refusal(folder: str) -> str:
    """Empty if the tokenizer can be used."""
    try:
        load_tokenizer(Path(folder))
    except BadInput as refusal:
        return str(refusal)
    return ""


@torch.no_grad()
def difference(folder: str) -> str:
    """What the fast path gives that transformers doesn't. Empty if they agree."""
    fast = FastEncoder(Path(folder), None, torch.device("cpu"), bfloat16=False)
    rows, stock_rows = (
        list(map(TextReader(tokenizer, fast.architecture.max_tokens).tokens, SENTENCES))
        for tokenizer in (fast.tokenizer, load_tokenizer(Path(folder)))
    )
    if not all(map(np.array_equal, rows, stock_rows)):
        return "token ids"
    pooled = {pooling: fast.pool(fast.pretrained.tensors, rows, pooling) for pooling in ("first", "mean")}
    del fast  # before transformers loads the weights again
    for pooling, theirs in _stock_vectors(folder, rows).items():
        if not vectors_agree(pooled[pooling], theirs):
            return "vectors"
    return ""


def record(folder: str) -> str:
    """An entry of `RECORDS`."""
    reader = TextReader(load_tokenizer(Path(folder)), Architecture.read(Path(folder)).max_tokens)
    vectors = _stock_vectors(folder, list(map(reader.tokens, SENTENCES)))["mean"]
    values = vectors[:, :RECORDED_VALUES].double().round(decimals=6)
    return repr({content_key(Path(folder)): values.tolist()})


def _stock_vectors(folder: str, rows: list[Tokens]) -> dict[str, torch.Tensor]:
    model = load_model(Path(folder))
    states = [model(torch.from_numpy(row).long()[None]).last_hidden_state[0] for row in rows]
    pooled = {"first": [one[0] for one in states], "mean": [one.mean(0) for one in states]}
    return {pooling: torch.stack(vectors) for pooling, vectors in pooled.items()}


def reply(question: str, subject: str) -> dict[str, str]:
    answer = {one.__name__: one for one in (kind, tokenizer_refusal, difference, record)}[question]
    try:
        return {"answer": answer(subject)}
    except Exception as error:  # transformers raises errors of every kind
        return {"error": brief(error)}


if __name__ == "__main__":
    exit_with_parent()
    torch.set_num_threads(1)
    print("\n" + json.dumps(reply(*sys.argv[1:])), flush=True)
    os._exit(0)

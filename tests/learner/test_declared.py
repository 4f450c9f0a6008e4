import json

import pytest

from fedp2p.errors import BadInput
from fedp2p.learner.encoder.declared import declared_settings

POOLING, LENGTH, PROMPTS = (
    "1_Pooling/config.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
)
TOKENIZER = "tokenizer_config.json"
PROMPTED = {PROMPTS: {"prompts": {"classification": "c: "}}}


def pooling_in(path):
    return {"modules.json": [{"type": "models.Transformer"}, {"type": "models.Pooling", "path": path}]}


def filled(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return folder


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, {}),
        ({POOLING: {"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True}}, {"pooling": "mean"}),
        ({POOLING: {"pooling_mode_cls_token": True, "include_prompt": True}}, {"pooling": "first"}),
        ({POOLING: {"pooling_mode_cls_token": True, "pooling_mode_max_tokens": True}}, {"pooling": "mean"}),
        ({POOLING: {"pooling_mode": "lasttoken"}}, {"pooling": "mean"}),
        (pooling_in("pool") | {"pool/config.json": {"pooling_mode": ["max"]}}, {"pooling": "max"}),
        ({LENGTH: {"max_seq_length": 128}}, {"max_length": 128}),
        ({LENGTH: {"max_seq_length": 8192}}, {"max_length": 512}),
        ({LENGTH: {}, TOKENIZER: {"model_max_length": 384}}, {"max_length": 384}),
        ({"modules.json": [], TOKENIZER: {"model_max_length": 10**30}}, {"max_length": 512}),
        ({LENGTH: {"max_seq_length": 128}, TOKENIZER: {"model_max_length": 512}}, {"max_length": 128}),
        ({TOKENIZER: {"model_max_length": 512}}, {}),  # no sentence-transformers model
        (PROMPTED | {POOLING: {"pooling_mode": "mean", "include_prompt": False}}, {"pooling": "mean"}),
        (PROMPTED | {POOLING: {"include_prompt": True}}, {"prompt": "c: "}),
        ({LENGTH: {"max_seq_length": None}, PROMPTS: {"prompts": None}}, {}),
        ({PROMPTS: {"prompts": {"query": "q: "}, "default_prompt_name": None}}, {}),
        ({PROMPTS: {"prompts": {"query": "q: "}, "default_prompt_name": "query"}}, {"prompt": "q: "}),
        (
            {PROMPTS: {"prompts": {"query": "q: ", "Classification": "c: "}, "default_prompt_name": "query"}},
            {"prompt": "c: "},
        ),
    ],
)
def test_what_an_encoder_declares(files, expected, tmp_path):
    assert declared_settings(filled(tmp_path, files)) == expected


@pytest.mark.parametrize(
    ("files", "field"),
    [
        ({"modules.json": b"{"}, "pooling"),
        ({POOLING: b"[" * 100_000}, "pooling"),
        (pooling_in("../elsewhere"), "pooling"),
        (pooling_in("a\0b"), "pooling"),
        (pooling_in("absent"), "pooling"),
        ({LENGTH: {}, TOKENIZER: {"model_max_length": "long"}}, "max_length"),
        ({LENGTH: {"max_seq_length": "long"}}, "max_length"),
        ({PROMPTS: {"prompts": {"classification": "x" * 201}}}, "prompt"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_a_bad_file_is_refused_unless_a_flag_replaces_it(files, field, tmp_path):
    with pytest.raises(BadInput, match=rf"\.json.*or give --{field.replace('_', '-')}$"):
        declared_settings(filled(tmp_path, files))
    assert declared_settings(tmp_path, given={field}) == {}

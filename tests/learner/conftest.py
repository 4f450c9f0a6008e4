"""Small encoders of each family, and a made-up task."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from tokenizers import ByteLevelBPETokenizer

from fedp2p.config.plan import Plan
from fedp2p.learner import backbone as classifier
from fedp2p.learner.encoder import pretrained
from fedp2p.learner.process.channel import SharedCounters
from fedp2p.learner.settings import LearnerSettings
from fedp2p.learner.worker import worker_for
from fedp2p.tasks.choice import built_in_task
from fedp2p.tasks.classifier import ridge
from fedp2p.tasks.classifier.model import Classifier

TINY_BERT = "google/bert_uncased_L-2_H-128_A-2"
WORDS = {
    "food": ["bread", "soup", "cheese", "rice", "cake"],
    "sport": ["tennis", "football", "hockey", "golf", "rugby"],
    "weather": ["rain", "snow", "wind", "fog", "thunder"],
}
SENTENCES = [
    "{}",
    "More {} today!",
    "We talked about {} for hours.",
    "Nobody here expected so much {} this late in the year, did they?",
    "{} again",
    "I like {}, I think",
]


@pytest.fixture(autouse=True)
def float32_everywhere(monkeypatch):
    """Tolerances here are those of float32, whatever this processor offers."""
    monkeypatch.setattr(classifier, "has_fast_bfloat16", lambda _: False)
    monkeypatch.setattr(classifier, "has_fast_int8", lambda _: False)


@pytest.fixture(autouse=True)
def notes_apart(tmp_path_factory, monkeypatch):
    """Verdicts on made-up encoders stay out of the user's folder."""
    monkeypatch.setattr(pretrained, "notes_folder", lambda: tmp_path_factory.getbasetemp() / "notes")


@pytest.fixture(scope="session")
def task():
    rows = [
        (sentence.format(word), label)
        for label, words in WORDS.items()
        for word, sentence in itertools.product(words, SENTENCES)
    ]
    return SimpleNamespace(
        texts=[row[0] for row in rows], labels=[row[1] for row in rows], names=tuple(WORDS)
    )


@pytest.fixture(scope="session")
def tiny_bert():
    return pretrained.locate(TINY_BERT)


@pytest.fixture(scope="session")
def folders(tmp_path_factory, task, tiny_bert):
    """Random encoders, deep enough that LoRA leaves a layer frozen."""
    pairs = ByteLevelBPETokenizer()
    specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    pairs.train_from_iterator(task.texts, vocab_size=400, special_tokens=specials, show_progress=False)
    vocabulary = tmp_path_factory.mktemp("vocabulary")
    pairs.save_model(str(vocabulary))
    # transformers 5.0 would not lower-case where the folder is silent
    tokenizers = {
        "bert": transformers.BertTokenizer.from_pretrained(tiny_bert, do_lower_case=True),
        "distilbert": transformers.DistilBertTokenizer.from_pretrained(tiny_bert, do_lower_case=True),
        "roberta": transformers.RobertaTokenizer.from_pretrained(vocabulary),
    }
    size = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2, "intermediate_size": 24}
    configs = {
        "bert": transformers.BertConfig(**size),
        "distilbert": transformers.DistilBertConfig(dim=16, n_layers=4, n_heads=2, hidden_dim=24),
        "roberta": transformers.RobertaConfig(**size, vocab_size=400, max_position_embeddings=66),
    }
    size |= {"vocab_size": 400, "pad_token_id": 1}
    ends = {"bos_token_id": 0, "cls_token_id": 0, "eos_token_id": 2, "sep_token_id": 2}
    configs |= {
        "mpnet": transformers.MPNetConfig(**size),
        "modernbert": transformers.ModernBertConfig(**size, **ends, local_attention=8),
        "deberta-v2": transformers.DebertaV2Config(
            **size,
            relative_attention=True,
            pos_att_type=["p2c", "c2p"],
            share_att_key=True,
            conv_kernel_size=3,
        ),
        "albert": transformers.AlbertConfig(**size, embedding_size=8),
        "convbert": transformers.ConvBertConfig(**size, embedding_size=16),
    }
    torch.manual_seed(0)
    made = {}
    for family, config in configs.items():
        made[family] = tmp_path_factory.mktemp(family)
        encoder = transformers.AutoModelForMaskedLM.from_config(config)
        for weight in encoder.parameters():  # fresh biases and norms are constant, and would hide mistakes
            weight.data += 0.2 * torch.randn_like(weight)
        encoder.save_pretrained(made[family])
        tokenizers.get(family, tokenizers["roberta"]).save_pretrained(made[family])
    return made


@pytest.fixture
def worker(folders):
    def make(family="distilbert", *, folder=None, cache=None, device="cpu", **plan):
        settings = LearnerSettings(cache, device)
        return worker_for(
            built_in_task(Plan(**{"wide": 0, **plan})),
            folder or folders[family],
            family,
            settings,
            SharedCounters(),
        )

    return make


@pytest.fixture
def trained(task):
    """A model as if part-way through training: a solved head, and every value moved a little."""

    def make(learner, wide=0):
        blank = Classifier.blank(learner.prepare(task.texts, task.labels).shape, task.names)
        model = ridge.solve(blank, learner.statistics(blank))
        if wide:
            weights = np.random.default_rng(1).normal(0, 0.5, (len(task.names), wide)).astype(np.float32)
            model = model.with_head(model.head, model.feature_scaling, weights)
        noise = np.random.default_rng(0).normal(0, 0.02, model.values.size)
        return model.with_values((model.values + noise).astype(np.float32))

    return make

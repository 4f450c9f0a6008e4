"""A tagger on real tokenizers and encoders: offsets, pieces, training and both exports."""

import re
from random import Random

import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from fedp2p import load
from fedp2p.config.plan import draft
from fedp2p.data.options import Reading
from fedp2p.errors import Failure
from fedp2p.experiment.simulation.clock import run_in_virtual_time
from fedp2p.experiment.simulation.real import RealLearner
from fedp2p.export.entities import export_tagger
from fedp2p.export.manifest import About, ModelCard
from fedp2p.export.onnx.folder import TrialTexts, export_onnx
from fedp2p.learner.encoder.pretrained import RecordedEncoder
from fedp2p.serving.served import Servable
from fedp2p.serving.version import TaggerRunner
from fedp2p.strategies.learner import Turn
from fedp2p.tasks.entities.model import Tagger
from fedp2p.tasks.entities.pieces import aggregation_for, cut, tagged
from fedp2p.tasks.entities.spans import Span, join_spans, split_spans
from fedp2p.tasks.entities.task import Entities
from fedp2p.tasks.rows import sample_rows
from tests.harness.world import World

KINDS = ("date", "place")
CARD = ModelCard("an encoder", "default")
AWKWARD = "Café 😀 in Zu\u0308rich,\r\n\r\n👩‍👩‍👧  on 2016. 東京\tend"
ROWS, TEST = (sample_rows(Reading(task="entities"), test=test) for test in (False, True))


@pytest.fixture(scope="module")
def encoders(folders, tmp_path_factory):
    """With a deep one, whose top layers are left out. Its tokenizer is SentencePiece's kind."""
    letters = {"▁", *"".join([*TEST.texts, AWKWARD]).replace(" ", "")}
    pieces = ["<s>", "<pad>", "</s>", "<unk>", *sorted(letters), "▁2016.", "▁2016", "▁the", "▁on", "er"]
    backend = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=3))
    backend.normalizer = normalizers.NFKC()
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    backend.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), trim_offsets=False)
    folder = tmp_path_factory.mktemp("sentencepiece")
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>").save_pretrained(folder)
    size = {"hidden_size": 16, "num_hidden_layers": 8, "num_attention_heads": 2, "intermediate_size": 24}
    torch.manual_seed(0)
    config = transformers.XLMRobertaConfig(**size, vocab_size=len(pieces), initializer_range=0.3)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    return folders | {"sentencepiece": folder}


@pytest.fixture
def tagger(worker, encoders):
    """A runner of a model with random values, which finds many entities."""

    def make(family, **plan):
        learner = worker(family, folder=encoders[family], **{"task": "entities", "markup": "keep", **plan})
        blank, random = Tagger.blank(learner.shape(), KINDS), np.random.default_rng(0)
        values = random.normal(0, 0.05, blank.values.size).astype(np.float32)
        values[learner.shape().body :] *= 10
        about = About(version="1", labels=KINDS, entities=blank.reliability)
        servable = Servable(about, learner.task.plan, RecordedEncoder("", None), blank.with_values(values))
        return TaggerRunner(learner.backbone, servable)

    return make


def spans_of(predictor, texts):
    return [
        [(one.start, one.end, one.label) for one in answer.entities] for answer in predictor.predict(texts)
    ]


@pytest.mark.parametrize("family", ["bert", "roberta", "sentencepiece"])
def test_offsets_are_characters_of_the_text_as_given(tagger, family):
    runner = tagger(family)
    words = cut(runner.backbone.reader, AWKWARD).words
    for word in ("Café", "😀", "Zu\u0308rich", "2016", "end"):
        start = AWKWARD.index(word)
        starts = {first + len(AWKWARD[first:end]) - len(AWKWARD[first:end].lstrip()) for first, end in words}
        assert start in starts and start + len(word) in words[:, 1], word
    (spans,) = spans_of(runner.predictor(), [AWKWARD])
    assert spans and all(AWKWARD[start:end] == AWKWARD[start:end].strip() != "" for start, end, _ in spans)
    assert all(one[1] <= other[0] for one, other in zip(spans, spans[1:], strict=False))  # noqa: RUF007


def test_a_word_is_read_whatever_symbol_or_control_character_touches_it(tagger):
    text, reader = "rain😀 ☑snow golf\0cake soup\x85wind", tagger("bert").backbone.reader
    read = [text[start:end] for start, end in cut(reader, text).words]
    assert read == ["rain", "😀", "☑", "snow", "golf", "cake", "soup", "wind"]


@pytest.mark.parametrize("count", [0, 1, 30, 31, 48, 49, 500])
def test_a_long_text_is_read_whole_in_pieces_that_overlap(tagger, count):
    reader = tagger("bert", max_length=32).backbone.reader
    text = " ".join(Random(count).choices(["rain", "snow", "soup", "golf", "cake"], k=count))
    one = cut(reader, text)
    (echo,) = tagged([one], 64, lambda pieces: np.concatenate(pieces)[:, None].astype(np.float32))
    assert echo.chances[:, 0].tolist() == reader.tokenizer.backend.encode(text, add_special_tokens=False).ids
    assert max(map(len, one.pieces)) <= 32 and (len(one.pieces) == 1) == (count <= 30)
    assert all(own.start > 3 for own in one.own[1:])
    assert all(len(piece) - own.stop > 3 for piece, own in zip(one.pieces[:-1], one.own, strict=False))


def test_the_gradient_is_that_of_the_spans_wherever_the_pieces_part(worker):
    """At a blank model, a tag's bias has the gradient of its chance less its count."""
    text = "rain in new york " * 40
    spans = [Span(*found.span(), "place") for found in re.finditer("new york", text)]
    learner = worker("bert", task="entities", max_length=16)
    held = learner.prepare([text], [join_spans(spans)], annotates=("all",))
    model = Tagger.blank(held.shape, KINDS)
    model = model.with_values(0 * model.values)
    gradient = learner.gradient(model, Turn(0, 0, held.training_rows))
    biases = gradient[held.shape.body :].reshape(5, -1)[:, -1]
    counts = 160 * (0.2 - 0.2 * biases / biases[1])
    assert held.training_rows > 10 and counts == pytest.approx([80, 0, 0, 40, 40], abs=0.01)


@pytest.mark.parametrize("family", ["bert", "distilbert", "roberta", "sentencepiece", "deberta-v2"])
def test_the_stock_pipeline_finds_the_same_spans(tagger, family, tmp_path):
    runner = tagger(family)
    export_tagger(runner.backbone, runner.model, tmp_path, CARD)
    reader = runner.backbone.reader
    texts = [text for text in TEST.texts if len(cut(reader, text).pieces) == 1 and text.isascii()][:12]
    stock = transformers.pipeline(
        "token-classification", str(tmp_path), aggregation_strategy=aggregation_for(reader.tokenizer)
    )
    ours = spans_of(runner.predictor(), texts)
    assert sum(map(len, ours)) > 20
    for text, own, found in zip(texts, ours, stock(texts), strict=True):
        # A random model also tags tokens that are a space, or that share a character with the next.
        theirs = [(one["start"], one["end"], one["entity_group"]) for one in found]
        theirs = [
            (a + len(text[a:b]) - len(text[a:b].lstrip()), a + len(text[a:b].rstrip()), c)
            for a, b, c in theirs
        ]
        theirs = [one for one in theirs if one[0] < one[1]]
        apart = [one for one in theirs if sum(one[0] < b and a < one[1] for a, b, _ in theirs) == 1]
        assert set(apart) <= set(own) <= set(theirs)
    assert stock.model.config.num_hidden_layers == (6 if family == "sentencepiece" else 4)
    long = [AWKWARD * 12]
    assert spans_of(load(tmp_path), long) == spans_of(runner.predictor(), long)
    exec(
        (tmp_path / "README.md").read_text().split("```")[1].removeprefix("python"), {"folder": str(tmp_path)}
    )


@pytest.mark.parametrize("family", ["sentencepiece", "modernbert"])
def test_an_onnx_export_finds_the_same_spans(tagger, family, tmp_path):
    runner, texts = tagger(family), [*TEST.texts[:8], AWKWARD * 12]
    tried = export_onnx(runner.backbone, runner.model, tmp_path, CARD, TrialTexts(texts, runner.tagged), 32)
    assert tried[-1].same_answers == 1
    assert spans_of(load(tmp_path), texts) == spans_of(runner.predictor(), texts)
    exec(
        (tmp_path / "README.md").read_text().split("```")[1].removeprefix("python"), {"folder": str(tmp_path)}
    )


def test_an_encoder_whose_stock_class_has_another_head_is_refused(tagger, tmp_path):
    runner = tagger("modernbert")
    with pytest.raises(Failure, match="use --format onnx"):
        export_tagger(runner.backbone, runner.model, tmp_path, CARD)


@pytest.mark.parametrize("mode", ["aggregate", "gossip"])
def test_members_that_each_mark_some_kinds_learn_all_of_them_through_a_crash(worker, tiny_bert, mode):
    flags = {"task": "entities", "mode": mode, "epochs": 8, "rate": 0.01}
    world = World(draft(flags), min_peers=3)
    world.task_for = Entities
    for place, kinds in enumerate([{"date"}, {"place"}, {"amount", "order"}]):
        stray = next(row for row, tags in enumerate(ROWS.tags()) if "date" in tags and row % 3 != place)
        labels = [
            join_spans(one for one in split_spans(entry) if one.label in kinds) for entry in ROWS.labels
        ]
        labels[stray] = ROWS.labels[stray]  # which must not pass for a search for dates
        if place == 0:
            labels[1] = labels[2] = join_spans([Span(0, 3, "dtae")])
        learner = worker(folder=tiny_bert, **flags)
        world.shape = learner.shape()
        rows = [row for row in range(len(labels)) if row % 3 != place]
        held = learner.prepare([ROWS.texts[row] for row in rows], [labels[row] for row in rows])
        world.add_host(RealLearner(learner, held, Random(place)))

    async def to_the_end():
        for host in world.hosts:
            host.start()
        await world.until(lambda: world.hosts[0].round > 5)
        assert not world.hosts[0].state.done
        world.hosts[0].crash()
        world.hosts[0].start()
        await world.until(lambda: world.settled)
        return world.hosts[0].state

    state = run_in_virtual_time(to_the_end())
    assert "dtae" not in state.served.schema
    assert state.is_version and world.hosts[0].boots == 2
    scores = learner.scores_on(state.served, TEST.texts, TEST.labels, [True] * 4)
    # Had a member's silence counted against the others' kinds, two votes in three would be for none.
    assert len(scores.classes) == 4 and min(one.recall for one in scores.classes) > 0.5
    assert scores.micro_f1 > 0.7 and state.served.reliability.entities > 0

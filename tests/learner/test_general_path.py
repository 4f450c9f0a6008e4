"""Encoders that transformers runs, and the check that sends a covered one there."""

import ast
import json
import shutil
from unittest.mock import Mock

import numpy as np
import pytest
import torch
import transformers

from fedp2p.errors import BadInput
from fedp2p.learner import backbone as classifier
from fedp2p.learner import opening
from fedp2p.learner.encoder import forward, pretrained
from fedp2p.learner.encoder.tokens import TextReader
from fedp2p.learner.stock import answers, asking, recorded, verdict
from fedp2p.learner.stock.general import GeneralEncoder
from fedp2p.strategies.learner import Turn

CPU = torch.device("cpu")
TEXTS = ["Hi", "We talked about rain for hours.", "", "snow " * 20]
TURN = Turn(0, 0, 24)


def changed(folder, copy, file="config.json", **fields):
    shutil.copytree(folder, copy)
    (copy / file).write_text(json.dumps(json.loads((copy / file).read_text()) | fields))
    return copy


def path_of(folder):
    return type(opening.open_encoder(folder, "", None, CPU, bfloat16=False)).__name__


@pytest.mark.parametrize("family", ["modernbert", "deberta-v2", "albert", "convbert"])
@torch.no_grad()
def test_a_batch_equals_transformers_on_each_row_alone(family, folders):
    encoder = GeneralEncoder(folders[family], None, CPU, False)
    stock = transformers.AutoModel.from_pretrained(folders[family])
    rows = list(map(TextReader(encoder.tokenizer, 32).tokens, TEXTS))
    states = [stock(torch.from_numpy(row).long()[None]).last_hidden_state[0] for row in rows]
    expected = torch.stack([torch.cat([one.amin(0), one.amax(0)]) for one in states])
    torch.testing.assert_close(
        encoder.pool(encoder.pretrained.tensors, rows, "minmax"), expected, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(
    ("family", "tune", "keeps_states"),
    [
        ("modernbert", "lora", True),
        ("deberta-v2", "lora", True),
        ("albert", "lora", False),
        ("modernbert", "full", False),
    ],
)
def test_the_gradient_is_the_slope_of_the_loss(family, tune, keeps_states, worker, trained, tmp_path):
    learner = worker(family, tune=tune, cache=tmp_path)
    model = trained(learner)
    assert any(tmp_path.rglob("states-2/*.records")) == keeps_states
    texts = ["We talked about rain for hours.", "golf"]
    learner.prepare(texts, ["weather", "sport"])
    gradient = learner.gradient(model, Turn(0, 0, 2))
    gradient[model.shape.body :] = 0
    step = 1e-3 * gradient / np.linalg.norm(gradient)
    targets = 0.9 * np.eye(3)[[2, 1]] + 0.1 / 3
    up, down = (
        -(targets * np.log(learner.predict(model.with_values(model.values + one), texts))).sum() / 2
        for one in (step, -step)
    )
    assert (up - down) / 2 == pytest.approx(gradient @ step, rel=0.05)


def test_only_the_top_layers_are_adapted_or_run_again(folders, worker, trained, monkeypatch):
    learner = worker("modernbert")
    model = trained(learner)
    assert model.shape.body == 2 * 6 * ((16 + 48) + (16 + 16) + (16 + 48) + (24 + 16))
    layer, ran = transformers.models.modernbert.modeling_modernbert.ModernBertEncoderLayer, set()
    run = layer.forward
    monkeypatch.setattr(layer, "forward", lambda self, *a, **k: ran.add(self.layer_idx) or run(self, *a, **k))
    learner.gradient(model, TURN)
    assert ran == {2, 3}


def test_no_cut_is_made_where_a_pass_does_more_between_layers(folders):
    encoder = GeneralEncoder(folders["deberta-v2"], None, CPU, False)
    assert encoder.can_cut(2)
    carried = []  # from the first layer to the last, around the cut
    layers = encoder._model.encoder.layer
    layers[0].register_forward_hook(lambda _, __, output: carried.append(output[0]))
    layers[3].register_forward_hook(lambda _, __, output: (output[0] + carried[-1], output[1]))
    encoder._plain = encoder._plain_pass(folders["deberta-v2"])
    assert not encoder.can_cut(2)


def test_mixed_precision_agrees_with_float32(worker, trained, task, monkeypatch):
    exact = worker("modernbert")
    model = trained(exact)
    monkeypatch.setattr(classifier, "has_fast_bfloat16", lambda _: True)
    trained(mixed := worker("modernbert"))
    assert 0.9 < np.corrcoef(mixed.gradient(model, TURN), exact.gradient(model, TURN))[0, 1] < 1 - 1e-7


@pytest.mark.parametrize(("family", "tune"), [("mpnet", "lora"), ("mpnet", "full"), ("distilbert", "full")])
def test_peers_on_either_path_compute_the_same_gradient(family, tune, worker, trained, monkeypatch):
    fast = worker(family, tune=tune)
    model = trained(fast)
    monkeypatch.setattr(opening, "fast_path_agrees", lambda *_: False)
    trained(general := worker(family, tune=tune))
    expected = fast.gradient(model, TURN)
    assert np.linalg.norm(general.gradient(model, TURN) - expected) < 0.01 * np.linalg.norm(expected)


def test_a_variant_of_a_covered_family_takes_the_general_path(folders, tmp_path):
    folder = pretrained.locate(changed(folders["roberta"], tmp_path / "model", hidden_act="silu"))
    assert (path_of(folders["roberta"]), path_of(folder)) == ("FastEncoder", "GeneralEncoder")


def test_other_vectors_are_logged_and_send_a_peer_down_the_general_path(
    folders, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(pretrained, "notes_folder", lambda: tmp_path)
    monkeypatch.setitem(forward.ACTIVATIONS, "gelu", torch.relu)
    assert path_of(folders["roberta"]) == "GeneralEncoder"
    assert "vectors differ" in caplog.text


def test_so_do_other_ids(folders, tmp_path, caplog):
    lower_casing = {"normalizer": {"type": "Lowercase"}}  # which RoBERTa's stock class leaves out
    assert (
        path_of(changed(folders["roberta"], tmp_path / "m", "tokenizer.json", **lower_casing))
        == "GeneralEncoder"
    )
    assert "token ids differ" in caplog.text


@pytest.mark.parametrize(("change", "checks"), [("nothing", 0), ("the config", 1), ("the fast path", 1)])
def test_a_recorded_encoder_needs_no_transformers_until_something_changes(
    change, checks, folders, tmp_path, monkeypatch
):
    folder = folders["roberta"]
    monkeypatch.setattr(recorded, "RECORDS", ast.literal_eval(answers.record(str(folder))))
    monkeypatch.setattr(pretrained, "notes_folder", lambda: tmp_path / "notes")
    monkeypatch.setattr(verdict, "ask", ask := Mock(return_value="vectors"))
    if change == "the config":
        folder = changed(folder, tmp_path / "model", unknown_to_the_fast_path=True)
    if change == "the fast path":
        monkeypatch.setitem(forward.ACTIVATIONS, "gelu", torch.tanh)
    verdict.check_early(folder, "")
    assert (path_of(folder), ask.call_count) == ("GeneralEncoder" if checks else "FastEncoder", checks)


def test_a_verdict_lasts_until_the_config_or_a_library_changes(folders, tmp_path, monkeypatch):
    monkeypatch.setattr(pretrained, "notes_folder", lambda: tmp_path / "notes")
    monkeypatch.setattr(verdict, "ask", ask := Mock(return_value=""))
    other = changed(folders["roberta"], tmp_path / "model", layer_norm_eps=1e-3)
    for folder, checks in [(folders["roberta"], 1), (folders["roberta"], 1), (other, 2)]:
        assert verdict.fast_path_agrees(folder, "", None) and ask.call_count == checks
    monkeypatch.setattr(verdict, "version", lambda _: "99")
    assert verdict.fast_path_agrees(other, "", None) and ask.call_count == 3


def test_a_verdict_goes_to_the_cache_if_the_users_folder_is_barred(folders, tmp_path, monkeypatch):
    monkeypatch.setattr(pretrained, "notes_folder", lambda: folders["roberta"] / "config.json" / "notes")
    monkeypatch.setattr(verdict, "ask", ask := Mock(return_value="vectors"))
    assert not any(verdict.fast_path_agrees(folders["roberta"], "", tmp_path) for _ in range(2))
    assert ask.call_count == 1


def test_a_check_that_fails_is_not_remembered_and_stops_no_peer(folders, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(pretrained, "notes_folder", lambda: tmp_path)
    monkeypatch.setattr(verdict, "ask", Mock(side_effect=[asking.NoVerdict("no memory"), "vectors"]))
    assert [verdict.fast_path_agrees(folders["roberta"], "", None) for _ in range(2)] == [True, False]
    assert "unchecked" in caplog.text


def test_a_process_of_its_own_answers_too(folders):
    assert asking.reply_from_child("difference", str(folders["mpnet"])) == {"answer": ""}


def test_the_digests_ignore_a_head_and_cover_the_config(folders, tmp_path):
    folder = folders["modernbert"]
    transformers.AutoModel.from_pretrained(folder).save_pretrained(tmp_path / "bare")
    assert pretrained.digest(tmp_path / "bare") == pretrained.digest(folder)
    same, other = (
        changed(folder, tmp_path / "a", mlp_dropout=0.3),
        changed(folder, tmp_path / "b", local_attention=4),
    )
    assert (
        pretrained.reading_digest(same)
        == pretrained.reading_digest(folder)
        != pretrained.reading_digest(other)
    )


@pytest.mark.parametrize(("depth", "cause"), [(5, "lacks 6 of its encoder's tensors"), (3, "has no use for")])
def test_weights_that_do_not_fit_their_config_are_refused(depth, cause, folders, tmp_path, worker):
    folder = changed(folders["modernbert"], tmp_path / "model", num_hidden_layers=depth, layer_types=None)
    with pytest.raises(BadInput, match=cause):
        worker(folder=folder)


def test_a_sentencepiece_file_is_tokenizer_enough(folders, task, tmp_path):
    import sentencepiece

    for name in ("config.json", "model.safetensors"):
        shutil.copy(folders["deberta-v2"] / name, tmp_path)
    roles = {"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(task.texts),
        model_prefix=str(tmp_path / "spm"),
        vocab_size=60,
        pad_id=0,
        bos_id=1,
        eos_id=2,
        unk_id=3,
        minloglevel=2,
        **roles,
    )
    assert pretrained.reading_digest(pretrained.locate(tmp_path))
    reader = TextReader(GeneralEncoder(tmp_path, None, CPU, False).tokenizer, 32)
    theirs = sentencepiece.SentencePieceProcessor(model_file=str(tmp_path / "spm.model"))
    assert reader.tokens("More rain today!").tolist() == [1, *theirs.encode("More rain today!"), 2]

import errno
import json
import shutil
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import huggingface_hub
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from fedp2p.errors import BadInput
from fedp2p.learner.encoder import pretrained
from fedp2p.learner.encoder.weights import load_weights


@pytest.fixture
def folder(folders, tmp_path):
    return shutil.copytree(folders["roberta"], tmp_path / "model")


def test_a_saved_copy_with_another_head_has_the_same_digest(tiny_bert, tmp_path):
    transformers.AutoModel.from_pretrained(tiny_bert).save_pretrained(tmp_path, max_shard_size="5MB")
    assert pretrained.digest(tmp_path) == pretrained.digest(tiny_bert)


def test_one_changed_weight_changes_the_digest(folder, folders):
    tensors = load_file(folders["roberta"] / "model.safetensors")
    tensors["roberta.encoder.layer.1.output.dense.weight"][3, 3] += 1e-3
    save_file(tensors, folder / "model.safetensors")
    assert pretrained.digest(folder) != pretrained.digest(folders["roberta"])


@pytest.mark.parametrize("shared", [True, False])
def test_weights_at_odd_offsets_load_the_same(shared, folder, folders, tmp_path):
    content = (folder / "model.safetensors").read_bytes()
    size = int.from_bytes(content[:8], "little")
    shifted = (size + 2).to_bytes(8, "little") + content[8 : 8 + size] + b"  " + content[8 + size :]
    (folder / "model.safetensors").write_bytes(shifted)
    weights = load_weights(folder, tmp_path if shared else None).tensors
    torch.testing.assert_close(weights, load_weights(folders["roberta"], None).tensors, atol=0, rtol=0)


@pytest.mark.parametrize("shared", [True, False])
def test_narrow_matrices_are_those_that_autocast_would_make(shared, folders, tmp_path):
    loaded = load_weights(folders["roberta"], tmp_path if shared else None, bfloat16=True)
    parts = ["query", "key", "value", "mix", "up", "down"]
    names = [f"{layer}.{part}.weight" for layer in range(4) for part in parts]
    expected = {name: loaded.tensors[name].bfloat16() for name in names}
    torch.testing.assert_close(loaded.narrow, expected, atol=0, rtol=0)
    assert (tmp_path / "matrices.bf16").exists() == shared


def test_weights_load_when_their_copy_finds_no_room(folders, tmp_path, monkeypatch):
    expected = load_weights(folders["roberta"], None, bfloat16=True).narrow
    monkeypatch.setattr("os.fsync", Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))
    monkeypatch.delattr("fcntl.F_FULLFSYNC", raising=False)
    loaded = load_weights(folders["roberta"], tmp_path, bfloat16=True)
    torch.testing.assert_close(loaded.narrow, expected, atol=0, rtol=0)
    assert not any(path.stat().st_size for path in tmp_path.iterdir())


def test_a_cached_model_needs_no_network(tiny_bert, monkeypatch):
    monkeypatch.delattr(pretrained, "_download")
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", Mock(side_effect=OSError))
    assert pretrained.locate("google/bert_uncased_L-2_H-128_A-2") == tiny_bert


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("model.safetensors", None, "no model.safetensors"),
        ("model.safetensors", "version https", "not a safetensors file"),
        ("tokenizer.json", None, "no tokenizer"),
        ("config.json", None, "can't read config.json"),
        ("config.json", json.dumps({"model_type": "gpt2"}), "is a decoder"),
    ],
)
def test_an_unusable_folder_is_named_with_its_cause(file, content, cause, folder):
    (folder / file).unlink()
    if content:
        (folder / file).write_text(content)
    with pytest.raises(BadInput, match=cause):
        pretrained.locate(folder)


@pytest.fixture
def hub(folders, tmp_path, monkeypatch):
    """A mirror of one model that lists no files, and the cache that its files come into."""
    remote, snapshot = shutil.copytree(folders["modernbert"], tmp_path / "remote"), tmp_path / "snapshot"
    (remote / "1_Pooling").mkdir()
    (remote / "1_Pooling" / "config.json").write_text("{}")
    (snapshot / "1_Pooling").mkdir(parents=True)

    statuses = {}

    def fetch(_name, file, revision=None):
        if file in statuses or not (remote / file).exists():
            response = Mock(status_code=statuses.get(file, 404), headers={})
            cause = huggingface_hub.errors.HfHubHTTPError("", response=response)
            raise huggingface_hub.errors.LocalEntryNotFoundError("") from cause
        return shutil.copy(remote / file, snapshot / file)

    def cached(_name, file):
        return str(snapshot / file) if (snapshot / file).exists() else None

    monkeypatch.setattr(huggingface_hub, "snapshot_download", Mock(side_effect=OSError("no listing")))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fetch)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", cached)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", probe := Mock())
    return SimpleNamespace(remote=remote, snapshot=snapshot, probe=probe, statuses=statuses)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model_type": "llama", "architectures": ["LlamaForCausalLM"]}, "is a decoder"),
        ({"model_type": "qwen3", "architectures": ["Qwen3Model"]}, "is a decoder"),
        ({"model_type": "t5", "is_encoder_decoder": True}, "is a decoder or has one"),
        ({"model_type": "vit"}, "no text encoder"),
        ({"model_type": "homemade"}, "doesn't know the type"),
        ({"model_type": "homemade", "auto_map": {"AutoModel": "own.Model"}}, "needs its own code"),
        ({"model_type": "bert", "position_embedding_type": "alibi", "auto_map": {"a": "b"}}, "its own code"),
        ({"vocab_size": 100}, "tokens for 100 embeddings"),
    ],
    ids=str,
)
def test_an_unusable_model_is_refused_before_its_weights_are_fetched(change, cause, hub):
    config = hub.remote / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(BadInput, match=cause):
        pretrained.locate("some/encoder")
    assert not (hub.snapshot / "model.safetensors").exists()


def test_a_download_brings_what_the_encoder_declares(hub):
    assert (pretrained.locate("some/encoder") / "1_Pooling" / "config.json").exists()
    pretrained.locate("some/encoder")
    assert not hub.probe.called


def test_a_download_brings_every_shard(hub, folders):
    (hub.remote / "model.safetensors").unlink()
    model = transformers.AutoModel.from_pretrained(folders["modernbert"])
    model.save_pretrained(hub.remote, max_shard_size="20KB")
    shards = sorted(file.name for file in hub.remote.glob("*.safetensors"))
    assert len(shards) > 1
    assert sorted(file.name for file in pretrained.locate("some/encoder").glob("*.safetensors")) == shards


def test_a_file_that_fails_to_come_is_not_taken_for_absent(hub):
    hub.statuses["1_Pooling/config.json"] = 503
    with pytest.raises(BadInput, match="can't download"):
        pretrained.locate("some/encoder")
    hub.statuses.clear()
    assert (pretrained.locate("some/encoder") / "1_Pooling" / "config.json").exists()


def test_an_older_download_is_completed_once_the_hub_answers(hub):
    shutil.copytree(hub.remote, hub.snapshot, ignore=shutil.ignore_patterns("1_*"), dirs_exist_ok=True)
    hub.probe.side_effect = [OSError("no network"), None]
    found = [(pretrained.locate("some/encoder") / "1_Pooling" / "config.json").exists() for _ in range(3)]
    assert (found, hub.probe.call_count) == ([False, True, True], 2)


def test_a_missing_folder_and_an_impossible_name_are_told_apart(tmp_path):
    with pytest.raises(BadInput, match="is not a folder"):
        pretrained.locate(tmp_path / "absent")
    with pytest.raises(BadInput, match="spelling"):
        pretrained.locate("no such model!")


def test_no_network_is_named_as_the_cause(monkeypatch):
    def unreachable(*_, **__):
        raise huggingface_hub.errors.LocalEntryNotFoundError("offline")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", unreachable)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    with pytest.raises(BadInput, match="check the network"):
        pretrained.locate("some/encoder")


@pytest.mark.parametrize(
    ("error", "offline", "advice"),
    [
        (
            huggingface_hub.errors.GatedRepoError("", response=Mock(status_code=401, headers={})),
            False,
            "gated.*HF_TOKEN",
        ),
        (huggingface_hub.errors.LocalEntryNotFoundError(""), True, "not in the cache.*unset HF_HUB_OFFLINE"),
        (OSError(errno.EROFS, "Read-only file system"), False, "Read-only.*set HF_HOME"),
    ],
    ids=["gated", "offline", "read-only"],
)
def test_a_download_that_is_barred_names_the_bar(error, offline, advice, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", offline)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", Mock(side_effect=error))
    with pytest.raises(BadInput, match=advice):
        pretrained.locate("some/encoder")


def test_the_peers_side_imports_no_torch():
    script = "import sys, fedp2p.learner.process.client, fedp2p.learner.stock.verdict\n"
    script += "sys.exit(bool({'torch', 'transformers'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", script], check=True)

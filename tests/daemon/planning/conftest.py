import json

import pytest

from fedp2p.config.plan import DEFAULT_MODEL, MULTILINGUAL_MODEL
from fedp2p.errors import BadInput
from fedp2p.learner.encoder import pretrained


@pytest.fixture
def fetched(tmp_path, monkeypatch):
    """The names asked of a made-up hub. Its default encoder declares its settings, and `old/bert` none."""
    hub = {
        name: tmp_path / "hub" / name
        for name in (DEFAULT_MODEL, MULTILINGUAL_MODEL, "old/bert", "third/bert")
    }
    for folder in hub.values():
        folder.mkdir(parents=True)
    (hub[DEFAULT_MODEL] / "1_Pooling").mkdir()
    for name, content in {
        "1_Pooling/config.json": {"pooling_mode_mean_tokens": True},
        "sentence_bert_config.json": {"max_seq_length": 128},
        "config_sentence_transformers.json": {"prompts": {"classification": "topic: "}},
    }.items():
        (hub[DEFAULT_MODEL] / name).write_text(json.dumps(content))
    names = []

    def locate(name, _recorded=None):
        names.append(name)
        if name not in hub:
            raise BadInput(f"no model {name!r} is available")
        return hub[name]

    monkeypatch.setattr(pretrained, "locate", locate)
    monkeypatch.setattr(pretrained, "digest", lambda folder: folder.parent.name)
    monkeypatch.setattr(pretrained, "reading_digest", lambda folder: "reading")
    monkeypatch.chdir(tmp_path)
    return names

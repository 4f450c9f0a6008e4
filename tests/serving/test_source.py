import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import fedp2p
from fedp2p.cli.main import run_command
from fedp2p.errors import BadInput
from fedp2p.learner.encoder import pretrained
from fedp2p.model import Model
from fedp2p.serving.machine import Machine
from fedp2p.serving.source import ModelSource
from fedp2p.storage.versions import VERSIONS, VersionStore
from tests.harness.federation import TINY_MODEL
from tests.harness.states import changed

TEXT = "You charged my card twice this month."


@pytest.fixture
def store(finished_demo, tmp_path):
    """The demo's version, which is served, and a second that calls billing `other`."""
    first, store = VersionStore(finished_demo.state_dir).open(), VersionStore(tmp_path)
    renamed = replace(first.model, schema=("other", *first.model.labels[1:]))
    second = changed(replace(first.checkpoint.state, served=renamed, model=renamed), version=2)
    store.keep(first.checkpoint)
    store.keep(replace(first.checkpoint, state=second))
    store.use("1")
    return store


async def best(source):
    scores = (await source.served()).scores([TEXT])
    return scores.model[0], scores.labels[scores.probabilities.argmax()]


async def test_the_next_answer_after_a_choice_is_the_chosen_version_s(store, caplog):
    following, named = (ModelSource(store.state_dir, wanted, Machine()) for wanted in (None, "1"))
    assert await best(following) == ("1", "billing")
    second = store.use("2").version
    assert (await best(following), await best(named)) == (("2", "other"), ("1", "billing"))

    first = store.use("1").version
    (store.state_dir / VERSIONS / first).write_bytes((store.state_dir / VERSIONS / first).read_bytes()[:-1])
    assert await best(following) == ("2", "other")
    assert f"version {second} is still served" in caplog.text and "damaged" in caplog.text


def test_load_answers_with_objects_and_takes_a_table_s_cells(store):
    model = fedp2p.load(str(store.state_dir), version=2)
    cells = [TEXT, None, float("nan"), 404, "caf\udce9"]
    answers = model.predict(iter(cells), top_k=np.int64(2), min_score=np.float32(0))
    assert isinstance(answers[0], fedp2p.Answer) and (answers[0].label, answers[0].model) == (
        "other",
        model.version,
    )
    assert [len(answer.top) for answer in answers] == [2, 0, 0, 2, 2]
    assert model.predict([]) == []
    for texts, options in [(TEXT, {}), ([[TEXT]], {}), ([TEXT], {"top_k": 0}), ([TEXT], {"min_score": 90})]:
        with pytest.raises(fedp2p.BadInput):
            model.predict(texts, **options)


@pytest.mark.parametrize("command", ["predict a", "evaluate --data=a", "review", "serve", "export out"])
def test_every_command_refuses_a_model_of_another_task_alike(command, tmp_path, monkeypatch):
    plain = SimpleNamespace(model=Model((), np.zeros(3, np.float32)), provenance=None)
    monkeypatch.setattr(VersionStore, "open", lambda *_: plain)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BadInput, match="a task file's, and gives no labels"):
        run_command([*command.split(), f"--state-dir={tmp_path}"])


def test_what_holds_no_model_is_named(tmp_path, store):
    with pytest.raises(BadInput, match="there is no version 7"):
        fedp2p.load(store.state_dir, version=7)
    shutil.copy(pretrained.locate(TINY_MODEL) / "config.json", tmp_path)
    with pytest.raises(BadInput, match="holds no trained classifier"):
        fedp2p.load(tmp_path)
    for content, reason in [("{", "can't load the export"), (json.dumps({"format": 99}), "upgrade fedp2p")]:
        (tmp_path / "fedp2p.json").write_text(content)
        with pytest.raises(BadInput, match=reason):
            fedp2p.load(tmp_path)

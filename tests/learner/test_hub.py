"""Encoders from a mock hub on loopback, through Hugging Face's real client and cache."""

import asyncio
import hashlib
import json
import shutil
import threading
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import msgspec
import pytest
from huggingface_hub import constants
from msgspec import structs
from safetensors.torch import load_file, save_file

import fedp2p
from fedp2p.cli.main import run_command
from fedp2p.config.plan import DEFAULT_MODEL
from fedp2p.daemon.peer import Peer
from fedp2p.daemon.planning.adoption import Adoption
from fedp2p.daemon.startup import acquire
from fedp2p.errors import BadInput
from fedp2p.learner.encoder import pretrained
from fedp2p.learner.encoder.declared import declared_settings
from fedp2p.learner.process.channel import SharedCounters
from fedp2p.learner.settings import LearnerSettings
from fedp2p.network.mesh.frames import Terms
from fedp2p.network.mesh.terms import fields_of
from fedp2p.serving.served import Servable
from fedp2p.serving.version import ServingWorker
from fedp2p.storage.checkpoint import Checkpoint, write_checkpoint
from fedp2p.storage.versions import VersionStore
from fedp2p.tasks.classifier.network import ClassifierNetwork
from tests.cli.peer_flags import configured
from tests.daemon.membership.conftest import start  # noqa: F401 (a fixture)
from tests.harness.states import changed
from tests.storage import made_up

NAME = DEFAULT_MODEL  # so that a peer may name it or not
OLD, NEW = "b" * 40, "a" * 40
TEXTS = ["More soup today!", "rain again"]


class Hub(ThreadingHTTPServer):
    """One model, with a folder for each commit."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Request)
        self.folder, self.main, self.failure, self.requests = folder, OLD, None, []

    def move_on(self):
        """And another program on this machine fetches the new commit."""
        self.main = NEW
        for file in (self.folder / NEW).iterdir():
            huggingface_hub.hf_hub_download(NAME, file.name)
        assert pretrained.locate(NAME).name == NEW


class Request(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        hub = self.server
        hub.requests.append(f"{self.path} {self.headers['User-Agent']}")
        name, _, rest = self.path[1:].partition("/resolve/")
        revision, _, file = rest.partition("/")
        commit = hub.main if revision == "main" else revision
        if hub.failure:
            return self.reply(hub.failure, {})
        if name != NAME:
            return self.reply(401, {"X-Error-Code": "RepoNotFound"})
        if not (hub.folder / commit).is_dir():
            return self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        if not (hub.folder / commit / file).is_file():
            return self.reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        body = (hub.folder / commit / file).read_bytes()
        return self.reply(200, {"X-Repo-Commit": commit, "ETag": hashlib.sha256(body).hexdigest()}, body)

    def reply(self, status, headers, body=b""):
        self.send_response(status)
        for header, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(header, str(value))
        self.end_headers()
        return body

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(folders, tmp_path, monkeypatch):
    """Its two commits differ in one tensor."""
    for commit in (OLD, NEW):
        shutil.copytree(folders["roberta"], tmp_path / "hub" / commit)
    tensors = load_file(folders["roberta"] / "model.safetensors")
    tensors["roberta.encoder.layer.1.output.dense.weight"] *= -1
    save_file(tensors, tmp_path / "hub" / NEW / "model.safetensors")
    with Hub(tmp_path / "hub") as server:
        url = f"http://127.0.0.1:{server.server_port}"
        for constant, value in {
            "ENDPOINT": url,
            "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }.items():
            monkeypatch.setattr(constants, constant, value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr("huggingface_hub.utils._http.time", SimpleNamespace(sleep=lambda _: None))
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def empty_the_cache():
    shutil.rmtree(constants.HF_HUB_CACHE)


@contextmanager
def started(folder, *flags):
    plan, settings = configured(
        f"--state-dir={folder}", "--listen=127.0.0.1:0", "--status=127.0.0.1:0", *flags
    )
    with acquire(plan, settings) as resources:
        yield resources, settings


def choice_in(folder, *flags):
    with started(folder, *flags) as (resources, _):
        return resources.choice


def commit_in(folder, *flags):
    return choice_in(folder, *flags).provenance.model_commit


def terms_from(folder, *flags):
    async def ask(resources, settings):
        peer = Peer(resources, Adoption(settings))
        peer._network._node = peer.node
        return msgspec.json.decode(msgspec.json.encode(peer._network._terms()), type=Terms)

    with started(folder, *flags) as both:
        return asyncio.run(ask(*both))


def after_meeting(terms, folder, *flags):
    with started(folder, *flags) as (resources, settings):
        adoption = Adoption(settings)
        adoption.consider(resources.choice, terms, was_chosen=False)
        adoption.take(resources.choice, resources.use)
        return resources.choice


@pytest.fixture
def save(hub, worker, trained, tmp_path):
    """Leaves a version of the old commit in the folder `saved`."""

    def saved(**changes):
        with started("saved", "--tune=head", "--wide=0") as (resources, _):
            model = trained(worker(folder=resources.choice.model_folder, tune="head"))
            state = replace(made_up.finished(1).state, model=model, served=model, shape=model.shape)
            state = changed(state, latest=None, served=None, best=None, history=())
            checkpoint = Checkpoint(structs.replace(resources.provenance, **changes), state)
            write_checkpoint(resources.folder.path, checkpoint)
            VersionStore(tmp_path / "saved").keep(checkpoint)
            return checkpoint.provenance

    return saved


def served_folder():
    """The encoder that a peer's serving process opens."""
    worker, servable = (
        ServingWorker(LearnerSettings(), SharedCounters()),
        Servable.of(VersionStore(Path("saved")).open()),
    )
    worker.load(servable)
    return worker._networks(ClassifierNetwork, servable.plan, servable.encoder).folder


@pytest.mark.parametrize("changes", [{}, {"model_commit": ""}], ids=["commit", "earlier release"])
def test_a_version_finds_its_encoder_in_a_cache_that_has_moved_on(changes, hub, save):
    save(**changes)
    answers = fedp2p.load("saved").predict(TEXTS)
    hub.move_on()
    hub.requests.clear()
    assert fedp2p.load("saved").predict(TEXTS) == answers
    assert served_folder().name == commit_in("saved") == OLD
    run_command(["export", "exported", "--state-dir=saved"])
    exported = fedp2p.load("exported").predict(TEXTS)
    assert [one.score for one in exported] == pytest.approx([one.score for one in answers], abs=1e-3)
    assert not hub.requests
    assert commit_in("new") == commit_in("saved", "--fresh") == NEW


def test_a_version_fetches_its_commit_after_the_hub_has_moved_on(hub, save):
    provenance = save()
    answers = fedp2p.load("saved").predict(TEXTS)
    hub.move_on()
    for finds_it in (
        lambda: fedp2p.load("saved").predict(TEXTS) == answers,
        lambda: commit_in("saved") == OLD,
        lambda: served_folder().name == OLD,
    ):
        empty_the_cache()
        assert finds_it()
    (pretrained.locate_same(NAME, provenance.model_digest, None) / "tokenizer.json").unlink()
    assert commit_in("saved") == OLD


def test_a_commit_that_the_hub_has_lost_is_replaced_only_by_equal_files(hub, save):
    save()
    hub.move_on()
    empty_the_cache()
    shutil.move(hub.folder / OLD, hub.folder / ("c" * 40))
    with pytest.raises(BadInput, match="not the encoder that this model was trained on"):
        fedp2p.load("saved")
    with pytest.raises(BadInput, match="trained with another plan"):
        choice_in("saved")
    hub.main = "c" * 40
    assert commit_in("saved") == "c" * 40


@pytest.mark.parametrize("flags", [[], [f"--model={NAME}"]], ids=["no model", "the same name"])
def test_a_newcomer_takes_the_federations_commit(flags, hub, save):
    save()
    terms = terms_from("saved", "--tune=head")
    hub.main = NEW
    empty_the_cache()
    choice = after_meeting(terms, "new", "--tune=head", *flags)
    assert (choice.fields, choice.provenance.model_commit) == (fields_of(terms), OLD)


def test_new_peers_with_two_commits_of_one_name_agree_on_one(hub):
    first = terms_from("first")
    hub.move_on()
    second = terms_from("second")
    assert fields_of(first) != fields_of(second)
    of_the_second = after_meeting(first, "second").fields
    (pretrained.locate(NAME).parents[1] / "refs/main").write_text(OLD)
    assert after_meeting(second, "first").fields == of_the_second


def test_commits_with_equal_files_give_equal_plans(hub):
    shutil.copy(hub.folder / OLD / "model.safetensors", hub.folder / NEW)
    first = terms_from("first")
    hub.move_on()
    second = terms_from("second")
    assert fields_of(first) == fields_of(second) and (first.model_commit, second.model_commit) == (OLD, NEW)


def test_an_invited_member_takes_the_federations_commit(start, hub, capsys):  # noqa: F811
    start("founder", "--invite-only")
    run_command(["invite", "south", "--state-dir=founder"])
    hub.main = NEW
    empty_the_cache()
    assert commit_in("south", f"--invitation={capsys.readouterr().out.strip()}") == OLD


def test_only_a_hash_passes_for_a_commit(hub):
    terms = terms_from("first")
    for commit in ("../" + OLD, "refs/pr/1", OLD + "\n"):
        with pytest.raises(msgspec.ValidationError, match="matching regex"):
            msgspec.convert(msgspec.to_builtins(structs.replace(terms, model_commit=commit)), Terms)


@pytest.mark.parametrize(
    ("status", "advice"),
    [
        (403, "403.*firewall"),
        (429, "too many requests.*try again"),
        (503, "503.*try again"),
        (None, "spelling"),
    ],
)
def test_only_a_name_that_the_hub_lacks_is_called_misspelt(status, advice, hub):
    hub.failure = status
    with pytest.raises(BadInput, match=advice) as caught:
        pretrained.locate(NAME if status else "some/typo")
    assert hub.requests and ("spelling" in str(caught.value)) == (status is None)


@pytest.mark.parametrize("wish", ["", "0"], ids=["by default", "asked for"])
def test_no_usage_data_is_sent_unless_the_user_asks(wish, hub, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", wish)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)  # as if it was imported earlier
    monkeypatch.setattr("huggingface_hub.utils._headers.detect_agent", lambda: None, raising=False)
    pretrained.locate(NAME)
    assert {"torch/" in request for request in hub.requests} == {bool(wish)}


@pytest.mark.parametrize("cached", [False, True], ids=["new", "by an earlier release"])
def test_a_download_brings_the_pooling_that_modules_json_names(cached, hub):
    (hub.folder / OLD / "modules.json").write_text(json.dumps([{"type": "x.Pooling", "path": "pool"}]))
    (hub.folder / OLD / "pool").mkdir()
    (hub.folder / OLD / "pool/config.json").write_text(json.dumps({"pooling_mode": "max"}))
    if cached:
        (pretrained.locate(NAME) / "pool/config.json").unlink()
    assert declared_settings(pretrained.locate(NAME))["pooling"] == "max"


def test_a_saved_federation_keeps_the_length_that_it_was_planned_with(hub, save):
    planned = save()
    snapshot = pretrained.locate(NAME)
    (snapshot / "sentence_bert_config.json").write_text("{}")
    options = json.loads((snapshot / "tokenizer_config.json").read_text())
    (snapshot / "tokenizer_config.json").write_text(json.dumps(options | {"model_max_length": 512}))
    saved = choice_in("saved")
    assert (saved.plan, saved.reading_digest) == (planned.plan, planned.reading_digest)
    assert (saved.plan.max_length, choice_in("new").plan.max_length) == (256, 512)

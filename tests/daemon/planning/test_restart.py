"""Each start goes from the command line to the point where the peer would join."""

import logging
import shutil
from pathlib import Path

import pytest
from msgspec import structs

from fedp2p.config.plan import DEFAULT_MODEL, Plan, settle
from fedp2p.daemon.planning.resolution import SavedPlan, resolve
from fedp2p.daemon.startup import acquire
from fedp2p.errors import BadInput
from fedp2p.learner.encoder import pretrained
from fedp2p.learner.encoder.declared import CARD_PROMPTS
from fedp2p.storage import registry
from fedp2p.storage.checkpoint import NEWEST, PREVIOUS, Checkpoint, write_checkpoint
from fedp2p.storage.files import private_folder
from fedp2p.storage.places import default_state_dir
from fedp2p.storage.records import SavedFlags
from fedp2p.storage.table import FLAGS
from fedp2p.storage.versions import VersionStore
from tests.cli.peer_flags import configured
from tests.storage import made_up

pytestmark = pytest.mark.usefixtures("fetched")
MOMENTUM = Path(__file__).parents[3] / "examples" / "momentum.py"


def start(*flags, train=False, finish=False):
    with acquire(*configured("--listen=127.0.0.1:0", "--status=127.0.0.1:0", *flags)) as resources:
        if train or finish:
            state = (made_up.finished(1) if finish else made_up.checkpoint(3)).state
            write_checkpoint(resources.folder.path, Checkpoint(resources.provenance, state))
        return resources.rules.plan


def state_dir():
    return default_state_dir("default", [])


@pytest.mark.parametrize("train", [False, True])
def test_a_restart_with_no_flags_has_the_same_plan_and_says_so(train, caplog):
    plan = start("--federation=ward", "--model=old/bert", "--labels=a,b", "--epsilon=3", train=train)
    with caplog.at_level(logging.INFO):
        assert start() == plan
    assert "--model old/bert" in caplog.text and "--epsilon 3.0" in caplog.text
    assert configured()[1].reading.labels == ("a", "b")


def test_a_saved_federation_does_not_take_a_prompt_that_its_encoder_has_gained(monkeypatch):
    plan = start("--model=old/bert", finish=True)
    monkeypatch.setitem(CARD_PROMPTS, "old", "query: ")
    assert start() == start("--model=old/bert") == plan and not plan.prompt
    assert start("--model=old/bert", "--state-dir=new").prompt == "query: "


def test_a_given_flag_must_match_an_unfinished_first_run_until_fresh():
    plan = start("--model=old/bert", "--epochs=2", "--tune=full", train=True)
    assert start("--epochs=2") == plan
    for flag in ("--epochs=3", "--hidden=8", "--epsilon=3", "--model=third/bert"):
        with pytest.raises(BadInput, match=f"another plan .{flag.partition('=')[0]} was"):
            start(flag)
    assert start("--fresh") == start() == start("--state-dir=new")


def test_once_there_is_a_version_the_plan_may_change_and_may_be_changed_back():
    first = start("--epochs=2", finish=True)
    assert start("--epochs=3") == structs.replace(first, epochs=3)
    assert start() == first
    assert start("--tune=full").strategy == "fedavg"
    assert start("--hidden=8").wide == 0
    other = start("--model=old/bert")
    assert (other.epochs, other.prompt, other.pooling) == (2, "", "first") and first.prompt
    assert [record.number for record in VersionStore(state_dir()).records()] == [1]
    assert start("--epsilon=3").private and start().private


def test_a_plan_that_changes_to_entities_or_back_reads_texts_as_a_new_one_does():
    start("--model=old/bert", finish=True)
    entities = start("--task=entities")
    assert entities == start("--task=entities", "--model=old/bert", "--state-dir=new")
    saved = Checkpoint(
        structs.replace(made_up.checkpoint(3).provenance, plan=entities), made_up.finished(1).state
    )
    back = resolve({"task": "labels"}, SavedPlan(checkpoint=saved)).plan
    assert (back.markup, back.max_length) == ("strip", Plan().max_length)


def test_neither_the_federation_nor_the_encoders_files_change_unasked(monkeypatch):
    start("--state-dir=here", finish=True)
    with pytest.raises(BadInput, match=r"another federation .* --fresh .* keeps its versions"):
        start("--state-dir=here", "--federation=other")
    monkeypatch.setattr(pretrained, "digest", lambda folder: "changed")
    with pytest.raises(BadInput, match=r"another plan .--model was"):
        start("--state-dir=here")


def test_a_folder_of_format_1_keeps_its_encoder_and_has_no_wide_head():
    shutil.copytree(made_up.FORMAT_1 / "state", "old")
    plan, _ = configured("--state-dir=old")
    as_released = {"markup": "keep", "bits": 16, "recipe": "long"}
    assert plan == settle(
        Plan(federation="ward", model=plan.model, labels=made_up.LABELS, epsilon=3.0, **as_released)
    )
    assert (plan.model, plan.pooling, plan.wide) == ("distilbert/distilbert-base-uncased", "first", 0)


def test_before_a_checkpoint_new_flags_replace_the_old_but_for_privacy():
    start("--model=old/bert", "--epochs=2", "--epsilon=3", "--masking=required")
    plan = start("--seed=1")
    assert (plan.model, plan.epochs, plan.epsilon, plan.masking) == (DEFAULT_MODEL, None, 3, "required")
    with pytest.raises(BadInput, match=r"--epsilon trains a linear head.*--fresh"):
        start("--tune=full")


def test_an_omitted_epsilon_is_the_last_one_given(caplog):
    start("--epsilon=8", train=True)
    start("--epsilon=1")
    assert start().epsilon == start("--seed=0").epsilon == 1
    with caplog.at_level(logging.INFO):
        assert not start("--fresh").private
    assert "--fresh drops --epsilon 1.0" in caplog.text


@pytest.mark.parametrize("damaged", [[FLAGS.name], [NEWEST, PREVIOUS]])
def test_the_plan_outlasts_damage_to_either_record_of_it(damaged):
    plan = start("--model=old/bert", "--epsilon=3", train=True)
    for name in damaged:
        (state_dir() / name).write_text('{"format": 2, "flags": {"epochs": "many"}}')
    assert start() == plan
    assert (state_dir() / f"{damaged[0]}.damaged-1").exists()


def test_a_ledger_with_no_plan_needs_epsilon_again():
    made_up.fill(state_dir())
    for name in (NEWEST, PREVIOUS):
        (state_dir() / name).unlink()
    with pytest.raises(BadInput, match="give --epsilon again"):
        start()
    assert start("--epsilon=2").epsilon == 2


@pytest.mark.parametrize("train", [False, True])
def test_a_strategy_file_must_be_named_again(train):
    plan = start(f"--strategy={MOMENTUM}", "--epochs=2", train=train)
    with pytest.raises(BadInput, match="give that file to --strategy again"):
        start()
    assert start(f"--strategy={MOMENTUM}", "--epochs=2") == plan


def test_an_omitted_federation_is_the_one_idle_folder_of_these_files():
    start("--federation=a")
    start("--federation=b", train=True)
    with pytest.raises(BadInput, match=r"several federations \(a, b\)"):
        configured()
    registry.register(default_state_dir("a", []), "http://127.0.0.1:1")
    assert configured()[0].federation == "b"
    assert configured("--data=other.csv")[0].federation == configured("--fresh")[0].federation == "default"
    start("--federation=default")
    assert configured()[0].federation == "default"


@pytest.mark.parametrize("train", [False, True])
def test_a_task_file_must_be_named_again(train):
    Path("price.py").write_text("from fedp2p.task import TorchTask\nclass Price(TorchTask): pass")
    plan, settings = configured("--task=price.py")
    folder = private_folder(settings.state_dir)
    FLAGS.write(folder, SavedFlags(dict(settings.plan_flags)))
    if train:
        write_checkpoint(folder, made_up.checkpoint(3, plan))
    with pytest.raises(BadInput, match="give that file to --task again"):
        configured()
    assert configured("--task=price.py")[0] == plan


def test_a_plan_can_change_from_a_task_file_to_a_classifier_and_back():
    def after(plan, **given):
        saved = made_up.finished(1)
        saved = Checkpoint(structs.replace(saved.provenance, plan=plan), saved.state)
        return resolve(given, SavedPlan(checkpoint=saved))

    own = settle(Plan(task="Price-0123456789ab"))
    back = after(own, task="labels")
    assert back.plan == settle(Plan()) and "model" not in back.flags
    assert after(settle(Plan(pooling="mean", labels=("a", "b"))), task=own.task).plan == own

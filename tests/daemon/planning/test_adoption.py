"""tests/daemon/membership and tests/storage/test_released.py have running peers that do this."""

import logging
from itertools import permutations
from pathlib import Path

import msgspec
import pytest
from msgspec import structs

from fedp2p.config.plan import DEFAULT_MODEL, MULTILINGUAL_MODEL
from fedp2p.daemon.planning.adoption import MAX_FAILURES, Adoption
from fedp2p.daemon.planning.completion import TRAINED, Choice
from fedp2p.data.language import Foreign
from fedp2p.network.mesh.frames import Terms
from fedp2p.network.mesh.terms import fields_of
from tests.cli.peer_flags import configured

pytestmark = pytest.mark.usefixtures("fetched")
RELEASED = {"model": "old/bert", "wide": 0}


def terms_of(choice):
    plan, digests = msgspec.to_builtins(choice.plan), (choice.model_digest, choice.reading_digest)
    return Terms("ward", plan, *digests, 2, standing=choice.standing)


def trained(flags=RELEASED, source=None):
    """An empty `source` is a folder of the other peer's."""
    terms = terms_of(Choice.of(flags))
    plan = terms.plan | ({} if source is None else {"model": source})
    if source == "":
        del plan["model"]
    return structs.replace(terms, standing=TRAINED, plan=plan)


class Newcomer:
    def __init__(self, *flags, foreign=None):
        settings = configured(*flags)[1]
        self.choice, self.adoption = Choice.of(settings.plan_flags, foreign=foreign), Adoption(settings)

    def meet(self, terms, was_chosen=False):
        """Whether it had to start again."""
        differs = self.choice.fields != fields_of(terms)
        self.verdict = differs and self.adoption.consider(self.choice, terms, was_chosen)
        stopped = self.adoption.pending is not None
        self.adoption.take(self.choice, lambda choice: setattr(self, "choice", choice))
        return stopped


def test_a_peer_that_names_no_encoder_takes_the_federations_and_says_so(caplog):
    peer, terms = Newcomer("--max-length=64"), trained(RELEASED | {"max_length": 64, "pieces": 2})
    with caplog.at_level(logging.INFO):
        peer.meet(terms)
    assert peer.choice.fields == fields_of(terms)
    assert 'took from ward: --model old/bert --pieces 2 --prompt "" --pooling first --wide 0' in caplog.text


def test_a_peer_that_names_the_federations_encoder_takes_its_settings_even_from_a_folder():
    flags = {"pooling": "first", "max_length": 256, "prompt": "", "wide": 0}
    peer, terms = Newcomer(f"--model={DEFAULT_MODEL}"), trained(flags, source="")
    peer.meet(terms)
    assert peer.choice.fields == fields_of(terms)


@pytest.mark.parametrize(
    ("ours", "theirs", "reason"),
    [
        (["--model=third/bert"], {}, "--model names another encoder"),
        (["--pooling=max"], {}, "--pooling is max here"),
        (["--epsilon=3"], {}, "trains without --epsilon"),
        (["--masking=required"], {}, "--masking is required here"),
        (["--masking=auto"], {"masking": "off"}, "--masking is auto here"),
        ([], {"strategy": "sync+Momentum-0123"}, "code is never taken"),
    ],
    ids=str,
)
def test_nothing_is_taken_from_a_federation_that_it_could_not_then_join(ours, theirs, reason):
    peer = Newcomer(*ours)
    assert not peer.meet(trained(RELEASED | theirs)) and reason in peer.verdict


@pytest.mark.parametrize(
    ("english", "german", "model"),
    [
        ([], [], MULTILINGUAL_MODEL),
        (["--epochs=5"], [], MULTILINGUAL_MODEL),
        ([], ["--epochs=5"], MULTILINGUAL_MODEL),
        ([f"--model={DEFAULT_MODEL}"], [], DEFAULT_MODEL),
        ([], ["--model=old/bert"], "old/bert"),
    ],
    ids=str,
)
@pytest.mark.parametrize("step", [1, -1])
def test_founders_come_to_an_encoder_that_reads_them_all_unless_one_is_named(english, german, model, step):
    peers = [Newcomer(), Newcomer(*english), Newcomer(*german, foreign=Foreign("de"))][::step]
    for ours, theirs in list(permutations(peers, 2)) * 3:
        ours.meet(terms_of(theirs.choice))
    assert {peer.choice.plan for peer in peers} == {peers[0].choice.plan}
    assert peers[0].choice.plan.model == model


@pytest.mark.parametrize(
    ("english", "read"), [([], (128, 4)), (["--epochs=5"], (128, 4)), (["--max-length=64"], (64, 1))], ids=str
)
@pytest.mark.parametrize("step", [1, -1])
def test_one_founders_long_texts_are_read_in_pieces_unless_a_user_chose_a_length(
    tmp_path, english, read, step
):
    (tmp_path / "hub" / DEFAULT_MODEL / "sentence_bert_config.json").write_text('{"max_seq_length": 512}')
    peers = [
        Newcomer(*english),
        Newcomer(foreign=Foreign("zh")),
        Newcomer(foreign=Foreign("de", are_long=True)),
    ]
    for ours, theirs in list(permutations(peers[::step], 2)) * 3:
        ours.meet(terms_of(theirs.choice))
    (plan,) = {peer.choice.plan for peer in peers}
    assert (plan.model, plan.max_length, plan.pieces) == (MULTILINGUAL_MODEL, *read)


def test_a_later_member_takes_the_encoder_that_has_trained_whatever_its_language():
    peer = Newcomer(foreign=Foreign("de"))
    peer.meet(trained({}))
    assert (peer.choice.plan.model, peer.choice.foreign.language) == (DEFAULT_MODEL, "de")


def test_only_a_peer_that_a_user_chose_may_rename_the_federation():
    peer, terms = Newcomer(), trained(RELEASED | {"federation": "other"})
    assert [peer.meet(terms), peer.meet(terms, was_chosen=True)] == [False, True]
    assert peer.choice.plan.federation == "other"


@pytest.mark.parametrize("order", list(permutations(range(4)))[::5], ids=str)
def test_new_peers_follow_one_that_names_an_encoder_and_come_to_rest(order):
    peers = [Newcomer(), Newcomer(), Newcomer("--model=old/bert"), Newcomer("--model=third/bert")]
    meetings = list(permutations([peers[number] for number in order], 2))
    restarts = [sum(one.meet(terms_of(other.choice)) for one, other in meetings) for _ in range(3)]
    assert restarts[0] >= 2 and restarts[-1] == 0
    assert {peer.choice.plan.model for peer in peers} == {"old/bert", "third/bert"}


@pytest.mark.parametrize("source", ["", "/etc", "../hub", "~/model", "my/notes"])
def test_a_path_that_another_peer_names_is_never_opened(source, fetched):
    Path("my/notes").mkdir(parents=True)
    peer = Newcomer()
    assert not peer.meet(trained(source=source))
    assert "can't be fetched by name" in peer.verdict and "--model" in peer.verdict and source not in fetched


@pytest.mark.parametrize(
    ("source", "reason"),
    [("third/bert", "differs from the model of that name here"), ("gone/bert", "no model 'gone/bert'")],
)
def test_an_encoder_that_cannot_be_had_is_tried_once_and_then_explained(source, reason):
    peer, terms = Newcomer(), trained(source=source)
    assert [peer.meet(terms), peer.meet(terms)] == [True, False]
    assert reason in peer.verdict and "--model" in peer.verdict
    assert peer.choice == Choice.of({})


def test_others_cannot_keep_a_peer_starting_again():
    peer = Newcomer()
    assert sum(peer.meet(trained(source=f"gone/bert{n}")) for n in range(20)) == MAX_FAILURES

"""tests/storage/test_released.py has real peers that do this."""

import asyncio
import logging
import socket
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import pytest
from msgspec import structs

from fedp2p.config.plan import DEFAULT_MODEL
from fedp2p.daemon.planning import adoption
from fedp2p.daemon.planning.adoption import MAX_FAILURES, Adoption, first_choice
from fedp2p.daemon.planning.completion import Choice
from fedp2p.errors import BadInput
from fedp2p.network.server import PeerServer
from fedp2p.network.tls import tls_from
from fedp2p.network.wire import Meter
from fedp2p.protocol.concurrency import TaskSet
from fedp2p.protocol.messages import Hello
from fedp2p.protocol.records import Member
from tests.cli.peer_flags import configured

pytestmark = pytest.mark.usefixtures("fetched")
MEMBER = Member(id="a" * 64, name="ward", addresses=("127.0.0.1:1",), boot=0, incarnation=0, has_data=True)
RELEASED = {"model": "old/bert", "wide": 0}
KEY = bytes(32)


def greeting(choice):
    return Hello(MEMBER, choice.fields, "bert", model_source=choice.plan.model, standing=choice.standing)


def trained(flags=RELEASED, **changes):
    return structs.replace(greeting(Choice.of(flags)), standing="trained", **changes)


class Newcomer:
    def __init__(self, **flags):
        self.choice, self.adoption = Choice.of(flags), Adoption(flags)

    def meet(self, hello):
        """Whether it had to start again."""
        self.verdict = self.choice.fields != hello.plan and self.adoption.consider(self.choice, hello)
        if stopped := self.adoption.pending is not None:
            self.choice = self.adoption.take(self.choice)
        return stopped


def test_a_peer_that_names_no_encoder_takes_the_federations_and_says_so(caplog):
    peer, hello = Newcomer(max_length=64), trained(RELEASED | {"max_length": 64, "pieces": 2})
    with caplog.at_level(logging.INFO):
        peer.meet(hello)
    assert peer.choice.fields == hello.plan
    assert 'took from ward: --model old/bert --pooling first --prompt "" --pieces 2 --wide 0' in caplog.text


def test_a_peer_that_names_the_federations_encoder_takes_its_settings_even_from_a_folder():
    flags = {"pooling": "first", "max_length": 256, "prompt": "", "wide": 0}
    peer, hello = Newcomer(model=DEFAULT_MODEL), trained(flags, model_source="")
    peer.meet(hello)
    assert peer.choice.fields == hello.plan


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"model": "third/bert"}, {}),
        ({"pooling": "max"}, {}),
        ({"epsilon": 3.0}, {}),
        ({"masking": "required"}, {}),
        ({}, {"masking": "off"}),
        ({}, {"federation": "other"}),
        ({}, {"strategy": "sync+Momentum-0123"}),
    ],
    ids=str,
)
def test_nothing_is_taken_from_a_federation_that_it_could_not_then_join(ours, theirs):
    peer = Newcomer(**ours)
    assert not peer.meet(trained(RELEASED | theirs)) and not peer.verdict


@pytest.mark.parametrize("order", list(permutations(range(4)))[::5], ids=str)
def test_new_peers_follow_one_that_names_an_encoder_and_come_to_rest(order):
    peers = [Newcomer(), Newcomer(), Newcomer(model="old/bert"), Newcomer(model="third/bert")]
    meetings = list(permutations([peers[number] for number in order], 2))
    assert sum(one.meet(greeting(other.choice)) for one, other in meetings * 3) == 2
    assert {peer.choice.plan.model for peer in peers} == {"old/bert", "third/bert"}


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("", "is a folder on that machine"),
        ("/etc", "no valid Hugging Face name"),
        ("../hub", "no valid Hugging Face name"),
        ("~/model", "no valid Hugging Face name"),
        ("my/notes", "name of a file or folder here"),
    ],
)
def test_a_path_that_another_peer_names_is_never_opened(source, reason, fetched):
    Path("my/notes").mkdir(parents=True)
    peer = Newcomer()
    assert not peer.meet(trained(model_source=source))
    assert reason in peer.verdict and "--model" in peer.verdict and source not in fetched


@pytest.mark.parametrize(
    ("source", "fields", "reason"),
    [
        ("third/bert", {}, "differs from the model that has that name here"),
        ("gone/bert", {}, "no model 'gone/bert' is available"),
        ("old/bert", {"wide": "999999"}, "settings that can't be used"),
        ("old/bert", {"prompt": "["}, "settings that can't be used"),
    ],
)
def test_an_encoder_that_cannot_be_had_is_tried_once_and_then_explained(source, fields, reason):
    peer, hello = Newcomer(), trained(model_source=source, plan=trained().plan | fields)
    assert [peer.meet(hello), peer.meet(hello)] == [True, False]
    assert reason in peer.verdict and "--model" in peer.verdict
    assert peer.choice == Choice.of({})


def test_strangers_cannot_keep_a_peer_starting_again():
    peer = Newcomer()
    assert sum(peer.meet(trained(model_source=f"gone/bert{n}")) for n in range(20)) == MAX_FAILURES


@pytest.fixture
def joining(fetched, monkeypatch):
    """The first choice of a peer whose --join names one that answers with `hello`."""
    monkeypatch.setattr(adoption, "ASK_S", 30)
    monkeypatch.setattr(adoption, "ASK_BEFORE_DOWNLOAD_S", 30)

    async def join(hello, *flags, our_key=None, their_key=None):
        async def answer(envelope, _):
            return structs.replace(envelope, message=hello)

        sock, tasks = socket.create_server(("127.0.0.1", 0)), TaskSet()
        _, settings = configured(f"--join=127.0.0.1:{sock.getsockname()[1]}", *flags)
        tasks.start(PeerServer(answer, Meter()).serve(sock, their_key and tls_from(their_key).server))
        fetched.clear()
        try:
            return await asyncio.to_thread(first_choice, replace(settings, key=our_key))
        finally:
            await tasks.stop()

    return join


@pytest.mark.parametrize(
    ("our_key", "their_key", "model"),
    [
        (None, None, "old/bert"),
        (KEY, KEY, "old/bert"),
        (KEY, None, DEFAULT_MODEL),
        (KEY, b"x", DEFAULT_MODEL),
    ],
    ids=["open", "one key", "no key there", "another key"],
)
async def test_join_fetches_one_encoder_and_heeds_only_a_peer_with_the_key(
    our_key, their_key, model, joining, fetched
):
    choice = await joining(trained(), our_key=our_key, their_key=their_key)
    assert [choice.plan.model] == fetched == [model]


async def test_join_leaves_the_users_own_flags_as_they_are(joining):
    plan = (await joining(trained({"model": "old/bert"}), "--epsilon=3", "--pooling=max")).plan
    assert (plan.model, plan.epsilon, plan.pooling, plan.wide) == ("old/bert", 3, "max", 0)


async def test_join_refuses_a_folder_before_any_download(joining, fetched):
    with pytest.raises(BadInput, match=r"the encoder of ward, bert, is a folder.*--model"):
        await joining(trained(model_source=""))
    assert not fetched

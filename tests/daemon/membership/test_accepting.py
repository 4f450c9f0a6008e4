"""Who may join a federation that is not invite-only, and what each side has until then."""

import json
import logging
import shlex
import shutil
import time

import pytest

from fedp2p.cli.main import run_command
from fedp2p.config.plan import DEFAULT_MODEL
from fedp2p.daemon.membership import reception
from fedp2p.daemon.membership.network import Network
from fedp2p.daemon.planning import adoption
from fedp2p.data.dataset import SAMPLE_TEST, SAMPLE_TRAIN
from fedp2p.errors import BadInput
from fedp2p.storage import registry
from fedp2p.storage.audit import Audit
from fedp2p.storage.key import write_key
from fedp2p.storage.membership import MembershipFiles
from fedp2p.storage.places import state_home
from tests.cli.peer_flags import configured
from tests.storage.conftest import full_disk  # noqa: F401 (a fixture)

QUIET_S = 1.0  # in which peers that wait dial each other several times


@pytest.fixture(autouse=True)
def _made_up_hub(start, fetched):
    """After `start`, whose stand-ins it replaces."""


@pytest.fixture
def meet(start):
    return lambda host, name, *flags, **named: start(name, f"--join={host.address}", *flags, **named)


@pytest.fixture
def agree():
    def both_say_yes(one, other):
        one.accept(other.fingerprint)
        other.accept(one.fingerprint)

    return both_say_yes


@pytest.fixture
def together(until):
    def wait(*peers):
        names = sorted(peer.settings.name for peer in peers)
        until(lambda: all(peer.members == names for peer in peers))

    return wait


@pytest.fixture
def key(tmp_path):
    def flag(number=0):
        if not (path := tmp_path / f"key {number}").exists():
            write_key(path, bytes([number]) * 32)
        return f"--key-file={path}"

    return flag


def audited(peer, *kinds):
    return [event.summary for event in Audit(peer.folder).events() if event.event in kinds]


def as_printed(command):
    program, *words = shlex.split(command)
    assert program == "fedp2p"
    return words


@pytest.mark.parametrize("first", ["host", "guest"])
def test_nothing_is_given_or_taken_before_both_have_said_yes(
    first, start, meet, until, together, fetched, monkeypatch
):
    told, weigh = [], Network._weigh
    monkeypatch.setattr(Network, "_weigh", lambda *terms: told.append(terms) or weigh(*terms))
    host = start("host", "--model=old/bert", "--epochs=7", f"--data={SAMPLE_TRAIN}")
    fetched.clear()
    guest = meet(host, "guest")
    until(lambda: host.waiting == ["guest"] and guest.waiting == ["host"])
    assert guest.pending() == [{"name": "host", "address": host.address, "fingerprint": host.fingerprint}]
    willing, other = (host, guest) if first == "host" else (guest, host)
    willing.accept(other.settings.name)
    until(lambda: not willing.waiting)
    time.sleep(QUIET_S)
    assert other.waiting == [first] and (host.members, guest.members) == (["host"], ["guest"])
    assert not told and set(fetched) == {DEFAULT_MODEL} and not guest.seen.labels

    other.accept(first)
    together(host, guest)
    assert told and guest.resources.choice.fields == host.resources.choice.fields
    assert guest.resources.choice.plan.model == "old/bert"


def test_a_peer_that_needs_no_yes_downloads_only_the_federations_encoder(
    start, meet, key, fetched, monkeypatch
):
    monkeypatch.setattr(adoption, "cached_snapshot", lambda _: None)
    monkeypatch.setattr(adoption, "ASK_S", 30)
    host, unproven = start("host", "--model=old/bert", key()), start("unproven", "--model=old/bert", "--open")
    for name, asked, flag, model in [
        ("same key", host, key(), "old/bert"),
        ("another key", host, key(1), DEFAULT_MODEL),
        ("no key there", unproven, key(), DEFAULT_MODEL),
    ]:
        fetched.clear()
        assert {meet(asked, name, flag).resources.choice.plan.model} == set(fetched) == {model}


def test_one_yes_admits_to_all_lasts_across_restarts_and_is_in_every_audit_record(
    start, meet, agree, until, together
):
    a = start("a")
    agree(a, b := meet(a, "b"))
    together(a, b)
    c = start("c")
    agree(b, c)  # before they have met
    for peer in (a, b, c):
        peer.stop()
    a = start("a", f"--listen={a.address}")
    b = start("b")
    together(a, b)
    c = meet(b, "c")
    together(a, b, c)
    assert not (a.waiting or b.waiting or c.waiting)
    until(
        lambda: all(
            "c joined, admitted by b on a member's yes." in audited(one, "joined") for one in (a, b, c)
        )
    )
    assert {"a said yes to a peer.", "b said yes to a peer."} <= set(audited(a, "accepted"))


def test_a_fingerprint_with_a_slip_is_refused_with_the_right_one(start, meet, until):
    a = start("a")
    b = meet(a, "b")
    until(lambda: a.waiting == ["b"])
    slip = b.fingerprint[:-1] + ("0" if b.fingerprint[-1] != "0" else "1")
    with pytest.raises(BadInput, match=f"but b has {b.fingerprint}"):
        a.accept(slip)


def test_the_whole_plan_is_taken_with_an_epsilon_of_its_own_and_a_weaker_plan_is_refused(
    start, meet, until, together, tmp_path
):
    (rows := tmp_path / "rows.csv").write_text(
        "text,label\n" + "".join(f"row {k},a|b\nrow {-k}!,c\n" for k in range(9))
    )
    host = start("host", "--open", "--multi-label", "--labels=a,b,d", "--epsilon=8", "--epochs=7")
    own, bare = meet(host, "own", "--open", "--epsilon=2", f"--data={rows}"), meet(host, "bare", "--open")
    strict = meet(host, "strict", "--open", "--masking=required")
    together(host, own, bare)
    plans = [peer.resources.choice.plan for peer in (own, bare)]
    assert {(plan.multi_label, plan.labels, plan.epochs) for plan in plans} == {(True, ("a", "b", "d"), 7)}
    assert [plan.epsilon for plan in plans] == [2, 8]
    assert set(own.resources.rows.dataset.label_counts()) == {"a", "b"}  # read again, as the plan says
    until(lambda: "--masking is required here and auto in the federation" in str(strict.seen.refused))
    assert strict.members == ["strict"] and strict.resources.choice.plan.epochs != 7
    bare.stop()
    assert start("bare").resources.choice.plan.epsilon == 8

    plain = start("plain", "--open", "--epochs=7", "--seed=3")
    private = meet(plain, "private", "--open", "--epsilon=2")
    until(lambda: "the federation trains without --epsilon" in str(private.seen.refused))
    assert private.members == ["private"] and private.resources.choice.plan.epsilon == 2


def test_a_first_run_waits_a_while_for_a_peer_that_is_pending(start, meet, until, monkeypatch):
    host = start("host", f"--data={SAMPLE_TRAIN}")
    meet(host, "guest")
    until(lambda: host.network._node.me.expects == 2)
    monkeypatch.setattr(reception, "WAIT_FOR_PENDING_S", 0)
    until(lambda: host.network._node.me.expects == 0)
    assert host.waiting == ["guest"]


def test_peers_of_one_home_need_no_yes_until_their_federation_has_an_outsider(
    start, meet, agree, until, together, tmp_path
):
    home = tmp_path / "one home"
    a = start("a", home=home)
    together(a, b := meet(a, "b", home=home))
    until(lambda: "b joined, admitted by a as a peer of the same user and machine." in audited(a, "joined"))
    agree(a, outsider := meet(a, "outsider"))
    together(a, b, outsider)
    late = meet(b, "late", home=home)
    until(lambda: b.waiting == ["late"] and late.waiting == ["b"])
    assert late.members == ["late"]


def test_accept_tells_twins_apart_and_its_printed_commands_work(
    start, meet, fedp2p, until, refused, caplog, capsys
):
    caplog.set_level(logging.INFO)
    host, odd = start("the host's"), "<b>[red]%s $(x)\x1b[2J"
    assert fedp2p(host, "accept") == "Nobody waits."
    one, two, third, _ = (
        meet(host, folder, f"--name={name}")
        for folder, name in [("1", "twin"), ("2", "twin"), ("3", odd), ("4", "last")]
    )
    shown = odd.replace("\x1b", r"\x1b")
    until(lambda: host.waiting == [shown, "last", "twin", "twin"])
    listing = fedp2p(host, "accept")
    assert f"twin ({one.fingerprint}), at 127.0.0.1" in listing and shown in listing
    assert "Masks can't hide two members" in listing
    with refused(f"several peers are named twin.*{two.fingerprint}"):
        fedp2p(host, "accept", "twin")
    with refused("no peer named lats waits.*last"):
        fedp2p(host, "accept", "last", "lats")
    assert len(host.waiting) == 4 and not audited(host, "accepted")

    assert f"Accepted twin ({one.fingerprint})" in fedp2p(host, "accept", one.fingerprint.upper())
    with refused("several peers are named twin"):  # or a repeated command would let the other in
        fedp2p(host, "accept", "twin")
    until(lambda: f"Train with {shown} ({third.fingerprint})?" in caplog.text)
    question = next(line for line in caplog.messages if line.startswith(f"Train with {shown} ("))
    run_command(as_printed(question.partition("To say yes: ")[2]))
    run_command(["status", host.url])
    line = next(line for line in capsys.readouterr().out.splitlines() if f"twin ({two.fingerprint})" in line)
    run_command(as_printed(line.partition("? ")[2]))
    until(lambda: host.waiting == ["last"])
    assert fedp2p(host, "accept", "--all").count("Accepted") == 1
    until(lambda: not host.waiting)
    assert len(audited(host, "accepted")) == 4


def test_a_yes_can_be_taken_back_and_given_again(start, meet, fedp2p, until, together):
    host = start("host")
    guest = meet(host, "guest")
    until(lambda: host.waiting and guest.waiting)
    fedp2p(host, "accept", "guest")
    assert f"guest ({guest.fingerprint}) is accepted, and has not joined" in fedp2p(host, "members")
    until(lambda: not host.waiting)
    assert "taken back" in fedp2p(host, "remove", "guest")
    until(lambda: host.waiting == ["guest"])
    guest.accept("host")
    time.sleep(QUIET_S)
    assert host.members == ["host"] and audited(host, "withdrawn")
    host.accept("guest")
    together(host, guest)


@pytest.mark.parametrize("way", ["yes", "key", "open", "home", "invitation"])
def test_under_each_way_members_are_listed_checked_and_removed_and_come_back_only_as_new_ones(
    way, start, meet, agree, key, fedp2p, until, together, refused, tmp_path
):
    flags = {"key": [key()], "open": ["--open"]}.get(way, [])
    home = tmp_path / "one home" if way == "home" else None
    a, codes = start("a", *flags, home=home), {}

    def admit(name):
        if way == "invitation":
            codes[name] = fedp2p(a, "invite", name)
            return start(name, f"--invitation={codes[name]}")
        peer = meet(a, name, *flags, home=home)
        if way == "yes":
            agree(a, peer)
        return peer

    together(a, b := admit("b"), c := admit("c"))
    assert a.seen.privacy.closed == (way != "open")
    listed = json.loads(fedp2p(c, "members", "--json"))
    assert {one["name"]: one["fingerprint"] for one in listed} == {
        peer.settings.name: peer.fingerprint for peer in (a, b, c)
    }
    assert fedp2p(c, "check").count(" ok") == 10
    how = {"yes": "a member's yes", "key": "holding the key", "open": "open to anyone", "home": "same user"}
    until(
        lambda: any(
            one.startswith("c joined") and how.get(way, "invited by a") in one for one in audited(b, "joined")
        )
    )

    assert "a joined, invited" not in str(audited(b, "joined"))

    earlier = c.fingerprint
    fedp2p(b, "remove", "c")
    until(lambda: c.ending)
    assert c.ending.startswith("this member was removed by b; start it again")
    with refused("c was removed"):
        fedp2p(a, "accept", "c")
    again = [f"--invitation={codes['c']}"] if codes else flags
    meet(a, "c", *again, home=home).stop()
    c = meet(a, "c", *again, home=home)
    until(lambda: "a" in c.waiting)
    assert c.members == ["c"] and c.fingerprint != earlier
    together(a, b)
    agree(a, c)
    together(a, b, c)
    for peer in (a, b):
        known = {(one.fingerprint, one.removed) for one in peer.seen.membership.members if one.name == "c"}
        assert known == {(earlier, True), (c.fingerprint, False)}


@pytest.mark.parametrize("way", ["key", "open"])
def test_a_changed_key_or_a_dropped_open_shuts_out_those_that_came_in_by_it(
    way, start, meet, agree, key, until, together
):
    before, after = ([key()], [key(1)]) if way == "key" else (["--open"], [])
    host = start("host", *before)
    together(host, guest := meet(host, "guest", *before))
    host.stop()
    host = start("host", f"--listen={host.address}", *after)
    until(lambda: host.waiting == ["guest"])
    assert host.paths == {"host": "self"} and host.seen.privacy.closed
    host.accept("guest")
    together(host, guest)
    until(lambda: "guest joined, admitted by host on a member's yes." in audited(host, "joined"))


def test_a_missing_key_shuts_nobody_out_and_another_key_or_federation_admits_nobody(
    start, meet, key, until, together
):
    host = start("host", key())
    guest, other = meet(host, "guest", key()), meet(host, "other", key(1))
    elsewhere = meet(host, "elsewhere", key(), "--federation=another")
    until(lambda: host.waiting == ["other"] and "federation differs" in str(elsewhere.seen.refused))
    together(host, guest)
    guest.stop()
    together(host, start("guest"))
    assert (other.members, elsewhere.members) == (["other"], ["elsewhere"])


def test_a_member_on_another_file_is_told_how_to_go_on_and_its_rows_go_nowhere(
    start, meet, agree, until, together
):
    member = start("the member", f"--data={SAMPLE_TRAIN}", "--federation=wards", home=state_home())
    agree(member, other := meet(member, "other"))
    together(member, other)
    fingerprint = member.fingerprint
    until(lambda: len(MembershipFiles(member.folder).member().register.members) == 2)
    registry._listing_path(other.folder).unlink()  # it stands for another machine's
    warning = configured(f"--data={SAMPLE_TEST}", "--listen=127.0.0.1:0")[1].other_membership
    assert "in the federation wards as the member" in warning
    new = meet(member, "new", "--federation=wards", home=state_home())
    until(lambda: new.waiting == ["the member"])
    assert len(new.members) == 1
    new.stop()
    assert not configured(f"--data={SAMPLE_TEST}")[1].needs_a_yes  # a second peer may be meant
    member.stop()
    assert configured(f"--data={SAMPLE_TEST}")[1].needs_a_yes  # even under a saved key
    _, *flags = as_printed(warning.partition("run: ")[2])
    member = start("the member", *flags, home=state_home())
    together(member, other)
    assert (member.fingerprint, member.settings.data) == (fingerprint, (SAMPLE_TEST,))


def test_a_running_copy_becomes_a_stranger_and_a_fresh_start_leaves(start, meet, agree, until, together):
    a = start("a")
    agree(a, b := meet(a, "b"))
    together(a, b)
    until(lambda: audited(b, "joined"))
    shutil.copytree(b.folder, b.folder.with_name("copy"))
    copy = start("copy")
    until(lambda: a.waiting == ["copy"])
    assert copy.fingerprint != b.fingerprint and copy.members == ["copy"]
    together(a, b)
    earlier = b.fingerprint
    b.stop()
    b = start("b", "--fresh")
    assert b.paths == {"b": "self"} and b.fingerprint != earlier


def test_a_first_start_on_a_full_disk_is_the_same_member_as_later_ones(start, full_disk, until):  # noqa: F811
    (peer := start("peer")).stop()
    for name in ("register.json", "member-keys.json"):  # as from before folders had them
        (peer.folder / name).unlink()
    with full_disk():
        fingerprint = (peer := start("peer")).fingerprint
        assert "No space left" in str(peer.seen.warnings)
        peer.stop()
        peer = start("peer")
        assert peer.fingerprint == fingerprint
    until(lambda: not peer.seen.warnings)
    peer.stop()
    assert start("peer").fingerprint == fingerprint


def test_an_invite_only_federation_takes_no_yes(start, fedp2p):
    with pytest.raises(BadInput, match="invite-only: an admin admits a peer with `fedp2p invite NAME`"):
        fedp2p(start("founder", "--invite-only"), "accept", "0123-4567-89ab-cdef")

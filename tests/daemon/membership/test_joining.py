import shutil
import time
from pathlib import Path

import pytest
from msgspec import structs

from fedp2p.daemon.membership import admission, enrolment, terms
from fedp2p.daemon.planning.adoption import offered_in
from fedp2p.daemon.planning.resolution import resolve
from fedp2p.errors import Failure
from fedp2p.network.admission.invitation import Invitation
from fedp2p.network.mesh.frames import Terms
from fedp2p.privacy.masks import Masker
from fedp2p.storage.table import IDENTITY, KEYS, REGISTER
from tests.harness.federation import TINY_MODEL

RELEASED = Path(__file__).parents[2] / "storage" / "released" / "245dd94"


def test_one_pasted_word_gives_a_member_its_name_and_the_whole_plan(founder, start, fedp2p, until, capsys):
    code = fedp2p(founder, "invite", "Bank B")
    member = start("b", f"--invitation={code}")
    assert "--epochs 7" in capsys.readouterr().err
    assert member.resources.choice.fields == founder.resources.choice.fields
    assert (member.settings.name, member.settings.min_peers) == ("Bank B", 3)
    until(lambda: founder.paths == {"founder": "self", "Bank B": "direct"})
    for flags in ([f"--invitation={code}"], [], [f"--model={TINY_MODEL}"]):
        member.stop()
        member = start("b", *flags)
        assert member.resources.choice.fields == founder.resources.choice.fields
        assert member.settings.min_peers == 3
        until(lambda: member.paths["founder"] == "direct")  # noqa: B023
    keys = (member.folder / KEYS.name).read_text().split('"')[5::4]
    assert (member.folder / KEYS.name).stat().st_mode & 0o077 == 0 and len(keys[0]) == 44
    assert not any(key in path.read_text() for key in keys for path in founder.folder.glob("*.json*"))


def test_each_bad_invitation_has_its_own_message(founder, start, fedp2p, refused, monkeypatch, tmp_path):
    used, withdrawn, expired = (fedp2p(founder, "invite", name) for name in ("used", "withdrawn", "expired"))
    replaced, good = (fedp2p(founder, "invite", "good", "--expires=30d") for _ in range(2))
    member = start("used", f"--invitation={used}")
    fedp2p(founder, "invite", "withdrawn", "--withdraw")
    later = time.time() + 8 * 86400
    monkeypatch.setattr(admission, "time", type("IssuersClock", (), {"time": lambda: later}))
    parsed = Invitation.parse(good)
    foreign = structs.replace(parsed, federation=bytes(16)).code
    for code, words in [
        (used, "used already"),
        (withdrawn, "withdrawn"),
        (replaced, "withdrawn"),
        (expired, "has expired"),
        (good[:-9] + good[-8:], "mistyped"),
        ("invitation.txt", "no invitation, and no file"),
        (structs.replace(parsed, secret=bytes(16)).code, "not one that its issuer knows"),
    ]:
        with refused(words):
            start("new", f"--invitation={code}")
    with pytest.raises(Failure, match="belongs to another federation"):
        start("new", f"--invitation={foreign}")
    member.stop()
    for code, words in [(foreign, "from another federation"), (good, "the member used already")]:
        with refused(words):
            start("used", f"--invitation={code}")
    (tmp_path / "mail.txt").write_text(f"{good[:60]}\r\n{good[60:]}\r\n", encoding="utf-16")
    assert start("new", f"--invitation={tmp_path / 'mail.txt'}").settings.name == "good"


def test_a_flag_that_the_plan_would_override_stops_the_join_and_spares_the_invitation(
    founder, start, fedp2p, refused, tmp_path
):
    invitation = f"--invitation={fedp2p(founder, 'invite', 'b')}"
    for flag, words in [
        ("--epsilon=3", "trains without --epsilon"),
        ("--masking=required", "--masking is required here and auto in the federation"),
        ("--federation=other", "--federation is other here"),
        (f"--data={tmp_path / 'missing.csv'}", "missing.csv"),
    ]:
        with refused(words):
            start("b", invitation, flag)
    start("private", f"--model={TINY_MODEL}", "--invite-only", "--epsilon=3").stop()
    for name in (KEYS.name, REGISTER.name):
        (tmp_path / "private" / name).unlink()
    with refused("trains without --epsilon"):
        start("private", invitation)  # it was given at an earlier start
    assert start("b", invitation, "--epochs=7").settings.name == "b"


def offer(**plan):
    return Terms("a", {"model": "intfloat/e5-small-v2", **plan}, "", "", 2)


def agreed(offered, given):
    return resolve(given, offered=offered_in(offered)).flags


def test_a_member_keeps_its_own_epsilon_and_otherwise_takes_the_issuers():
    assert agreed(offer(epsilon=8.0), {"epsilon": 1.0})["epsilon"] == 1.0
    assert agreed(offer(epsilon=8.0), {})["epsilon"] == 8.0
    assert "epsilon" not in agreed(offer(), {})


def test_no_plan_is_taken_that_rules_out_masks_or_the_epsilon_of_an_old_folder(
    founder, join, refused, tmp_path
):
    with refused("rules masks out"):
        agreed(offer(robust="clip"), {"masking": "auto"})
    shutil.copytree(RELEASED / "private", tmp_path / "private")
    with refused("trains without --epsilon"):
        join(founder, "private")


def test_a_plan_never_names_code_or_a_local_file(refused, tmp_path, monkeypatch):
    for code in ({"strategy": "sync+Mine-0123"}, {"task": "mine-0123"}):
        with refused("code is never taken"):
            agreed(offer(**code), {})
        assert agreed(offer(**code), code).items() > code.items()
    monkeypatch.chdir(tmp_path)
    (tmp_path / "here").mkdir()
    for model in (str(tmp_path), "../elsewhere", "here"):
        with refused("can't be fetched by name"):
            agreed(offer(model=model), {})
    with refused("plan can't be used"):
        agreed(offer(novelty=1), {})


def test_a_join_whose_answer_was_lost_can_be_repeated(founder, start, fedp2p, refused, monkeypatch):
    invitation = f"--invitation={fedp2p(founder, 'invite', 'b')}"

    async def losing(*arguments, **named):
        await terms.ask_to_join(*arguments, **named)
        raise Failure("the connection broke")

    with monkeypatch.context() as patch, pytest.raises(Failure, match="broke"):
        patch.setattr(enrolment, "ask_to_join", losing)
        start("b", invitation)
    with refused("used already"):
        start("c", invitation)
    assert start("b", invitation).settings.name == "b"


def test_a_shared_key_federation_moves_to_invitations_with_its_models_and_ids(
    start, join, until, refused, tmp_path
):
    for name in ("finished", "behind"):
        shutil.copytree(RELEASED / name, tmp_path / name)
    founder = start("finished", "--invite-only", f"--key-file={RELEASED / 'key.txt'}")
    member = join(founder, "behind")
    until(lambda: member.paths["finished"] == "direct")
    for peer in (founder, member):
        was = Masker(IDENTITY.read(RELEASED / peer.folder.name).secret_key).member_id
        assert (peer.folder / "checkpoint").exists() and peer.settings.ways.key is None
        assert peer.seen.privacy.closed and peer.resources.enrolment.keys.member_id == was
    member.stop()
    with refused("can't be opened"):
        start("behind", "--open")


@pytest.mark.parametrize("name", [KEYS.name, REGISTER.name])
def test_a_damaged_file_stops_the_peer_and_never_opens_it(founder, start, refused, name):
    founder.stop()
    (founder.folder / name).write_text((founder.folder / name).read_text()[:-20])
    with refused("is damaged"):
        start("founder")

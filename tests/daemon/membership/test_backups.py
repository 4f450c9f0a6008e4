"""Members whose state folders are restored from backups.

`format_1/` has what commit 1f7da35 wrote, with no addresses: a founder, a backup of it from when three more
invitations were open, and a witness. One of those was then used and its holder removed, and one withdrawn.
"""

import json
import shutil
from pathlib import Path

import pytest
from msgspec import structs

from fedp2p.daemon.membership import admission, discovery
from fedp2p.network.admission.invitation import Invitation
from fedp2p.storage.membership import MembershipFiles
from fedp2p.storage.table import KEYS, REGISTER

FORMAT_1 = Path(__file__).with_name("format_1")


@pytest.fixture(autouse=True)
def _little_patience(monkeypatch):
    monkeypatch.setattr(admission, "FIRST_LINK_S", 0.1)
    monkeypatch.setattr(discovery, "CHECK_S", 0.1)


@pytest.fixture
def back_up(start):
    """Gives a function that restores the peer, and starts it at the address that it had."""

    def backed_up(peer):
        files = {
            name: (peer.folder / name).read_bytes() for name in (KEYS.name, REGISTER.name, "identity.json")
        }

        def restore():
            for name, content in files.items():
                (peer.folder / name).write_bytes(content)
            return start(peer.folder.name, f"--listen={peer.address}")

        return restore

    return backed_up


def stop(*peers):
    for peer in peers:
        peer.stop()


def test_a_restored_admin_revives_no_invitation_before_or_after_it_hears_from_a_member(
    founder, start, join, back_up, fedp2p, until, refused
):
    witness = join(founder, "witness", "--dial-out-only")
    codes = {name: fedp2p(founder, "invite", name) for name in ("removed", "withdrawn", "replaced", "open")}
    restore = back_up(founder)
    start("removed", f"--invitation={codes['removed']}", "--dial-out-only").stop()
    fedp2p(founder, "invite", "withdrawn", "--withdraw")
    fedp2p(founder, "invite", "replaced")
    until(lambda: "removed" in witness.paths)
    fedp2p(founder, "remove", "removed")
    until(lambda: "removed" not in witness.paths)
    stop(witness, founder)

    founder = restore()
    assert "removed is invited" in fedp2p(founder, "members")
    newcomer = join(founder, "newcomer", "--dial-out-only")  # it is no witness
    until(lambda: newcomer.paths["founder"] == "direct")
    for code in codes.values():
        with refused("heard from no member since it started"):
            start("again", f"--invitation={code}")
    start("witness", "--dial-out-only")
    until(lambda: founder.paths["witness"] == "direct")
    for name, words in [("removed", "used already"), ("withdrawn", "withdrawn"), ("replaced", "withdrawn")]:
        with refused(words):
            start("again", f"--invitation={codes[name]}")
    until(lambda: fedp2p(founder, "members").count("is invited") == 1)
    assert start("again", f"--invitation={codes['open']}", "--dial-out-only").settings.name == "open"


def test_a_second_use_that_a_lone_admin_could_not_know_of_lapses_once_a_member_connects(
    founder, start, join, back_up, fedp2p, until
):
    code, restore = fedp2p(founder, "invite", "b"), back_up(founder)
    first = start("first", f"--invitation={code}", "--dial-out-only")
    stop(first, founder)
    founder = restore()
    second = start("second", f"--invitation={code}", "--dial-out-only")
    until(lambda: founder.paths["b"] == "direct")
    first = start("first", "--dial-out-only")
    until(lambda: second.ending)
    assert second.ending == "this member was removed, as its invitation had been used or withdrawn before"
    until(lambda: first.paths == {"founder": "direct", "b": "self"} and founder.paths["b"] == "direct")


def test_a_restored_member_replaces_the_later_addresses_that_it_has_forgotten(
    founder, start, join, back_up, until
):
    def published():
        register = MembershipFiles(founder.folder).member().register
        return register.addresses_of(register.named("b")[0].member_id)

    member = join(founder, "b")
    restore, address = back_up(member), member.address
    for _ in range(3):
        member.stop()
        member = start("b")
        until(lambda: published() == (member.address,))  # noqa: B023
    member.stop()
    restore()
    until(lambda: published() == (address,))


def test_a_folder_from_before_it_joined_can_be_invited_again(founder, start, join, fedp2p, until):
    member = join(founder, "b", "--dial-out-only")
    member.stop()
    fedp2p(founder, "remove", "b")
    for name in (KEYS.name, REGISTER.name):
        (member.folder / name).unlink()
    join(founder, "b", "--dial-out-only")
    until(lambda: founder.paths.get("b") == "direct")


@pytest.mark.parametrize("upgraded", [True, False], ids=["after an upgrade", "with the upgrade"])
def test_invitations_of_format_1_stay_open_or_ended_through_a_restore(
    upgraded, start, until, refused, tmp_path
):
    def both(founders_files):
        shutil.copytree(FORMAT_1 / founders_files, tmp_path / "founder", dirs_exist_ok=True)
        founder = start("founder")
        witness = start("witness", "--dial-out-only", f"--join={founder.address}")
        until(lambda: founder.paths == {"founder": "self", "witness": "direct"})
        return founder, witness

    def use(name):
        invitation = structs.replace(Invitation.parse(codes[name]), addresses=(founder.address,))
        return start("new", f"--invitation={invitation.code}", "--dial-out-only")

    codes = json.loads((FORMAT_1 / "invitations.json").read_text())
    shutil.copytree(FORMAT_1 / "witness", tmp_path / "witness")
    if upgraded:
        founder, witness = both("founder")
        until(lambda: witness.paths["founder"] == "direct")
        stop(witness, founder)
        for name in ("founder", "witness"):
            saved = MembershipFiles(FORMAT_1 / name).saved()
            assert set(saved.audited) == set(MembershipFiles(tmp_path / name).saved().audited)
    founder, witness = both("early")
    with refused("used already"):
        use("removed")
    if upgraded:  # format 1 told nobody of a withdrawal
        with refused("withdrawn"):
            use("withdrawn")
    assert use("open").settings.name == "open"

import json

from fedp2p.daemon.membership.administration import Administration
from fedp2p.storage.audit import Audit


def test_admins_invite_and_remove_without_the_founder_even_from_behind_a_relay(
    founder, start, join, fedp2p, until, refused
):
    relay = join(founder, "relay")
    deputy = join(founder, "deputy", "--dial-out-only")
    until(lambda: deputy.paths["relay"] == "direct")
    for words in (["invite", "guest"], ["remove", "relay"], ["members", "--make-admin=deputy"]):
        with refused("only an admin may .*: ask founder"):
            fedp2p(deputy, *words)
    with refused("the only admin"):
        Administration(founder.folder).remove("founder")
    fedp2p(founder, "members", "--make-admin=deputy")
    until(
        lambda: (
            [one["name"] for one in json.loads(fedp2p(deputy, "members", "--json")) if one["admin"]]
            == ["deputy", "founder"]
        )
    )
    founder.stop()

    late = join(deputy, "late", "--dial-out-only")
    until(lambda: late.paths == {"founder": "none", "relay": "direct", "deputy": "relay", "late": "self"})
    assert "founder" in fedp2p(deputy, "remove", "founder")
    until(lambda: "founder" not in late.paths and "founder" not in relay.paths)
    founder = start("founder")
    until(lambda: founder.ending)
    assert founder.ending == "this member was removed by deputy"
    with refused("this member was removed by deputy"):
        fedp2p(founder, "invite", "guest")

    relay.stop()
    assert [event.summary for event in Audit(relay.folder).events() if "fingerprint" in event.facts] == [
        "founder founded the federation.",
        "relay joined, invited by founder.",
        "deputy joined, invited by founder.",
        "deputy was made an admin by founder.",
        "late joined, invited by deputy.",
        "founder was removed by deputy.",
    ]


def test_a_removal_outlasts_restarts_and_only_a_new_invitation_undoes_it(
    founder, start, join, fedp2p, until, refused
):
    code = fedp2p(founder, "invite", "b")
    start("b", f"--invitation={code}").stop()
    founder.stop()
    assert "not running" in fedp2p(founder, "remove", "b")
    founder = start("founder", f"--listen={founder.address}")
    member = start("b", f"--invitation={code}")
    until(lambda: member.ending)
    assert member.ending == "this member was removed by founder" and founder.paths == {"founder": "self"}
    with refused("b was removed by founder already"):
        fedp2p(founder, "remove", "b")
    member.stop()
    member = join(founder, "b")
    until(lambda: founder.paths.get("b") == "direct")
    listed = json.loads(fedp2p(founder, "members", "--json", "--all"))
    assert len({one["fingerprint"] for one in listed if one["name"] == "b"}) == 2


def test_mistaken_commands_say_what_to_do(founder, fedp2p, refused):
    fedp2p(founder, "invite", "b")
    assert "b is invited, until" in fedp2p(founder, "members")
    for words, message in [
        (["invite", "founder"], "a member already"),
        (["invite", "two\nlines"], "printable"),
        (["invite", "c", "--expires=soon"], "write it as"),
        (["invite", "c", "--withdraw"], "no open invitation"),
        (["remove", "b"], "no member is named b: the members are founder; .*--withdraw"),
        (["remove", "founder"], "no member would hear"),
    ]:
        with refused(message):
            fedp2p(founder, *words)

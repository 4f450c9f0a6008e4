import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec import structs

from fedp2p.errors import BadInput
from fedp2p.network.admission.invitation import Applicant, Invitation

INVITATION = Invitation(
    b"f" * 16, b"i" * 16, b"s" * 16, "Ärzte", ("fed.example.org:443", "[2001:db8::1]:7470")
)


def test_an_invitation_survives_a_mail_program():
    code = INVITATION.code
    assert code.replace("-", "").isalnum()
    assert Invitation.parse(f"  {code[:70]}\r\n {code[70:].upper()}\n") == INVITATION


def test_every_wrong_missing_or_extra_character_is_noticed():
    code = INVITATION.code
    for at in range(len("fedp2p-invitation-1-"), len(code)):
        other = "a" if code[at] != "a" else "b"
        for wrong in (code[:at] + other + code[at + 1 :], code[:at], code[:at] + other + code[at:]):
            with pytest.raises(BadInput, match="mistyped"):
                Invitation.parse(wrong)


def test_a_newer_format_asks_for_an_upgrade():
    with pytest.raises(BadInput, match="newer fedp2p"):
        Invitation.parse(INVITATION.code.replace("-1-", "-2-"))


def test_an_application_holds_for_one_id_and_one_secret():
    applicant = Applicant.of("a" * 64, Ed25519PrivateKey.generate(), b"secret")
    assert applicant.applies_with(b"secret") and not applicant.applies_with(b"another")
    assert not structs.replace(applicant, member_id="b" * 64).applies_with(b"secret")

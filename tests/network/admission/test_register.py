import os
from random import Random

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fedp2p.network.admission.certificates import Admission, Signer, shown
from fedp2p.network.admission.register import Register
from fedp2p.network.admission.signed_records import Removal, SignedRecord, Whereabouts, signed

INVITATION = bytes(32)


def certified(sponsor, name, member_id=None, used_at=None):
    key, admission = Ed25519PrivateKey.generate(), used_at and Admission(INVITATION, used_at)
    member_id = member_id or os.urandom(32).hex()
    return Signer(
        sponsor.certify(name, member_id, key.public_key().public_bytes_raw(), admission or "invitation"), key
    )


def admit(register, sponsor, name, admin=False, used_at=None):
    member = certified(sponsor, name, used_at=used_at)
    assert register.merge([SignedRecord(member.certificate.der)])
    assert not admin or register.promote(member.member_id, sponsor)
    return member


def copy(register):
    return Register(register.root, register.signed_records.values())


def names(register):
    return sorted(one.name for one in register.members.values())


def met(one, other):
    """The members that both have afterwards, and after a restart."""
    ones, others = list(one.signed_records.values()), list(other.signed_records.values())
    one.merge(others)
    other.merge(ones)
    assert one.members == other.members == copy(one).members == copy(other).members
    return names(one)


@pytest.fixture
def founder():
    return Signer.founder("founder", "f" * 64, Ed25519PrivateKey.generate())


@pytest.fixture
def register(founder):
    return Register(founder.certificate.fingerprint, [SignedRecord(founder.certificate.der)])


def test_only_an_admin_admits_promotes_or_removes(register, founder):
    member, other = admit(register, founder, "member"), admit(register, founder, "other")
    assert not register.merge([SignedRecord(certified(member, "guest").certificate.der)])
    assert not register.promote(member.member_id, member)
    assert not register.remove(other.member_id, member)
    assert register.promote(member.member_id, founder) and register.remove(other.member_id, member)
    assert names(copy(register)) == ["founder", "member"]


def test_a_signed_record_in_the_founders_name_needs_the_founders_key(register, founder):
    member = admit(register, founder, "member")
    impostor = Signer(founder.certificate, member.key)
    assert not register.merge([SignedRecord(certified(impostor, "guest").certificate.der)])
    assert not register.remove(founder.member_id, impostor)
    assert not register.place(("192.0.2.1:443",), impostor)


def test_another_founder_starts_no_register(founder):
    other = Signer.founder("founder", founder.member_id, Ed25519PrivateKey.generate())
    assert not Register(founder.certificate.fingerprint, [SignedRecord(other.certificate.der)]).members


def test_not_even_an_admin_can_certify_a_members_id_again(register, founder):
    member = admit(register, founder, "member")
    double = certified(founder, "member", member.member_id).certificate
    assert not register.merge([SignedRecord(double.der)]) and not register.holder_of(double.public_key)


def test_a_removal_outlasts_every_older_signed_record_and_frees_the_name(register, founder):
    member = admit(register, founder, "member")
    before = copy(register)
    register.remove(member.member_id, founder)
    assert not register.merge(before.signed_records.values()) and names(register) == ["founder"]
    again = admit(register, founder, "member")
    assert register.named("member") == [again.certificate]


def test_the_federation_outlives_its_founder(register, founder):
    deputy = admit(register, founder, "deputy", admin=True)
    admit(register, founder, "member")
    assert register.remove(founder.member_id, deputy)
    admit(register, deputy, "late")
    assert not register.merge([SignedRecord(certified(founder, "guest").certificate.der)])
    assert names(copy(register)) == ["deputy", "late", "member"]


def test_what_a_removed_admin_got_past_an_unaware_member_lapses(register, founder):
    admin = admit(register, founder, "admin", admin=True)
    admit(register, admin, "earlier")
    unaware = copy(register)
    register.remove(admin.member_id, founder)
    puppet = admit(unaware, admin, "puppet", admin=True)
    admit(unaware, puppet, "puppet's puppet")
    assert not register.merge(unaware.signed_records.values())
    assert unaware.merge(register.signed_records.values())
    assert names(unaware) == names(copy(unaware)) == names(register) == ["earlier", "founder"]
    assert "admin had lost the right" in unaware.why_removed(puppet.member_id)


def test_a_removed_admin_can_remove_nobody_where_its_removal_is_known(register, founder):
    admin = admit(register, founder, "admin", admin=True)
    admit(register, admin, "earlier")
    register.remove(admin.member_id, founder)
    assert not register.remove(founder.member_id, admin)
    assert not register.merge([signed(Removal(admin.member_id, admin.member_id, ()), admin)])


def test_removals_on_two_sides_of_a_partition_both_hold(register, founder):
    admin = admit(register, founder, "admin", admin=True)
    one, other = admit(register, founder, "one"), admit(register, founder, "other")
    far = copy(register)
    register.remove(one.member_id, founder)
    far.remove(other.member_id, admin)
    assert register.merge(far.signed_records.values()) and far.merge(register.signed_records.values())
    assert names(register) == names(far) == ["admin", "founder"]


def test_the_second_use_of_an_invitation_lapses_with_all_that_rests_on_it(register, founder):
    restored = copy(register)
    admit(register, founder, "first", used_at=1)
    second = admit(restored, founder, "second", admin=True, used_at=2)
    guest = admit(restored, second, "guest")
    own = copy(restored)
    assert met(register, restored) == ["first", "founder"]
    own.merge(restored.proof_of_removal(guest.member_id))
    assert guest.member_id in own.removed and "used or withdrawn" in own.why_removed(second.member_id)


def test_a_second_user_is_refused_on_its_own_certificate_alone(register, founder):
    second = admit(copy(register), founder, "second", used_at=2)
    admit(register, founder, "first", used_at=1)
    assert register.merge([SignedRecord(second.certificate.der)]) and second.member_id not in register.members


def test_a_clock_that_was_set_back_brings_no_removed_member_back(register, founder):
    restored = copy(register)
    register.remove(admit(register, founder, "first", used_at=2).member_id, founder)
    admit(restored, founder, "second", used_at=1)
    assert met(register, restored) == ["founder"]


@pytest.mark.parametrize(("withdrawn_at", "members"), [(1, ["founder"]), (3, ["founder", "user"])])
def test_a_withdrawal_undoes_a_later_use_and_no_earlier_one(register, founder, withdrawn_at, members):
    other = copy(register)
    admit(register, founder, "user", used_at=2)
    assert other.withdraw(INVITATION, withdrawn_at, founder)
    assert met(register, other) == members


def test_only_its_issuer_ends_an_invitation(register, founder):
    admin = admit(register, founder, "admin", admin=True)
    admit(register, founder, "user", used_at=2)
    assert register.withdraw(INVITATION, 1, admin) and "user" in names(register)


def test_removing_an_issuer_revives_no_use_of_what_it_withdrew(register, founder):
    admin = admit(register, founder, "admin", admin=True)
    register.withdraw(INVITATION, 1, admin)
    admit(register, admin, "user", used_at=2)
    assert register.remove(admin.member_id, founder) and names(copy(register)) == ["founder"]


def test_a_restored_admin_that_repeats_a_removal_costs_no_member(register, founder):
    admin = admit(register, founder, "admin", admin=True)
    restored = copy(register)
    admit(register, admin, "later")
    assert register.remove(admin.member_id, founder) and restored.remove(admin.member_id, founder)
    assert met(register, restored) == ["founder", "later"]


def test_proofs_convince_a_member_that_knows_only_itself_and_name_no_bystander(register, founder):
    member = admit(register, founder, "member")
    early = copy(register)
    admit(register, founder, "bystander")
    deputy = admit(register, founder, "deputy", admin=True)
    late = admit(register, deputy, "late")
    register.remove(member.member_id, deputy)
    early.merge(register.proof_of_admission(late.member_id))
    early.merge(register.proof_of_removal(member.member_id))
    assert names(early) == ["deputy", "founder", "late"]
    assert early.why_removed(member.member_id) == "was removed by deputy"


def test_two_members_of_one_name_are_told_apart(register, founder):
    one, other = admit(register, founder, "twin"), admit(register, founder, "twin")
    assert len(register.named("twin")) == 2 and len(set(register.names().values())) == 3
    assert register.named(shown(other.certificate.fingerprint)) == [other.certificate]
    assert register.named(register.names()[one.member_id]) == [one.certificate]


def test_the_newest_whereabouts_win_in_any_order(register, founder):
    signed_records = [
        signed(Whereabouts(founder.member_id, n, (f"192.0.2.{n}:443",)), founder) for n in (1, 3, 2)
    ]
    register.merge(signed_records)
    assert register.addresses_of(founder.member_id) == ("192.0.2.3:443",)
    assert register.place((), founder) and copy(register).addresses_of(founder.member_id) == ()


@pytest.mark.parametrize("unused_bits", [1, 2, 3])
def test_a_certificate_has_one_form_though_its_signature_ends_in_zeros(register, founder, unused_bits):
    der = b"\xff"
    while der[-1] % 2**unused_bits:  # or DER itself would rule the other form out
        der = certified(founder, "member").certificate.der
    assert der[-65] == 0
    assert not register.merge([SignedRecord(der[:-65] + bytes([unused_bits]) + der[-64:])])
    assert register.merge([SignedRecord(der)])


@pytest.mark.filterwarnings("ignore")
def test_a_damaged_signed_record_is_neither_taken_nor_an_error(register, founder):
    member = admit(register, founder, "member")
    blank = copy(register)
    admit(register, founder, "other", admin=True)
    register.remove(member.member_id, founder)
    register.place(("192.0.2.1:443",), founder)
    random = Random(0)
    for signed_record in [
        one for digest, one in register.signed_records.items() if digest not in blank.signed_records
    ]:
        for at in range(len(signed_record.content)):
            damaged = bytearray(signed_record.content)
            damaged[at] ^= 1 << random.randrange(8)
            assert not blank.merge(
                [
                    SignedRecord(bytes(damaged), signed_record.signature),
                    SignedRecord(signed_record.content[:at], signed_record.signature),
                ]
            )
        assert blank.merge([signed_record])

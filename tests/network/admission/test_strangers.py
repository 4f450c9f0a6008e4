import asyncio
import os

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fedp2p.network.admission.certificates import Signer
from fedp2p.network.admission.register import Register
from fedp2p.network.admission.signed_records import SignedRecord
from fedp2p.network.admission.strangers import FORGET_S, MAX_STRANGERS, Stranger, Strangers
from fedp2p.network.admission.ways import HOME, Ways
from tests.simulated import simulated

ONE, OTHER, THIRD = (bytes([number]) * 32 for number in range(3))


@simulated
async def test_a_flood_is_capped_and_hides_neither_another_host_nor_a_peer_that_listens():
    own = Signer.founder("own", "f" * 64, Ed25519PrivateKey.generate()).certificate
    strangers = Strangers(Register(own.fingerprint, [SignedRecord(own.der)], invite_only=False))
    for number in range(3000):
        strangers.note(os.urandom(32), Stranger("flood", "a", "a:1", str(number), was_dialled=False))
        if number == 1000:
            strangers.note(ONE, Stranger("beside it", "a", "a:2", "1", was_dialled=True))
            strangers.note(OTHER, Stranger("elsewhere", "b", "b", "2", was_dialled=False))
    assert len(strangers.pending) == MAX_STRANGERS
    assert [one.name for one in strangers.pending[:3]] == ["elsewhere", "beside it", "flood"]
    await asyncio.sleep(FORGET_S + 1)
    assert strangers.pending == []


def test_a_proof_serves_one_pair_in_one_direction_and_one_way():
    ways = Ways(home=bytes(32), key=bytes(32))
    home, key = proofs = ways.proofs(ONE, OTHER, at_home=True)
    assert ways.admitting(proofs, OTHER, ONE, at_home=True) == HOME
    assert ways.admitting(proofs, OTHER, ONE, at_home=False) == ways.key_way
    assert not ways.admitting(proofs, ONE, OTHER, at_home=True)  # sent back
    assert not ways.admitting(proofs, OTHER, THIRD, at_home=True)  # passed on
    assert not ways.admitting((key, home), OTHER, ONE, at_home=True)
    assert not Ways().admitting(Ways().proofs(ONE, OTHER, at_home=True), OTHER, ONE, at_home=True)

import pytest

from fedp2p.network import limits


def test_large_bodies_share_one_allowance_and_small_ones_need_none(monkeypatch):
    monkeypatch.setattr(limits, "MAX_HELD_BYTES", 5 * 2**20)
    bodies = limits.BodyAllowance()
    with bodies.share() as first, bodies.share() as second:
        first(2**20)
        first(4 * 2**20)
        second(2**20)
        with pytest.raises(limits.Busy), bodies.share() as third:
            third(2**20)
        with bodies.share() as small:
            small(2000)
    with bodies.share() as later:
        later(5 * 2**20)

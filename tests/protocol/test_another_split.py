"""A new release may split a member's unchanged files otherwise, which leaves its tag as it was."""

import pytest

from tests.harness.toy import ToyLearner
from tests.harness.world import Host
from tests.simulated import federation, simulated


@pytest.mark.parametrize("mode", ["aggregate", "gossip"])
@pytest.mark.parametrize("rows", [33, 47])
@simulated
async def test_a_member_that_returns_with_another_count_of_rows_goes_on(mode, rows, monkeypatch):
    monkeypatch.setattr(Host, "shard_id", property(lambda host: host.name))
    world = federation("ab", "ab", "ab", epochs=20, mode=mode)
    await world.until(lambda: world.hosts[0].round >= 10)
    host = world.hosts[1]
    host.crash()
    host.learner = ToyLearner("ab", rows, host.learner.seed, host.learner.call_s)
    host.start()
    await world.until(lambda: world.settled)
    assert (host.state.position.run, host.state.heritage.version, host.membership.me.rows) == (1, 1, rows)
    assert len(host.learner.turns) > 10

"""The words for simulated nodes, with and without a daemon's facts."""

import asyncio
from dataclasses import replace
from types import SimpleNamespace

import pytest

from fedp2p.status.report import RefusedPeer
from fedp2p.status.wording import DaemonFacts, describe
from fedp2p.storage.records import Serving
from tests.harness.states import changed
from tests.simulated import detail, federation, simulated


async def finished_view():
    world = federation("ab", min_peers=1, tune="head", epochs=None)
    await world.until(lambda: world.settled)
    return world.hosts[0].node.view()


@pytest.mark.parametrize(("rounds", "words"), [(1, "after 1 round;"), (2, "after 2 rounds;")])
@simulated
async def test_rounds_are_counted_in_english(rounds, words):
    view = await finished_view()
    assert words in describe(replace(view, state=changed(view.state, round=rounds))).detail


@simulated
async def test_a_peer_that_serves_an_earlier_version_names_it_and_says_why():
    serving = Serving(version="1-aaaaaa", reviewed="2-bbbbbb", passed_over="it is worse")
    record = SimpleNamespace(version="1-aaaaaa", warnings=("it lacks rows",))
    view = await finished_view()
    view = replace(view, state=changed(view.state, stopped_early=True, step=1))
    situation = describe(view, DaemonFacts(serving=serving, served_instead=record))
    assert situation.detail.endswith("serving version 1-aaaaaa")
    assert situation.warnings[0] == "version 1-aaaaaa: it lacks rows"
    assert situation.warnings[-1].startswith("version 2-bbbbbb is not served: it is worse.")


@simulated
async def test_a_finished_run_is_done_only_once_the_daemon_is():
    view = await finished_view()
    scoring = describe(view, DaemonFacts(last_step="scoring", rows=(3, 40)))
    assert (scoring.phase, scoring.detail) == ("training", "scoring the final model: 3 of 40 rows")
    assert describe(view).phase == "done"


@simulated
async def test_the_daemons_facts_become_warnings():
    facts = DaemonFacts(problems=("", "the disk is full"), long_rows=1200, silent_tags=1)
    disk, long_rows, silent, *_ = describe(await finished_view(), facts).warnings
    assert disk == "the disk is full" and "cuts 1,200 of" in long_rows and "never uses 1 of the 2" in silent


@pytest.mark.parametrize(("epsilon", "rows"), [(None, "37 of 123 rows"), (3.0, "30% of the rows")])
@simulated
async def test_preparing_gives_no_private_count_away(epsilon, rows):
    view = federation("ab", epsilon=epsilon).hosts[0].node.view()
    assert describe(view, DaemonFacts(rows=(37, 123))).detail == f"running the frozen layers over {rows}"
    assert describe(view, DaemonFacts(is_loaded=False)).detail == "loading the model"


@simulated
async def test_a_lone_peer_names_one_that_is_no_member():
    (host,) = federation("ab").hosts
    await asyncio.sleep(5)
    situation = describe(host.node.view(), DaemonFacts(refusal=RefusedPeer("far:1", "its plan differs")))
    assert situation.detail.endswith("Seen, but no member: far:1: its plan differs")


@simulated
async def test_a_labels_only_holder_that_reads_its_rows_again_is_waited_for_and_pauses_nothing():
    world = federation("ab", "ab", "abc", min_peers=3)
    other, _, holder = world.hosts
    await world.until(lambda: other.round > 1)
    holder.prepare_s = 20
    holder.read_again()
    await asyncio.sleep(5)
    assert detail(other) == "waiting for h3 to finish preparing"
    await world.until(lambda: world.settled)

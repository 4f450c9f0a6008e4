"""What the real reporter makes of simulated members, on the page, in the terminal and for Prometheus."""

import asyncio
from dataclasses import replace
from types import SimpleNamespace

import pytest
from playwright.async_api import expect

from fedp2p.daemon.reporter import Reporter
from fedp2p.experiment.simulation.clock import run_in_virtual_time
from fedp2p.network.wire import Meter
from fedp2p.status.report import AdmittedMember, MembershipStatus, UsageStatus
from fedp2p.storage.commands import Order
from fedp2p.storage.versions import name_of
from tests.daemon.test_mishaps import Sites
from tests.status.made_up import LABELS, training, used
from tests.status.test_dashboard import show
from tests.status.test_prometheus import samples
from tests.status.test_terminal import shown

DROPPED = 100


def status_of(machine, *, removed=False, tested=None, usage=UsageStatus):
    """The node and the versions are real. `tested` is the state that was last scored on a test file."""
    host, store, made_up = machine.host, machine.store, training()
    dataset = replace(machine.rows.dataset, dropped={"no label": DROPPED})
    own = AdmittedMember(
        name=host.name, id=host.node.me.id, fingerprint="77", admin=False, removed=removed, path="self"
    )
    return Reporter(
        host.node,
        resources=SimpleNamespace(
            folder=SimpleNamespace(journal=host.journal, warnings=()),
            rules=host.node.view().rules,
            is_closed=lambda: True,
            misfit="",
        ),
        supervisor=SimpleNamespace(
            loaded=True,
            process=SimpleNamespace(progress=(0, 0)),
            rows=SimpleNamespace(dataset=dataset),
            long_rows=0,
            has_many_long_rows=False,
        ),
        checkpointer=SimpleNamespace(is_behind=False, problem=""),
        evaluator=SimpleNamespace(
            evaluated=tested,
            test=made_up.metrics,
            comparison=made_up.comparison,
            current=True,
            silent_tags=0,
            test_scores=None,
        ),
        meter=Meter(),
        versions=SimpleNamespace(
            kept=lambda: (store.kept(), store.serving()),
            is_choosing=False,
            fitter=SimpleNamespace(due=[]),
            answerer=SimpleNamespace(kept=None, head=None, usage=usage),
            problems=(),
            receipts=SimpleNamespace(receipt=None),
        ),
        network=SimpleNamespace(
            status=MembershipStatus(fingerprint="77", members=(own,)),
            warnings=(),
            reception=SimpleNamespace(pending=(), refused=(), advice="start the others"),
            member=SimpleNamespace(mesh=SimpleNamespace(objections={}, is_removed=removed)),
        ),
    ).status()


async def live_through_two_versions(sites, seen):
    """The second loses a member, and its user takes it and then goes back."""
    own, other, lost = await sites.finish_a_version(*[("ab", 40)] * 3)
    first = own.host.state
    seen["first"], seen["drifted"] = status_of(own), status_of(own, usage=lambda: used(LABELS, 0.3))
    own.order(Order())
    await sites.world.until(lambda: not own.host.state.done and own.host.state.scores, poll_s=0.01)
    seen["retraining"] = status_of(own, tested=first)
    lost.host.crash()
    await sites.settle()
    own.store.use("latest")
    seen["second"] = status_of(own)
    own.store.use(name_of(first))
    seen["rolled back"] = status_of(own)
    other.host.crash()
    own.order(Order())
    await asyncio.sleep(60)
    seen["waiting"], seen["removed"] = status_of(own), status_of(own, removed=True)


async def train_privately(sites, seen):
    own, *_ = await sites.finish_a_version(*[("ab", 200)] * 3, epsilon=8.0, mode="gossip")
    seen["private"], seen["removed from gossip"] = status_of(own), status_of(own, removed=True)


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    seen = {}
    for story in (live_through_two_versions, train_privately):
        sites = Sites(tmp_path_factory.mktemp("sites"))
        run_in_virtual_time(story(sites, seen))
        for machine in sites.all:
            machine.close()
    return seen


def test_drift_is_a_warning_in_the_terminal_and_a_gauge(seen):
    assert "have drifted" in shown(seen["drifted"]) and "have drifted" not in shown(seen["first"])
    assert samples(seen["drifted"])["fedp2p_drifted",] == 1


async def test_after_a_rollback_all_figures_are_the_served_versions(page, peer, seen):
    first, second = seen["first"], seen["second"]
    assert "only part of the rows" in second.warnings[0] and second.model_hash != first.model_hash
    assert (seen["rolled back"].state, seen["waiting"].state) == ("done", "waiting")
    for status in (seen["rolled back"], seen["waiting"]):
        await show(page, peer, status)
        assert f"Version {first.served_version}, measured" in await page.inner_text("#scores-source")
        await expect(page.locator("#accuracy")).to_have_text(f"{first.metrics.accuracy:.1%}")
        await expect(page.locator("[data-score=accuracy]")).to_have_attribute("data-points", "0")
        await expect(page.locator("#version")).to_contain_text(first.model_hash[:12])
        await expect(page.locator("#warnings li")).to_contain_text([f"{second.served_version} is not served"])
        assert "only part of the rows" not in await page.inner_text("#warnings")
        assert (
            first.model_hash[:16] in shown(status)
            and second.model_hash[:8] not in shown(status).split("Members")[0]
        )
        assert samples(status)["fedp2p_loss", "validation"] == first.metrics.loss


async def test_during_a_retraining_each_card_names_its_version(page, peer, seen):
    status = seen["retraining"]
    new, served = "ersion 2-unfinished, which is not served yet", f"{status.served_version}, which is served"
    await show(page, peer, status)
    for part, words in {
        "scores-source": new,
        "labels-version": new,
        "test": served,
        "comparison-version": served,
        "version": "of version 2-unfinished",
    }.items():
        assert words in await page.inner_text(f"#{part}")
    await page.select_option("#label-rows", "test")
    await expect(page.locator("#labels-version")).to_contain_text(served)
    lines = {line.split()[0]: line.rstrip() for line in shown(status).splitlines()}
    assert lines["Test"].endswith(status.served_version)
    assert lines["Validation"].endswith("2-unfinished") and lines["Model"].endswith("2-unfinished")
    assert ("fedp2p_scored_model_info", "2-unfinished") in samples(status)


async def test_under_epsilon_no_count_passes_for_exact(page, peer, seen):
    status = seen["private"]
    await show(page, peer, status)
    assert (await page.locator("#traffic dd").all_inner_texts())[:2] == [
        f"about {status.data.rows}",
        "withheld",
    ]
    await expect(page.locator("[data-member]")).to_contain_text(
        [f"about {one.rows} rows" for one in status.members]
    )
    await expect(page.locator(".noisy-rows:visible")).to_have_count(2)
    assert f"about {status.data.rows} usable, the number dropped is withheld" in shown(status)
    assert all(f"about {one.rows} rows" in shown(status) for one in status.members)
    counts = {"fedp2p_rows", "fedp2p_dropped_rows", "fedp2p_label_rows"}
    assert not counts & {name for name, *_ in samples(status)}

    await show(page, peer, exact := seen["first"])
    assert (await page.locator("#traffic dd").all_inner_texts())[:2] == ["40", str(DROPPED)]
    await expect(page.locator(".noisy-rows:visible")).to_have_count(0)
    assert counts <= {name for name, *_ in samples(exact)}


async def test_a_removed_member_has_no_role(page, peer, seen):
    assert seen["waiting"].aggregator == seen["waiting"].name and seen["private"].gossip.partners
    for status in (seen["removed"], seen["removed from gossip"]):
        await show(page, peer, status)
        assert await page.inner_text("#roles") == "This peer was removed, and takes no part in training."
        await expect(page.locator("[data-role=aggregator], [data-role=partner]")).to_have_count(0)
        assert not [
            line for line in shown(status).splitlines() if line.rstrip().endswith(("aggregator", "partner"))
        ]
        assert samples(status)["fedp2p_aggregating",] == 0

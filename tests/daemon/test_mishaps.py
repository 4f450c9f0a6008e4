"""Members cut off, files cut short and backups restored: simulated peers with real state folders."""

import asyncio

import pytest
from msgspec import structs

from fedp2p.config.plan import Plan
from fedp2p.daemon.versions.history import History
from fedp2p.daemon.versions.receipts import ReceiptKeeper
from fedp2p.daemon.versions.shrinkage import Shrinkage, counted
from fedp2p.data.dataset import Dataset
from fedp2p.data.labelling import NOT_LISTED
from fedp2p.data.options import Reading
from fedp2p.network.wire import Meter
from fedp2p.privacy.masks import Masker
from fedp2p.protocol.records import VersionRequest
from fedp2p.protocol.state import requests
from fedp2p.protocol.state.requests import RequestLog
from fedp2p.storage.audit import Audit
from fedp2p.storage.commands import ORDERS, CommandReply, Order
from fedp2p.storage.files import read_record
from fedp2p.storage.table import ROWS
from tests.harness.machine import Machine
from tests.harness.toy import SIGNATURES, SIGNED_BODY
from tests.harness.world import World
from tests.simulated import detail, simulated, warnings


class Sites:
    def __init__(self, folder):
        self.folder, self.all = folder, []

    async def finish_a_version(self, *holdings, body=1, **plan):
        self.world = World(
            Plan(**{"wide": 0, "epochs": 2, "rate": 0.05, **plan}), min_peers=len(holdings), body=body
        )
        for labels, rows in holdings:
            host = self.world.add(labels, rows, 0.1)
            host.learner.has_rows_to_erase = not self.all
            self.all.append(Machine(host, self.folder / host.name))
        for machine in self.all:
            machine.host.start()
        await self.settle()
        return self.all

    async def settle(self):
        await asyncio.sleep(4)
        await self.world.until(
            lambda: self.world.settled and all(one.is_idle for one in self.all if one.host.up)
        )

    async def retrain(self, machine, **flags):
        machine.order(Order(**flags))
        await self.settle()
        return reply_of(machine)

    async def lose_in_the_next_run(self, asker, lost, **flags):
        asker.order(Order(**flags))
        await self.world.until(lambda: not lost.host.state.done, poll_s=0.01)
        lost.host.crash()

    def served(self):
        return {one.store.open().record.number for one in self.all if one.host.up}

    def kept(self):
        return {tuple(record.number for record in one.store.kept()) for one in self.all if one.host.up}


@pytest.fixture
def sites(tmp_path):
    yield (sites := Sites(tmp_path))
    for machine in sites.all:
        machine.close()


def reply_of(machine):
    return read_record(max(machine.path.glob(f"{ORDERS}/*.reply")), CommandReply, 9)


def without_label(machine, label):
    rows = machine.on_file
    machine.on_file = rows.with_rows([row for row, tags in enumerate(rows.tags) if label not in tags])


UNEVEN = ("ab", 140), ("ab", 40), ("ab", 30)
ONE_HOLDS_C = ("ab", 40), ("ab", 40), ("ababc", 50)


@pytest.mark.parametrize("mode", ["aggregate", "gossip"])
@simulated
async def test_a_minority_waits_and_erases_nothing_until_its_user_does_without_the_rest(sites, mode):
    large, small, _ = await sites.finish_a_version(*UNEVEN, mode=mode)
    await sites.lose_in_the_next_run(small, large, erase=True)
    await asyncio.sleep(120)
    for machine in sites.all[1:]:
        assert machine.host.situation.phase == "waiting" and "33%; waiting for h1" in detail(machine.host)
    assert sites.kept() == {(1,)}
    reply = await sites.retrain(small, without=("h1",))
    assert "Without h1, a version lacks 140 training rows." in reply.lines
    assert sites.kept() == {(2,)} and small.store.open().record.members == ("h2", "h3")


@simulated
async def test_half_of_the_rows_is_no_majority(sites):
    one, other = await sites.finish_a_version(("ab", 40), ("ab", 40))
    await sites.lose_in_the_next_run(one, other)
    await asyncio.sleep(60)
    assert "50%; waiting for h2" in detail(one.host)


@pytest.mark.parametrize("remedy", ["return", "without", "removal"])
@simulated
async def test_a_version_that_lost_a_member_says_so_and_is_served_only_once_that_is_asked_for(sites, remedy):
    asker, _, lost = await sites.finish_a_version(*UNEVEN)
    lost_id = lost.host.node.me.id
    await sites.lose_in_the_next_run(asker, lost, erase=True)
    await sites.settle()
    assert sites.served() == {1} and sites.kept() == {(1, 2)}
    assert asker.store.kept()[-1].members == ("h1", "h2")
    assert "h3 took little or no part" in asker.store.serving().passed_over
    if remedy == "return":
        lost.host.start()
    elif remedy == "without":
        asker.order(Order(without=("h3",)))
    else:
        for host in sites.world.running:
            host.node.removed([lost_id])
    await sites.settle()
    assert sites.kept() == {(2,) if remedy == "removal" else (2, 3)}
    assert sites.served() == {2 if remedy == "removal" else 3}


@simulated
async def test_a_file_cut_short_is_given_to_no_version_until_its_own_user_confirms_it(sites):
    other, _, cut = await sites.finish_a_version(*ONE_HOLDS_C)
    cut.on_file = cut.on_file.with_rows([0, 1, 2, 3] * 3)
    cut.restart()
    await sites.settle()
    other.order(Order())
    await asyncio.sleep(30)
    assert "waits for h3" in detail(other.host) and "its own user runs" in detail(cut.host)
    cut.order(Order())
    await asyncio.sleep(30)
    assert reply_of(cut).exit_status == 2
    assert (
        "lost 38 of their 50 rows and the label c: mend them, or add --fewer-rows" in reply_of(cut).lines[0]
    )
    assert sites.kept() == {(1,)} and not cut.on_file.uses
    reply = await sites.retrain(cut, fewer_rows=True)
    assert "this peer's files have lost 38 of their 50 rows and the label c" in reply.lines
    assert sites.served() == {2} and other.store.open().model.labels == ("a", "b")


@simulated
async def test_a_mended_file_needs_no_confirmation_and_starts_no_version(sites):
    *_, cut = await sites.finish_a_version(*ONE_HOLDS_C)
    whole = cut.on_file
    without_label(cut, "c")
    cut.restart()
    await sites.settle()
    assert cut.host.node.me.excuse == "unconfirmed" and "none of the rows" not in warnings(cut.host)
    cut.on_file = whole
    cut.restart()
    await sites.settle()
    assert cut.host.node.me.ready and sites.kept() == {(1,)}


@pytest.mark.parametrize("loss", ["labels c, which h1 had", "most of the rows, as h1 gave fewer"])
@simulated
async def test_a_loss_that_its_folder_cannot_see_is_promoted_only_on_the_request_of_its_own_member(
    sites, loss
):
    cut, other, _ = await sites.finish_a_version(("ababc" if "labels" in loss else "ab", 200), *UNEVEN[1:])
    if "labels" in loss:
        without_label(cut, "c")
    else:
        cut.on_file = cut.on_file.with_rows(range(40))
    (cut.path / ROWS.name).unlink()
    cut.restart()
    await sites.settle()
    await sites.retrain(other, erase=True)
    assert sites.served() == {1} and all(loss in one.store.serving().passed_over for one in sites.all)
    await sites.retrain(cut)
    assert sites.served() == {4}


@simulated
async def test_a_label_that_two_members_rename_in_turn_ends_up_renamed_everywhere(sites):
    first, second, _ = await sites.finish_a_version(("abc", 60), ("abc", 60), ("ab", 40))
    for machine in (first, second):
        machine.on_file = machine.on_file.with_rows(range(57))
        for row in range(2, 57, 3):
            machine.on_file.mistype(row, "see")
        await sites.retrain(machine)
    assert {one.store.open().model.labels for one in sites.all} == {("a", "b", "see")}


@pytest.mark.parametrize("how", ["backup", "backup before its run", "new id"])
@simulated
async def test_an_erasure_acts_once(sites, how):
    asker, other, _ = await sites.finish_a_version(*UNEVEN, tune="head")
    asker.order(Order(erase=True))
    await (asyncio.sleep(0.3) if how == "backup before its run" else sites.settle())
    backup = asker.back_up(sites.folder / "backup")
    await sites.settle()
    for _ in range(2):
        await sites.retrain(other if how == "new id" else asker)
    if how == "new id":  # as when its keys are lost
        asker.host.crash()
        asker.host.secret_key = bytes(range(32))
        asker.host.id = Masker(asker.host.secret_key).member_id
        sites.world.by_id[asker.host.id] = asker.host
        asker.host.start()
    else:
        asker.restore(backup)
    await sites.settle()
    assert asker.host.node.me.request.erase
    assert [record.number for record in other.store.kept()] == [2, 3, 4] and sites.served() == {4}


@simulated
async def test_a_backup_from_before_its_members_erasure_loses_its_old_version_and_its_cache_again(sites):
    asker, other, _ = await sites.finish_a_version(*UNEVEN, tune="head")
    backup = asker.back_up(sites.folder / "backup")
    await sites.retrain(asker, erase=True)
    asker.restore(backup)
    await sites.settle()
    cleared = [[one.event for one in Audit(m.path).events()].count("cache cleared") for m in (asker, other)]
    assert cleared == [1, 0] and sites.kept() == {(2,)}


@simulated
async def test_a_receipt_names_the_erasing_version_and_says_when_a_later_erasure_is_due(sites):
    restored, other, last = await sites.finish_a_version(*UNEVEN, tune="head")
    backup = restored.back_up(sites.folder / "backup")
    for erase in (True, False):
        await sites.retrain(other, erase=erase)
    restored.restore(backup)
    await sites.settle()
    restored.host.node._tasks.start((keeper := ReceiptKeeper(restored.host.node, restored.path)).run())
    await asyncio.sleep(1)
    assert sites.served() == {3} and keeper.receipt.version == "2" and not keeper.receipt.advice
    last.host.crash()
    await asyncio.sleep(5)
    other.order(Order(erase=True))
    await asyncio.sleep(10)
    assert "a later erasure has been asked for" in keeper.receipt.advice[0]


@pytest.mark.parametrize("is_recorded", [True, False])
@simulated
async def test_a_folder_that_lacks_the_terms_of_a_later_version_no_longer_claims_masks(sites, is_recorded):
    machine, other, _ = await sites.finish_a_version(*UNEVEN, tune="head")
    node, journal, audit = machine.host.node, machine.host.journal, Audit(machine.path)
    if is_recorded:
        audit.add("sent", "", number=2)
    node._tasks.start(History(node, audit, journal, Meter()).run())
    await sites.retrain(other)
    assert journal.disclosure.masked == is_recorded


def test_a_request_that_has_dropped_out_of_the_log_stays_over(monkeypatch):
    monkeypatch.setattr(requests, "MOST_REMEMBERED", 2)
    log, made = RequestLog(), [VersionRequest(f"r{run}", run=run) for run in range(4)]
    for request in made:
        assert log.is_open(request)
        log = log.after(request.run + 1, {"member": request}, ())
    assert len(log.answered) == 2 and not any(map(log.is_open, made))


@simulated
async def test_a_request_that_a_member_makes_while_far_behind_is_not_taken_for_an_old_one(sites, monkeypatch):
    monkeypatch.setattr(requests, "MOST_REMEMBERED", 1)
    asker, other, _ = await sites.finish_a_version(*UNEVEN, tune="head")
    backup = asker.back_up(sites.folder / "backup")
    for _ in range(2):
        await sites.retrain(other)
    sites.world.separate([asker.host])
    asker.restore(backup)
    asker.order(Order())
    await asyncio.sleep(10)
    assert asker.host.node.me.request.run < other.host.state.heritage.requests.forgotten
    sites.world.network.cuts.clear()
    await sites.world.until(lambda: sites.served() == {4})


@simulated
async def test_a_restored_ledger_counts_what_was_spent_since_and_spends_no_more(sites):
    restored, other, _ = await sites.finish_a_version(*UNEVEN, epsilon=3.0, epochs=5)
    backup = restored.back_up(sites.folder / "backup")

    def raise_budgets(epsilon):
        for one in sites.all:
            one.host.plan = structs.replace(one.host.plan, epsilon=epsilon)
            one.restart()

    raise_budgets(4.5)
    await sites.retrain(other)
    spent, uses = restored.host.node.epsilon_spent, len(restored.on_file.uses)
    assert sites.kept() == {(1, 2)} and spent > 4
    restored.restore(backup)
    other.order(Order(without=("h2", "h3")))
    await asyncio.sleep(60)
    assert spent <= restored.host.node.epsilon_spent <= 4.5 and len(restored.on_file.uses) == uses
    raise_budgets(6.0)
    await sites.settle()
    assert other.store.kept()[-1].members == ("h1", "h2", "h3") and not other.store.kept()[-1].warnings
    assert 5.5 < restored.host.node.epsilon_spent <= 6


@simulated
async def test_what_rounding_left_of_erased_rows_enters_no_later_version(sites):
    eraser, *_ = await sites.finish_a_version(*UNEVEN, body=SIGNED_BODY, bits=8, epochs=8)
    assert eraser.host.contributor._lost[SIGNATURES:SIGNED_BODY].any()
    eraser.on_file = eraser.on_file.with_rows(range(2, 140))
    eraser.on_file.has_rows_to_erase = False
    await sites.retrain(eraser, erase=True)
    version = eraser.store.open()
    assert version.record.number == 2 and version.model.body[0] and not version.model.body[SIGNATURES:].any()


def rows(dropped=0, **counts):
    labels = [label.replace("_", " ") for label, count in counts.items() for _ in range(count)]
    return Dataset([""] * len(labels), labels, dropped={NOT_LISTED: dropped})


@pytest.mark.parametrize(
    ("now", "reading", "lost", "by_flags"),
    [
        (rows(a=45, b_c=30), Reading(), "", False),
        (rows(a=44, b_c=30), Reading(), "26 of their 100 rows", False),
        (rows(a=60, **{"b-c": 40}), Reading(), "", False),
        (rows(a=60, d=40), Reading(), "the label b c", False),
        (rows(a=60, d=40), Reading(label_map={"b c": "d"}), "", True),
        (rows(40, a=60), Reading(labels=("a", "e")), "", True),
        (rows(10, a=15), Reading(labels=("a", "e")), "75 of their 90 rows", True),
    ],
)
def test_only_a_lost_label_or_over_a_quarter_of_the_rows_needs_a_request(now, reading, lost, by_flags):
    shrinkage = Shrinkage.of(counted(rows(a=60, b_c=40)), now, reading)
    assert (shrinkage.needs_a_request, shrinkage.by_flags) == (bool(lost), by_flags)
    assert shrinkage.in_words().endswith(lost) and "100" not in shrinkage.in_words(exact=False)

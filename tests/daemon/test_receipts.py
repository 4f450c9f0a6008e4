"""Receipts of simulated peers with real state folders."""

import asyncio
import json
import shutil

import pytest
from msgspec import structs

from fedp2p.cli.main import run_command
from fedp2p.config.plan import Plan
from fedp2p.data.options import Reading
from fedp2p.network.admission.certificates import shown
from fedp2p.storage import audit, files, registry
from fedp2p.storage.audit import Audit
from fedp2p.storage.ids import ids_of, record_id
from fedp2p.storage.membership import MembershipFiles
from fedp2p.storage.records import Keys, Saved
from fedp2p.storage.sources import write_sources
from fedp2p.storage.state_folder import StateFolder
from fedp2p.storage.table import IDENTITY, RECEIPT
from fedp2p.storage.versions import VersionStore
from tests.harness.invited import InvitedWorld
from tests.harness.test_crashes_between_versions import Member
from tests.harness.world import World
from tests.simulated import simulated


class Federation:
    def __init__(self, folder):
        self.folder, self.world, self.members = folder, World(Plan(tune="head", wide=0), min_peers=3), []

    @property
    def running(self):
        return [one for one in self.members if one.host.up]

    async def begin(self):
        for name in ("h1", "h2", "h3"):
            self.add(name)
        await self.served()
        return self.members[:]

    def add(self, folder_name, name=None):
        host = self.world.add("ab", 60, 0.1)
        host.name = name or host.name
        self.members.append(member := Member(host, self.folder / folder_name))
        member.start()
        registry.register(member.path, "")
        return member

    def stop(self, member):
        member.host.crash()
        member.folder.close()

    async def served(self):
        await self.world.until(lambda: self.world.settled and all(one.serves() for one in self.running))

    async def erase(self, *gone):
        asker = self.running[0].host
        erasures = asker.state.heritage.erasures + 1
        asker.retrain(erase=True, without=[one.host for one in gone])
        await self.world.until(lambda: all(one and one.erasures == erasures for one in self._receipts()))
        await asyncio.sleep(10)

    async def all_say(self, dropped, holding=()):
        def agree():
            said = {(one.names(dropped=True), one.names(dropped=False)) for one in self._receipts() if one}
            return all(self._receipts()) and said == {(dropped, holding)}

        await self.world.until(agree, 30)

    def _receipts(self):
        return [RECEIPT.read(one.path) for one in self.running]


@pytest.fixture
def peers(tmp_path, monkeypatch):
    async def at_once(work, *arguments):
        await asyncio.sleep(0)
        return work(*arguments)

    federation = Federation(tmp_path)
    monkeypatch.setattr(asyncio, "to_thread", at_once)
    monkeypatch.setattr(registry, "running_in", lambda path: path in [one.path for one in federation.running])
    for module in (files, audit):
        monkeypatch.setattr(module, "sync_to_disk", lambda _: None)
    return federation


@simulated
async def test_a_folder_that_was_left_behind_is_named_to_its_user_and_counts_until_it_is_deleted(
    peers, capsys
):
    *_, old = await peers.begin()
    former = f"h3 (former, {old.host.node.me.id[:6]})"
    peers.stop(old)
    new = peers.add("renamed", "h3")
    await peers.erase(old)
    assert old.serves()
    await peers.all_say(("h1", "h2", "h3"), (former,))
    run_command(["models", "receipt", f"--state-dir={new.path}"])
    assert f"{old.path}, the state folder of {former}, may still hold" in capsys.readouterr().out
    shutil.rmtree(old.path / "versions")
    await asyncio.sleep(10)
    await peers.all_say(("h1", "h2", "h3"), (former,))  # its checkpoint has the model too
    shutil.rmtree(old.path)
    await peers.all_say(("h1", "h2", "h3", former))
    assert not RECEIPT.read(new.path).advice
    await peers.erase()
    await peers.all_say(("h1", "h2", "h3", former))


@simulated
async def test_members_on_other_machines_take_the_word_of_the_peer_beside_the_deleted_folder(peers):
    first, _, old = await peers.begin()
    former = f"h3 (former, {old.host.node.me.id[:6]})"
    peers.stop(old)
    new = peers.add("renamed", "h3")
    await peers.erase(old)
    peers.stop(first)
    receipt = RECEIPT.read(first.path)
    holders = {key: structs.replace(one, folder=None) for key, one in receipt.holders.items()}
    RECEIPT.write(first.path, structs.replace(receipt, holders=holders))
    shutil.rmtree(old.path)
    first.start()
    await peers.all_say(("h1", "h2", "h3", former))
    assert RECEIPT.read(first.path).listed[-1].said_by in ("h2", new.host.name)


@simulated
async def test_a_folder_that_was_in_no_run_counts_if_its_data_file_is_gone(peers):
    for name, data in [("left", peers.folder / "renamed.csv"), ("unrelated", peers.folder)]:
        folder = StateFolder(peers.folder / name, fresh=False)
        folder.count_boot()
        folder.cache.mkdir()
        folder.close()
        write_sources(folder.path, (data,), Reading())
        registry.register(folder.path, "")
    await peers.begin()
    await peers.erase()
    await peers.all_say(("h1", "h2", "h3"), ("left",))
    shutil.rmtree(peers.folder / "left")
    await peers.all_say(("h1", "h2", "h3", "left"))


@simulated
async def test_a_peer_that_changed_its_id_in_one_folder_speaks_for_the_old_one(peers):
    *_, member = await peers.begin()
    old_id = member.host.node.me.id
    peers.stop(member)
    again = peers.add("h3", "h3")
    assert again.host.node.me.id != old_id
    await peers.erase(member)
    assert old_id in [one.id for one in again.host.state.heritage.former]
    await peers.all_say(("h1", "h2", "h3", f"h3 (former, {old_id[:6]})"))


@simulated
async def test_a_copy_of_a_folder_does_not_answer_for_the_original(peers):
    *_, original = await peers.begin()
    peers.stop(original)
    shutil.copytree(original.path, peers.folder / "copy")
    peers.add("copy", "copy")
    await peers.erase(original)
    await peers.all_say(("copy", "h1", "h2"), ("h3",))


@simulated
async def test_a_restored_backup_takes_a_members_word_back_and_a_restart_does_not(peers):
    first, _, member = await peers.begin()
    backup = shutil.copytree(member.path, peers.folder / "backup")
    await peers.erase()
    peers.stop(member)
    member.start()
    assert member.host.node.me.erasures == 1
    await asyncio.sleep(10)
    assert sum(one.event == "erased" for one in Audit(first.path).events()) == 3
    peers.stop(member)
    shutil.rmtree(member.path)
    store = VersionStore(backup.rename(member.path))
    store.use("1")
    member.start()
    await peers.all_say(("h1", "h2"), ("h3",))
    store.use("latest")
    await peers.all_say(("h1", "h2", "h3"))


@simulated
async def test_a_receipt_of_format_1_regains_the_member_that_it_merged_by_name(peers):
    first, _, old = await peers.begin()
    old_id = old.host.node.me.id
    peers.stop(old)
    peers.add("renamed", "h3")
    await peers.erase(old)
    peers.stop(first)
    stored = json.loads((path := first.path / "erasure.json").read_text())
    merged = {
        key: {"name": one["name"], "dropped_at": "then"}
        for key, one in stored["holders"].items()
        if key != old_id
    }
    path.write_text(json.dumps(stored | {"format": 1, "holders": merged}))
    first.start()
    await peers.all_say(("h1", "h2", "h3"), (f"h3 (former, {old_id[:6]})",))
    assert RECEIPT.read(first.path).listed[0].dropped_at == "then"


@pytest.mark.parametrize("folder", ["h3", "another"])
@simulated
async def test_a_name_that_is_invited_again_is_two_members(peers, folder):
    peers.world = world = InvitedWorld(peers.world, "invitation")
    founder, _, removed = await peers.begin()
    peers.stop(removed)
    founder.host.remove(removed.host)
    world.invited.remove(removed.host)  # so that the next host has its name
    peers.members.remove(removed)
    host = world.add("ab", 60, 0.1)
    assert host.name == "h3"
    peers.members.append(again := Member(host, peers.folder / folder))
    for member in (*peers.running, again):
        register = member.host.register
        keys = Keys(signing_key=member.host.signer.key.private_bytes_raw(), mask_key=member.host.secret_key)
        saved = Saved(federation=register.root, federation_name="f", min_peers=3)
        MembershipFiles(files.private_folder(member.path)).create(keys, register, saved)
    again.start()
    await peers.erase(removed)
    former = f"h3 (former, {shown(removed.host.signer.certificate.fingerprint)})"
    if folder == "h3":  # its versions went with the new member's
        await peers.all_say(("h1", "h2", "h3", former))
    else:
        await peers.all_say(("h1", "h2", "h3"), (former,))


def test_a_folder_knows_its_ids_through_a_lost_key_and_forgets_them_as_a_copy(tmp_path):
    def started(as_a_copy=False):
        folder = StateFolder(tmp_path, fresh=False)
        folder.boot_again(as_a_copy)
        if as_a_copy:
            folder.retire_key()  # as its enrolment does
        record_id(tmp_path, ids_of(tmp_path)[-1])
        folder.close()
        return ids_of(tmp_path)

    (first,) = started()
    (tmp_path / IDENTITY.name).unlink()
    earlier, second = started()
    (third,) = started(as_a_copy=True)
    assert earlier == first and len({first, second, third}) == 3

import json
import os
import shutil
from pathlib import Path

import psutil
import pytest

from fedp2p.storage import registry
from fedp2p.storage.places import default_state_dir, state_home

URL = "http://127.0.0.1:1"


def test_a_listing_counts_as_running_only_for_its_own_process(path):
    registry.register(path, URL)
    assert (registry.running_peers(), registry.running_in(path, os.getpid())) == ([URL], URL)
    assert registry.running_in(path, os.getpid() + 1) is None
    (listing,) = (state_home() / "listings").iterdir()
    earlier = {"process_started": 1.0, "started_after_boot_s": -1.0}
    listing.write_text(json.dumps(json.loads(listing.read_text()) | earlier))
    assert (registry.running_peers(), registry.state_dirs()) == ([], [path])


@pytest.mark.parametrize("step_s", [-3600, 3])
def test_a_step_of_the_clock_hides_no_peer(path, step_s, monkeypatch):
    registry.register(path, URL)
    booted, started = psutil.boot_time(), psutil.Process().create_time()
    monkeypatch.setattr(psutil, "boot_time", lambda: booted + step_s)
    monkeypatch.setattr(psutil.Process, "create_time", lambda _: started + step_s)
    assert registry.running_peers() == [URL]


def test_damaged_listings_and_those_of_deleted_folders_are_passed_over(path, tmp_path):
    registry.register(path, URL)
    (state_home() / "listings" / "torn.json").write_text("{")
    shutil.rmtree(path)
    registry.register(tmp_path, URL)
    assert registry.state_dirs() == [tmp_path]


def test_a_peer_runs_without_a_usable_home(path, monkeypatch):
    monkeypatch.setenv("FEDP2P_HOME", str(path / "checkpoint"))
    registry.register(path, URL)
    assert registry.running_peers() == []


def test_the_default_folder_follows_the_federation_and_the_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    one, two = Path("one.csv"), Path("two.csv")
    assert default_state_dir("a", [one, two]) == default_state_dir("a", [two, one])
    assert default_state_dir("a", [one]) == default_state_dir("a", [tmp_path / one])
    assert default_state_dir("a", [one, two]) == default_state_dir("a", [one, tmp_path / two])
    cases = [("a", [one]), ("b", [one]), ("a", [two]), ("a", ["elsewhere" / one]), ("a", []), ("../..", [])]
    folders = {default_state_dir(*case) for case in cases}
    assert len(folders) == len(cases)
    assert {folder.parent for folder in folders} == {state_home() / "peers"}

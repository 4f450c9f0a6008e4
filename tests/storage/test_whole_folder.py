import errno
import itertools
import os
import shutil
import signal
from pathlib import Path

import pytest

from fedp2p.errors import BadInput, Failure
from fedp2p.storage.whole_folder import PARTIAL, whole_folder

FILES = {"config.json": "first", "vocabulary": "second", "weights": "third"}
CHANGES = ("mkdir", "rename", "unlink", "rmdir", "fsync")


def write(folder):
    with whole_folder(folder, last=["config.json"]) as partial:
        for name, text in FILES.items():
            (partial / name).write_text(text)


def held_by(folder):
    return {path.name: path.is_file() and path.read_text() for path in folder.iterdir()}


def is_killed_before(change, folder):
    """A writer in a process of its own gets SIGKILL before its nth change to the disk."""
    if pid := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return bool(status)
    count = itertools.count()

    def mortal(call):
        return lambda *a, **k: (
            os.kill(os.getpid(), signal.SIGKILL) if next(count) == change else call(*a, **k)
        )

    try:
        for name in CHANGES:
            setattr(os, name, mortal(getattr(os, name)))
        write(folder)
        os._exit(0)
    finally:
        os._exit(1)


@pytest.fixture
def volume(tmp_path, monkeypatch):
    """An empty folder that can't be renamed."""
    (folder := tmp_path / "volume").mkdir()
    rename = Path.rename

    def unless_mounted(path, target):
        if path == folder:
            raise OSError(errno.EBUSY, "Device or resource busy")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", unless_mounted)
    return folder


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("next_name", ["model", "other"])
def test_a_killed_writer_leaves_all_or_nothing_and_the_next_clears_its_litter(tmp_path, exists, next_name):
    littered = 0
    for change in itertools.count():
        folder = tmp_path / str(change) / "model"
        (folder if exists else folder.parent).mkdir(parents=True)
        if not is_killed_before(change, folder):
            break
        assert not folder.exists() or held_by(folder) in ({}, FILES)
        littered += any(folder.parent.glob(".*"))
        if not (folder.exists() and held_by(folder)):
            write(folder.with_name(next_name))
            assert held_by(folder.with_name(next_name)) == FILES
        assert not any(folder.parent.glob(".*"))
    assert littered > len(FILES) and held_by(folder) == FILES


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_killed_writer_in_a_volume_leaves_nothing_that_loads_or_blocks(volume):
    half_moved = 0
    for change in itertools.takewhile(lambda change: is_killed_before(change, volume), itertools.count()):
        moved = held_by(volume).keys() & FILES.keys()
        assert "config.json" not in moved or moved == FILES.keys(), change
        half_moved += 0 < len(moved) < len(FILES)
        if moved != FILES.keys():
            write(volume)
            assert held_by(volume) == FILES
        shutil.rmtree(volume)
        volume.mkdir()
    assert half_moved and held_by(volume) == FILES


def test_a_users_file_beside_litter_is_never_deleted(volume):
    (volume / PARTIAL).mkdir()
    (volume / "notes").write_text("mine")
    with pytest.raises(BadInput, match="not an empty folder"):
        write(volume)
    assert held_by(volume)["notes"] == "mine"


@pytest.mark.parametrize("name", ["new", "empty", "volume"])
def test_a_living_writer_is_left_alone(tmp_path, volume, name):
    (tmp_path / "empty").mkdir()
    with whole_folder(tmp_path / name) as partial:
        (partial / "weights").write_text("mine")
        with pytest.raises(Failure, match="another export is writing"):
            write(tmp_path / name)
        write(tmp_path / "other")
    assert held_by(tmp_path / name) == {"weights": "mine"}


@pytest.mark.parametrize("given", [".", "../link"])
def test_an_empty_folder_stays_the_same_folder(tmp_path, monkeypatch, given):
    (folder := tmp_path / "model").mkdir(mode=0o710)
    (tmp_path / "link").symlink_to(folder)
    monkeypatch.chdir(folder)
    write(Path(given))
    assert held_by(Path()) == held_by(tmp_path / "link") == FILES and folder.stat().st_mode & 0o777 == 0o710

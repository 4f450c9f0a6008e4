import errno
import fcntl
import os
import stat
from pathlib import Path
from unittest.mock import Mock

import pytest

from fedp2p.errors import BadInput, Failure
from fedp2p.storage.checkpoint import NEWEST, read_checkpoint, write_checkpoint
from fedp2p.storage.files import private_folder, write_atomically
from tests.storage import made_up


class PowerCut(BaseException):
    pass


@pytest.mark.parametrize(("survived", "round_held"), [(0, 2), (1, 2), (2, 2), (3, 3)])
def test_a_power_cut_at_any_step_of_a_save_leaves_the_old_or_the_new(path, reopen, survived, round_held):
    steps = []

    def failing(real):
        def step(*arguments):
            if len(steps) == survived:
                raise PowerCut
            steps.append(real(*arguments))

        return step

    with pytest.MonkeyPatch.context() as patch, pytest.raises(PowerCut):
        patch.delattr(fcntl, "F_FULLFSYNC", raising=False)
        patch.setattr(os, "fsync", failing(os.fsync))
        patch.setattr(Path, "replace", failing(Path.replace))
        patch.setattr(Path, "hardlink_to", failing(Path.hardlink_to))
        write_checkpoint(path, made_up.checkpoint(3))
    assert read_checkpoint(path / NEWEST).state.progress.round == round_held
    folder = reopen()
    assert (folder.checkpoint.state.progress.round, folder.warnings) == (round_held, [])
    write_checkpoint(path, made_up.checkpoint(4))
    assert not list(path.glob("*.partial"))


@pytest.mark.parametrize("hard_links", [True, False])
def test_a_file_whose_old_content_is_kept_is_never_missing(tmp_path, monkeypatch, hard_links):
    file, kept, replace, seen = tmp_path / "file", tmp_path / "kept", Path.replace, []
    write_atomically(file, [b"first"])

    def watched(self, target):
        seen.append(file.read_text())
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", watched)
    if not hard_links:
        monkeypatch.setattr(Path, "hardlink_to", refusal := Mock(side_effect=OSError(errno.EPERM, "a share")))
    for content in (b"second", b"third"):
        write_atomically(file, [content], keep_old_as=kept)
    assert (seen, kept.read_text(), file.read_text()) == (["first", "second"], "second", "third")
    assert stat.S_IMODE(kept.stat().st_mode) == 0o600
    assert hard_links or refusal.call_count == 2


def test_a_full_disk_is_named_and_leaves_every_file_as_it_was(path, full_disk):
    before = made_up.files_in(path)
    with full_disk(), pytest.raises(Failure, match=r"checkpoint: No space left on device; free some space"):
        write_checkpoint(path, made_up.checkpoint(3))
    assert made_up.files_in(path) == before


def test_a_disk_that_turns_read_only_is_named(path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr(Path, "unlink", refuse)
    with pytest.raises(Failure, match="Read-only file system"):
        write_checkpoint(path, made_up.checkpoint(3))


@pytest.mark.parametrize("refusal", [None, OSError(errno.ENOTSUP, "a network share")])
def test_macos_flushes_the_drive_for_the_file_and_its_folder(refusal, tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", full := Mock(side_effect=refusal))
    monkeypatch.setattr(os, "fsync", plain := Mock())
    write_atomically(tmp_path / "file", [b"new"])
    assert [call.args[1] for call in full.call_args_list] == [51, 51]
    assert plain.call_count == (2 if refusal else 0)


def test_a_leftover_link_is_not_written_through(tmp_path):
    (other := tmp_path / "other").write_text("kept")
    (tmp_path / ".file.partial").symlink_to(other)
    write_atomically(tmp_path / "file", [b"new"])
    assert (other.read_text(), (tmp_path / "file").read_text()) == ("kept", "new")


def test_files_and_new_folders_are_the_owners_alone_whatever_the_umask(tmp_path):
    umask = os.umask(0)
    try:
        made_up.fill(tmp_path / "home" / "peers" / "state")
    finally:
        os.umask(umask)
    modes = {(entry.is_dir(), stat.S_IMODE(entry.stat().st_mode)) for entry in tmp_path.rglob("*")}
    assert modes == {(True, 0o700), (False, 0o600)}


def test_a_folder_with_the_users_other_files_keeps_its_mode(tmp_path):
    (tmp_path / "notes").touch()
    tmp_path.chmod(0o755)
    assert stat.S_IMODE(private_folder(tmp_path).stat().st_mode) == 0o755


@pytest.mark.parametrize("name", ["file", "file/below"])
def test_a_file_in_a_folders_place_is_named(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(BadInput, match="file is not a folder"):
        private_folder(tmp_path / name)

"""Real peers whose state folder is copied or whose disk is full, and a run that can't succeed."""

import json
import shutil
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

from fedp2p.data.dataset import SAMPLE_TRAIN
from fedp2p.protocol.records import VersionRequest
from fedp2p.status.client import request_predictions
from fedp2p.storage.checkpoint import NEWEST, read_checkpoint
from fedp2p.storage.membership import MembershipFiles
from fedp2p.storage.records import StandingRequest
from fedp2p.storage.table import KEYS, REGISTER, REQUEST
from fedp2p.storage.versions import VersionStore
from tests.finished_demo import SHORT_PLAN
from tests.harness.federation import (
    PATIENCE_S,
    Federation,
    agree_on_the_end,
    all_see_each_other,
    few_sample_rows,
    shards_of,
    until,
)

HEAD_ONLY = ("--tune=head", "--epochs=1", "--max-length=16")
TEXT = "You charged my card twice this month."


def test_a_copy_of_a_state_folder_joins_as_itself_and_the_first_model_is_kept(federation, tmp_path):
    first, second = shards_of(SAMPLE_TRAIN, 2, tmp_path)
    original = federation.start("original", f"--data={first}", "--min-peers=1", *HEAD_ONLY)
    (alone,) = until([original], agree_on_the_end, "the first model")
    assert f"cuts {alone.data.long_rows} of this peer's texts short" in alone.warnings[0]
    assert alone.warnings[0] in original.log_path.read_text()
    shutil.copytree(original.state_dir, tmp_path / "copy")
    copy = federation.start("copy", f"--data={second}", *HEAD_ONLY)
    statuses = until(
        [original, copy],
        lambda seen: agree_on_the_end(seen) and all_see_each_other(seen) and seen[0].run == 2,
        "a second run with both",
    )
    assert "runs from a copy of this state folder" in copy.log_path.read_text()
    assert sum(member.rows for member in statuses[0].members) > 300
    assert VersionStore(original.state_dir).open("1").model.hash == alone.model_hash != statuses[0].model_hash


def test_a_strategy_that_raises_fails_the_run_and_its_health_check(federation, tmp_path):
    (tmp_path / "bad.py").write_text(
        "from fedp2p.strategy import Sync\nclass Bad(Sync):\n"
        "    def apply(*_):\n        raise ValueError('no good')"
    )
    flags = [f"--data={few_sample_rows(tmp_path)}", f"--strategy={tmp_path / 'bad.py'}", "--min-peers=1"]
    peer = federation.start("peer", *flags, *HEAD_ONLY, "--exit-when-done")
    until([peer], lambda seen: seen[0].state == "failed", "the run failed", poll_s=0.05)
    with closing(HTTPConnection(peer.url.removeprefix("http://"))) as connection:
        connection.request("GET", "/healthz")
        response = connection.getresponse()
        assert response.status == 503
        assert "ValueError: no good (at bad.py:4)" in json.load(response)["detail"]
    assert peer.process.wait(PATIENCE_S) == 1


def serve_from_a_full_disk(disk, demo_state, data):
    """Runs where `disk` is a small file system of its own."""
    with closing(Federation(disk.parent, *SHORT_PLAN)) as federation:
        shutil.copytree(demo_state, disk, dirs_exist_ok=True)
        # It goes on alone, with fewer rows, and with no register yet, as after an upgrade.
        for name in (KEYS.name, REGISTER.name, "rows.json"):
            (disk / name).unlink()
        absent = tuple(member.id for member in read_checkpoint(disk / NEWEST).state.attendance.members)
        REQUEST.write(disk, StandingRequest(request=VersionRequest("alone", without=absent, run=1)))
        subprocess.run(f"cat /dev/zero > {disk}/filler", shell=True, capture_output=True)
        peer = federation.start(disk.name, f"--data={data}", "--min-peers=1")
        until([peer], lambda seen: "sits out" in seen[0].detail and seen[0].warnings, "it sitting out")
        assert [one.label for one in request_predictions(peer.url, [TEXT])] == ["billing"]
        log = peer.log_path.read_text()
        assert "No space left" in log and "only in memory" in log
        assert "training goes on" not in log and "taking part again" not in log and "use the model" not in log
        (disk / "filler").unlink()
        until([peer], lambda seen: agree_on_the_end(seen) and seen[0].run == 2, "the run finished")
        assert read_checkpoint(disk / NEWEST).state.position.run == 2
        assert MembershipFiles(disk).member().keys.member_id == peer.status().members[0].id


def test_a_peer_on_a_full_disk_serves_what_it_has_and_goes_on_once_there_is_room(
    finished_demo, tmp_path, pytestconfig
):
    (tmp_path / "disk").mkdir()
    mounted = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-ec",
        'mount -t tmpfs -o size=8m disk "$0"; "$@"',
    ]
    arguments = [tmp_path / "disk", finished_demo.state_dir, few_sample_rows(tmp_path)]
    command = [*mounted, arguments[0], sys.executable, "-m", "tests.daemon.test_state_folders", *arguments]
    inside = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert inside.returncode == 0, inside.stderr


if __name__ == "__main__":
    serve_from_a_full_disk(*map(Path, sys.argv[1:]))

"""Peers with no network flags, on hosts of a private LAN. The test runs this file in there."""

import os
import shlex
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest

from fedp2p.data.dataset import SAMPLE_TRAIN
from tests.harness.federation import TINY_MODEL, agree_on_the_end, all_see_each_other, shards_of, until
from tests.harness.lan import HostPeer, address_of, beside_lan, can_make_hosts, inside

PASSED = "met, trained and moved"


def meet_train_and_move(folder):
    shards, flags = shards_of(SAMPLE_TRAIN, 2, folder), [f"--model={TINY_MODEL}", "--epochs=1"]
    with (
        HostPeer(1, folder, f"--data={shards[0]}", *flags) as settled,
        HostPeer(2, folder, f"--data={shards[1]}", *flags) as laptop,
    ):
        for peer, status in zip(
            [settled, laptop], until([settled, laptop], all_ask, "both asking"), strict=True
        ):
            assert len(status.members) == 1
            with patch.dict(os.environ, FEDP2P_HOME=str(peer.home)):
                command = shlex.split(f"{status.accept_command} {status.pending[0].fingerprint}")
                subprocess.run(
                    inside(peer.host, sys.executable, "-m", *command), check=True, stdout=sys.stderr
                )
        statuses = until([settled, laptop], agree_on_the_end, "one model")
        assert all_see_each_other(statuses)
        assert addresses(statuses) == {"10.77.0.1:7470", "10.77.0.2:7470"}

        # When both move, neither knows where to dial, and only mDNS can bring them together.
        settled.move_to(address_of(11))
        laptop.move_to(address_of(12))
        moved = {"10.77.0.11:7470", "10.77.0.12:7470"}
        until(
            [settled, laptop], lambda seen: all_see_each_other(seen) and addresses(seen) == moved, "the move"
        )
    for peer in (settled, laptop):
        assert peer.process.returncode == 0
        assert "Traceback" not in peer.log_path.read_text(), peer.log_path.read_text()
    print(PASSED)


def all_ask(statuses):
    return all(status.pending for status in statuses)


def addresses(statuses):
    return {member.address for status in statuses for member in status.members}


def test_peers_meet_by_mdns_say_yes_once_and_meet_again_after_their_addresses_change(tmp_path, pytestconfig):
    if "CI" not in os.environ and not can_make_hosts():
        pytest.skip("network namespaces need root and iproute2")
    command = beside_lan(2, sys.executable, "-m", "tests.daemon.test_discovery", str(tmp_path))
    run = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert (run.returncode, run.stdout.strip()) == (0, PASSED), run.stderr


def test_a_default_peer_is_never_started_outside_a_private_lan(tmp_path, monkeypatch):
    listing = subprocess.CompletedProcess([], 0, b'[{"addr_info": [{"local": "192.0.2.7"}]}]')
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: listing)
    monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("a peer was started"))
    with pytest.raises(SystemExit, match="needs a private LAN"):
        HostPeer(1, tmp_path)


if __name__ == "__main__":
    meet_train_and_move(Path(sys.argv[1]))

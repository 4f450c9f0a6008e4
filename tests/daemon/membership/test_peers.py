"""Whole peers, as processes."""

import json
import shutil
from contextlib import ExitStack

from fedp2p.cli.main import run_command
from fedp2p.experiment.local_peer import LocalPeer
from fedp2p.storage.checkpoint import NEWEST
from tests.harness.federation import agree_on_the_end, until


def test_a_member_that_only_dials_out_gets_the_model_and_keeps_serving_it_once_removed(
    finished_demo, tmp_path, capsys
):
    def fedp2p(*words):
        run_command([*words, f"--state-dir={tmp_path / 'founder'}"])
        return capsys.readouterr().out

    (tmp_path / "founder").mkdir()
    shutil.copy(finished_demo.state_dir / NEWEST, tmp_path / "founder")
    with ExitStack() as running:
        founder = LocalPeer(tmp_path / "founder", ["--invite-only", "--threads=1"])
        running.callback(founder.stop)
        until([founder], bool, "the founder")
        flags = [f"--invitation={fedp2p('invite', 'south')}", "--dial-out-only", "--threads=1"]
        member = LocalPeer(tmp_path / "member", flags)
        running.callback(member.stop)
        statuses = until([founder, member], agree_on_the_end, "one model")
        assert statuses[1].name == "south" and statuses[1].privacy.closed
        assert statuses[1].model_hash == finished_demo.peers[0]["model_hash"]
        listed = json.loads(fedp2p("members", "--json"))
        assert [(one["name"], one["path"]) for one in listed] == [("founder", "self"), ("south", "direct")]

        fedp2p("remove", "south")
        (told,) = until(
            [member], lambda seen: "was removed by founder" in str(seen[0].warnings), "the removal"
        )
        assert told.state == "done"
        status = founder.status()
        assert [one.name for one in status.members] == ["founder"] and not status.refused

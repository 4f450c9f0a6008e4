"""The question in a real terminal. The test runs this file in there, as a peer with no learner."""

import asyncio
import fcntl
import os
import pty
import select
import subprocess
import sys
import termios
import time

from fedp2p.cli.main import main
from fedp2p.daemon.membership import prompt
from fedp2p.daemon.supervisor import LearnerSupervisor
from fedp2p.storage.audit import Audit
from tests.harness.federation import PATIENCE_S, TINY_MODEL

REACTION_S = 0.1


class Terminal:
    def __init__(self):
        self.screen, (self.near, self.far) = "", pty.openpty()
        self._read_to = 0

    def wait_for(self, words):
        """In what has not been waited for yet."""
        deadline = time.monotonic() + PATIENCE_S
        while (found := self.screen.find(words, self._read_to)) < 0:
            assert select.select([self.near], [], [], max(0, deadline - time.monotonic()))[0], self.screen
            self.screen += os.read(self.near, 2**16).decode()
        self._read_to = found + len(words)

    def press(self, key):
        time.sleep(2 * REACTION_S)
        os.write(self.near, key.encode())


def test_one_key_accepts_declines_picks_or_takes_all(start, until, tmp_path, pytestconfig):
    def arrives(name):
        return start(str(len(peers)), f"--name={name}", f"--model={TINY_MODEL}", f"--join={address}")

    terminal, peers, folder = Terminal(), [], tmp_path / "host"
    flags = [f"--state-dir={folder}", "--name=host", f"--model={TINY_MODEL}"]
    command = [sys.executable, "-m", "tests.daemon.membership.test_prompt", "peer", *flags]
    mode, streams = (
        termios.tcgetattr(terminal.far),
        dict.fromkeys(["stdin", "stdout", "stderr"], terminal.far),
    )
    command += ["--listen=127.0.0.1:0", "--status=127.0.0.1:0"]
    host = subprocess.Popen(command, cwd=pytestconfig.rootpath, start_new_session=True, **streams)
    try:
        terminal.wait_for("; status and dashboard")
        address = terminal.screen.partition("listens on ")[2].partition(";")[0]
        peers.append(first := arrives("first\x1b[2J\u202e"))
        terminal.wait_for("Masks can't hide two members from each other")
        terminal.wait_for(rf"Train with first\x1b[2J\u202e ({first.fingerprint})? Press y or n.")
        terminal.press("\ny")
        terminal.wait_for("Accepted first")
        first.accept("host")
        until(lambda: len(first.members) == 2)

        peers.append(arrives("declined"))
        terminal.wait_for("Train with declined")
        terminal.press("n")
        terminal.wait_for("Declined declined")
        for name in ("x", "y", "z"):
            peers.append(arrives(name))
            terminal.wait_for(f". {name} (")
        terminal.wait_for("a for all 3, or another's number")
        terminal.press("2")
        terminal.wait_for("Accepted y")
        terminal.wait_for("a for all 2")
        terminal.press("A")
        terminal.wait_for("Accepted z")

        peers.append(arrives("unanswered"))
        terminal.wait_for("Train with unanswered")
        terminal.press("\x03")
        assert host.wait(PATIENCE_S) == 0
    finally:
        host.kill()
        host.wait()
    accepted = [event.facts["name"] for event in Audit(folder).events() if event.event == "accepted"]
    assert accepted == [first.settings.name, "host", "y", "x", "z"]
    assert "\x1b" not in terminal.screen and "\u202e" not in terminal.screen
    assert termios.tcgetattr(terminal.far) == mode


if __name__ == "__main__":
    fcntl.ioctl(sys.stdin, termios.TIOCSCTTY, 0)
    LearnerSupervisor.run, prompt.REACTION_S = lambda _: asyncio.Event().wait(), REACTION_S
    main()

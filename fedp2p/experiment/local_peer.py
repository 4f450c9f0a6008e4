"""A real peer process on loopback."""

import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from fedp2p.errors import BadInput, Failure
from fedp2p.status.client import fetch_status
from fedp2p.status.report import Status
from fedp2p.storage import registry

POLL_S = 0.05
STOP_TIMEOUT_S = 20.0


class LocalPeer:
    """It ends when this process does. Its log is beside its state folder."""

    def __init__(self, state_dir: Path, flags: Sequence[str], launcher: Sequence[str] = ()) -> None:
        self.state_dir = state_dir
        self.log_path = state_dir.with_name(f"{state_dir.name}.log")
        self._url: str | None = None
        command = [*launcher, sys.executable, "-P", "-m", "fedp2p", "peer", "--exit-with-stdin"]
        command += [
            f"--state-dir={state_dir}",
            f"--name={state_dir.name}",
            "--listen=127.0.0.1:0",
            "--status=127.0.0.1:0",
        ]
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                [*command, *flags], stdin=subprocess.PIPE, stdout=log, stderr=log, process_group=0
            )

    @property
    def url(self) -> str:
        """Waits until the peer listens."""
        while self._url is None:
            self.check_running()
            self._url = registry.running_in(self.state_dir, self.process.pid)
            time.sleep(POLL_S if self._url is None else 0)
        return self._url

    @property
    def address(self) -> str:
        status = self.status()
        return next(member.address for member in status.members if member.name == status.name)

    def status(self) -> Status:
        return fetch_status(self.url)

    def check_running(self) -> None:
        if (code := self.process.poll()) is not None:
            last_line = ["no message", *self.log_path.read_text(errors="replace").splitlines()][-1]
            if code == BadInput.exit_status:
                raise BadInput(last_line.removeprefix("fedp2p: "))
            raise Failure(
                f"{self.state_dir.name} ended with status {code} ({last_line}); see {self.log_path}"
            )

    def ask_to_stop(self) -> None:
        assert self.process.stdin is not None
        self.process.stdin.close()
        self.process.terminate()

    def stop(self) -> None:
        self.ask_to_stop()
        try:
            self.process.wait(STOP_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

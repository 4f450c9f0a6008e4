"""What a real `fedp2p demo` on the built-in sample printed and left behind."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from fedp2p.storage.checkpoint import NEWEST
from tests.harness.federation import TINY_MODEL, WHOLE_RUN_S

SHORT_PLAN = (f"--model={TINY_MODEL}", "--epochs=3")


@dataclass(frozen=True)
class FinishedDemo:
    home: Path
    out: Path
    printed: dict
    log: str

    @classmethod
    def run(cls, folder, *flags):
        command = [sys.executable, "-m", "fedp2p", "demo", "--json", "--peers=3", f"--out={folder / 'out'}"]
        demo = subprocess.run(
            [*command, *SHORT_PLAN, *flags],
            env=os.environ | {"FEDP2P_HOME": str(folder / "home")},
            umask=0o022,
            capture_output=True,
            text=True,
            timeout=WHOLE_RUN_S,
        )
        assert demo.returncode == 0, demo.stderr
        (folder / "stderr").write_text(demo.stderr)
        (folder / "stdout").write_text(demo.stdout)
        return cls.read(folder)

    @classmethod
    def read(cls, folder):
        if not (folder / "stdout").exists():
            return None
        printed = json.loads((folder / "stdout").read_text())
        return cls(folder / "home", folder / "out", printed, (folder / "stderr").read_text())

    @property
    def peers(self):
        return self.printed["peers"]

    @property
    def state_dir(self):
        return self.out / "peer1"

    def serve_in(self, federation, name):
        """Starts a peer with no data, from a copy of the final checkpoint."""
        (federation.folder / name).mkdir()
        shutil.copy(self.state_dir / NEWEST, federation.folder / name)
        return federation.start(name)

"""Each other system has a virtual environment of its own, with pinned versions."""

import json
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.race.rivals.orders import Orders

ROOT = Path(__file__).parents[2]
DEFAULT_FOLDER = ROOT / "benchmarks" / ".venvs"
QUIET = ["FLWR_TELEMETRY_ENABLED=0", "RAY_USAGE_STATS_ENABLED=0", "HF_HUB_OFFLINE=1"]


@dataclass(frozen=True)
class Environment:
    parent: Path
    system: str

    def install(self) -> None:
        """Unless it has these very pins already."""
        pins, folder = Path(__file__).parent / "rivals" / f"{self.system}.txt", self.parent / self.system
        installed = folder / "installed.txt"
        if not installed.exists() or installed.read_text() != pins.read_text():
            subprocess.run([sys.executable, "-m", "venv", folder], check=True)
            subprocess.run([self._python, "-m", "pip", "install", "-qr", pins], check=True)
            installed.write_text(pins.read_text())

    def command(self, module: str, orders: Orders, threads: int) -> list[str]:
        variables = [f"{library}_NUM_THREADS={threads}" for library in ("OMP", "MKL", "OPENBLAS")]
        start = ["env", *variables, *QUIET, f"PYTHONPATH={ROOT}", str(self._python)]
        return [*start, "-m", f"benchmarks.race.rivals.{module}", json.dumps(asdict(orders))]

    @property
    def _python(self) -> Path:
        return self.parent.resolve() / self.system / "bin" / "python"

"""What is this machine's own, and may differ between members."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fedp2p.config.plan import PlanFlags
from fedp2p.daemon.invited.settings import InviteOnly
from fedp2p.daemon.plug_in import PlugIn
from fedp2p.data.dataset import Dataset
from fedp2p.data.reading import Reading
from fedp2p.learner.settings import LearnerSettings
from fedp2p.network.endpoints import Endpoint
from fedp2p.storage.versions import DEFAULT_KEPT


@dataclass(frozen=True, kw_only=True)
class Settings:
    name: str
    plan_flags: PlanFlags  # given or restored; only the others may be taken from a federation
    plan_note: str
    data: tuple[Path, ...]
    extra: Path | None
    extra_reading: Reading
    test: Path | None
    rows: Dataset | None = None  # given from Python, in place of `data`
    test_rows: Dataset | None = None
    reading: Reading
    listen: Endpoint
    status: Endpoint
    join: tuple[Endpoint, ...]
    advertise: Endpoint | None
    mdns: bool
    min_peers: int
    state_dir: Path
    fresh: bool
    key: bytes | None
    invite_only: InviteOnly | None = None
    open: bool  # the user knows that a closed federation's model will be served without its key
    predict_for_others: bool
    token: str | None = None  # that callers of POST /predict must send
    allowed_hosts: tuple[str, ...] = ()
    promote: Literal["auto", "manual"] = "auto"
    keep_versions: int = DEFAULT_KEPT
    plug_in: PlugIn | None
    learner: LearnerSettings
    exit_when_done: bool
    exit_with_stdin: bool  # so that the peers of a demo end with it, however it ends

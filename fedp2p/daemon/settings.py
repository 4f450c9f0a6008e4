"""What is this machine's own, and may differ between members."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from fedp2p.config.option import flag
from fedp2p.config.plan import PlanFlags
from fedp2p.config.plug_in import PlugIn
from fedp2p.data.dataset import Dataset
from fedp2p.data.reading import Reading
from fedp2p.learner.settings import LearnerSettings
from fedp2p.network.admission.invitation import Invitation
from fedp2p.network.admission.ways import Ways
from fedp2p.network.endpoints import Endpoint
from fedp2p.network.mesh.frames import Terms
from fedp2p.options.machine import SmallCount
from fedp2p.storage.versions import DEFAULT_KEPT

DEFAULT_MIN_PEERS = 2


@dataclass(frozen=True)
class Joining:
    """An invitation that its issuer has accepted, and that is not used yet."""

    invitation: Invitation
    address: str
    terms: Terms


@dataclass(frozen=True, kw_only=True)
class PlainSettings:
    """Options that a peer uses just as they are given. A field here is a flag, a key and a setting."""

    promote: Annotated[Literal["auto", "manual"], flag("auto serves a new version unless it is worse")] = (
        "auto"
    )
    keep_versions: Annotated[SmallCount, flag("the oldest go first")] = DEFAULT_KEPT
    fresh: Annotated[bool, flag("leave the saved federation; versions, audit and privacy records stay")] = (
        False
    )
    open: Annotated[bool, flag("say yes to anyone, who then gets the model")] = False
    dial_out_only: Annotated[bool, flag("accept no connection; other members relay")] = False
    predict_for_others: Annotated[
        bool, flag("with a key or invitations, let other machines use POST /predict")
    ] = False
    exit_when_done: Annotated[bool, flag("default: stay up and serve the model")] = False
    exit_with_stdin: Annotated[bool, flag("")] = False  # so that a demo's peers end with it, however it ends


@dataclass(frozen=True, kw_only=True)
class Settings(PlainSettings):
    name: str
    plan_flags: PlanFlags  # given or restored; only the others may be taken from a federation
    plan_note: str
    strategy_file: PlugIn | None
    task_file: PlugIn | None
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
    ways: Ways
    invite_only: bool
    joining: Joining | None
    other_membership: str  # a warning that this machine is in a federation under another state folder
    needs_a_yes: bool  # whatever its ways
    token: str | None  # that callers of POST /predict must send
    allowed_hosts: tuple[str, ...]
    learner: LearnerSettings

"""A whole federation of real peers on this machine."""

import logging
import shutil
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import msgspec

from fedp2p.config.plan import FEW_LABELS, Plan, PlanFlags, draft
from fedp2p.daemon.planning.completion import new_plan
from fedp2p.daemon.plug_in import PlugIn, strategy_for
from fedp2p.data.dataset import Dataset
from fedp2p.data.partition import write_shards
from fedp2p.errors import BadInput, Failure
from fedp2p.experiment.local_peer import LocalPeer
from fedp2p.learner.encoder import pretrained
from fedp2p.learner.encoder.tensor_index import weight_files
from fedp2p.machine.resources import available_memory_bytes, cores
from fedp2p.privacy.cover import FEWEST_MEMBERS
from fedp2p.protocol.membership.identity import look_unrelated
from fedp2p.status.report import Status
from fedp2p.status.terminal import summary
from fedp2p.storage import registry
from fedp2p.storage.files import private_folder, write_atomically
from fedp2p.storage.places import state_home

log = logging.getLogger(__name__)

POLL_S = 0.5
PROGRESS_EVERY_S = 5.0
STUCK_AFTER_S = 120.0  # of every peer waiting
AT_WORK = ("preparing", "training")
KEPT_DEMOS = 2  # with their caches and shards
REMAKEABLE = ("cache", "shard*.csv", "test/shard*.csv")
# Under --tune full, in multiples of the weights' size: a peer between turns, and one turn beyond that.
RESTING_PEER_COPIES = 6
TRAINER_COPIES = 7


@dataclass(frozen=True, kw_only=True)
class Demo:
    plan_flags: PlanFlags
    shards: list[Dataset]
    test: Dataset | None
    folder: Path
    peer_flags: list[str]  # beside those of the plan
    inputs: list[Path]  # never written over
    plug_in: PlugIn | None = None
    own_flags: list[list[str]] | None = None  # for each peer
    cache_dir: Path | None = None
    threads: int | None = None

    @property
    def plan(self) -> Plan:
        """A draft, without what the encoder declares."""
        return draft(self.plan_flags)


class DemoResult(msgspec.Struct, frozen=True):
    seconds: float
    peers: list[Status]


def fresh_folder() -> Path:
    """Older demos lose what can be made again. Their state folders may hold the only copy of a model."""
    demos = private_folder(private_folder(state_home()) / "demos")
    # Deleting makes a folder look new, so those that are already bare don't count among the newest.
    bulky = sorted(filter(_remakeable, demos.iterdir()), key=lambda folder: -folder.stat().st_mtime)
    for old in bulky[KEPT_DEMOS:]:
        if not any(map(registry.running_in, old.glob("peer*"))):
            for path in _remakeable(old):
                with suppress(OSError):
                    (shutil.rmtree if path.is_dir() else Path.unlink)(path)
    return Path(tempfile.mkdtemp(prefix="", dir=demos))


def _remakeable(folder: Path) -> list[Path]:
    return [path for pattern in REMAKEABLE for path in folder.glob(pattern)]


def run_demo(demo: Demo) -> DemoResult:
    began = time.monotonic()
    _check(demo)
    flags = _shared_flags(demo, pretrained.locate(demo.plan.model))
    with ExitStack() as running:
        peers: list[LocalPeer] = []
        for number, shard in enumerate(write_shards(demo.shards, demo.folder, demo.inputs), start=1):
            join = [f"--join={peers[0].address}"] if peers else []
            own = [f"--data={shard}", *(demo.own_flags[number - 1] if demo.own_flags else [])]
            peers.append(LocalPeer(demo.folder / f"peer{number}", [*own, *flags, *join]))
            running.callback(peers[-1].stop)
        for peer in peers:
            running.callback(peer.ask_to_stop)  # all at once, before any is waited for
        log.info("peers started: %d; watch the first at %s", len(peers), peers[0].url)
        statuses = _await_end(peers)
        return DemoResult(round(time.monotonic() - began, 2), statuses)


def trainers_that_fit(peers: int, weight_bytes: int, available_bytes: int) -> int:
    spare = available_bytes - peers * RESTING_PEER_COPIES * weight_bytes
    return max(1, min(peers, spare // (TRAINER_COPIES * weight_bytes)))


def _check(demo: Demo) -> None:
    """A real peer would wait for others to put these right. Here there are no others."""
    strategy_for(demo.plan, demo.plug_in)
    held = {label for shard in demo.shards for label in shard.label_counts()}
    if missing := set(demo.plan.labels or ()) - held:
        raise BadInput(f"no row has the label {min(missing)}: take it out of --labels")
    if len(held) < 2:
        raise BadInput(f"every row has the one label {min(held)}: a classifier needs two")
    if demo.plan.masking == "required" and len(demo.shards) < FEWEST_MEMBERS:
        raise BadInput(f"--masking required needs --peers {FEWEST_MEMBERS} or more")


def _shared_flags(demo: Demo, model_folder: Path) -> list[str]:
    peers = trainers = len(demo.shards)
    private_folder(state_home())  # where peers list their ports
    private_folder(demo.folder)
    flags = [
        *plan_words(new_plan(demo.plan_flags, model_folder), demo.plug_in),
        *demo.peer_flags,
        f"--min-peers={peers}",
        f"--cache-dir={demo.cache_dir or demo.folder / 'cache'}",
    ]
    vocabularies = [frozenset(shard.label_counts()) for shard in demo.shards]
    labels = sorted(frozenset[str]().union(*vocabularies))
    doubtful = len(labels) > FEW_LABELS or any(
        look_unrelated(*pair) for pair in combinations(vocabularies, 2)
    )
    if demo.plan.labels or doubtful:
        # The shards come from one file, so these are known to be labels, and of one vocabulary.
        flags.append(f"--config={_write_labels(labels, demo.folder / 'demo-labels.toml')}")
    if demo.test:
        flags.append(
            f"--test={write_shards([demo.test], private_folder(demo.folder / 'test'), demo.inputs)[0]}"
        )
    if demo.plan.tune == "full":
        weight_bytes = sum(path.stat().st_size for path in weight_files(model_folder))
        trainers = min(cores(), trainers_that_fit(peers, weight_bytes, available_memory_bytes()))
        flags += [f"--trainer-slots={private_folder(demo.folder / 'trainers')}", f"--trainers={trainers}"]
        log.info("peers that train at once: %d", trainers)
    return [*flags, f"--threads={demo.threads or max(1, cores() // trainers)}"]


def _write_labels(labels: list[str], path: Path) -> Path:
    """They may be too long for a command line. JSON's strings are TOML's, but for one character."""
    listing = msgspec.json.encode(labels).replace(b"\x7f", b"\\u007f")
    write_atomically(path, [b"labels = ", listing, b"\n"])
    return path


def plan_words(plan: Plan, plug_in: PlugIn | None) -> list[str]:
    """All but its labels, so that a peer which is new in a rerun has the others' plan."""
    fields = msgspec.structs.asdict(plan) | {
        "strategy": plug_in.file if plug_in else plan.strategy,
        "hidden": ",".join(map(str, plan.hidden)),
        "labels": None,
        "multi_label": None,
    }
    words = [f"--{name.replace('_', '-')}={value}" for name, value in fields.items() if value is not None]
    return words + ["--multi-label"] * plan.multi_label


def _await_end(peers: list[LocalPeer]) -> list[Status]:
    told_at, moved_at, scored_round = 0.0, time.monotonic(), None
    while True:
        time.sleep(POLL_S)
        for peer in peers:
            peer.check_running()
        report_due = time.monotonic() - told_at > PROGRESS_EVERY_S
        statuses = _statuses(peers, ask_all=report_due)
        for peer, status in zip(peers, statuses, strict=False):
            if status.state == "failed":
                raise Failure(f"{status.name} failed: {status.detail}; see {peer.log_path}")
        if statuses:
            first = statuses[0]
            if all((status.state, status.model_hash) == ("done", first.model_hash) for status in statuses):
                return statuses
            if first.metrics and first.metrics.round != scored_round and first.state == "training":
                scored_round = first.metrics.round
                log.info("validation after round %d: %s", scored_round, summary(first.metrics))
            if report_due:
                told_at = time.monotonic()
                busy = next((status for status in statuses if status.state not in ("waiting", "done")), first)
                log.info("%s: %s", busy.name, busy.detail)
            if any(status.state in AT_WORK for status in statuses):
                moved_at = time.monotonic()
        if time.monotonic() - moved_at > STUCK_AFTER_S:
            raise Failure(f"the peers are stuck; see {peers[0].log_path}")


def _statuses(peers: list[LocalPeer], ask_all: bool) -> list[Status]:
    """While the first is at work nothing has ended, and asking the rest often would only slow them."""
    statuses: list[Status] = []
    try:
        for peer in peers:
            statuses.append(peer.status())
            if statuses[0].state in AT_WORK and not ask_all:
                break
    except Failure:  # a peer that is too busy to answer is asked again, and until then none has ended
        return [] if statuses and statuses[0].state == "done" else statuses
    return statuses

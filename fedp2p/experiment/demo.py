"""A whole federation of real peers on this machine."""

import logging
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from fedp2p.config.option import as_key
from fedp2p.config.plan import CLASSIFIER_TASKS, FEW_LABELS, TEXT_SETTINGS, Plan, draft
from fedp2p.config.toml import as_toml
from fedp2p.daemon.planning.completion import new_plan
from fedp2p.data.dataset import EVERY_TAG, Dataset
from fedp2p.data.partition import write_shards
from fedp2p.errors import BadInput, Failure
from fedp2p.experiment.local_peer import LocalPeer
from fedp2p.learner.encoder import pretrained
from fedp2p.learner.encoder.tensor_index import weight_files
from fedp2p.machine.resources import available_memory_bytes, cores
from fedp2p.options.plug_ins import PlanOptions, strategy_for
from fedp2p.options.table import Given
from fedp2p.privacy.cover import FEWEST_MEMBERS, FEWEST_ROWS_OF_A_NAME
from fedp2p.status.report import Status
from fedp2p.status.terminal import summary
from fedp2p.storage import registry
from fedp2p.storage.files import private_folder, write_atomically
from fedp2p.storage.places import state_home
from fedp2p.tasks.classifier.lists import label_lists
from fedp2p.tasks.file.shards import PACKED, SUFFIX
from fedp2p.tasks.rows import ENTITIES, shard_format

log = logging.getLogger(__name__)

POLL_S = 0.5
PROGRESS_EVERY_S = 5.0
STUCK_AFTER_S = 120.0  # of every peer waiting
AT_WORK = ("preparing", "training")
KEPT_DEMOS = 2  # with their caches and shards
REMAKEABLE = ("cache", "shard*.csv", "shard*.jsonl", f"shard*{SUFFIX}", "test/shard*")
# Under --tune full, in multiples of the weights' size: a peer between turns, and one turn beyond that.
RESTING_PEER_COPIES = 6
TRAINER_COPIES = 7


@dataclass(frozen=True, kw_only=True)
class Demo:
    wanted: PlanOptions
    shards: list[Dataset]
    folder: Path
    peer_options: Given = field(default_factory=dict)  # beside those of the plan
    test: Dataset | None = None
    extras: Sequence[Dataset] = ()  # for each peer
    inputs: Sequence[Path] = ()  # never written over

    @property
    def plan(self) -> Plan:
        """A draft, without what the encoder declares."""
        return draft(self.wanted.flags)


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
    if demo.wanted.task_file:
        shared = _task_file_options(demo)
    else:
        shared = _shared_options(demo, pretrained.locate(demo.plan.model))
    with ExitStack() as running:
        peers: list[LocalPeer] = []
        for number, own in enumerate(_own_options(demo), start=1):
            folder, join = demo.folder / f"peer{number}", {"join": peers[0].address} if peers else {}
            peers.append(LocalPeer(folder, peer_flags(shared | own | join, folder.with_suffix(".toml"))))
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
    strategy_for(demo.plan, demo.wanted.strategy_file)
    held = {label for shard in demo.shards for label in shard.label_counts()}
    if missing := set(demo.plan.labels or ()) - held:
        raise BadInput(f"no row has the label {min(missing)}: take it out of --labels")
    if len(held) < 2 and demo.plan.task in CLASSIFIER_TASKS:
        raise BadInput(f"every row has the one label {min(held)}: a classifier needs two")
    if demo.plan.masking == "required" and len(demo.shards) < FEWEST_MEMBERS:
        raise BadInput(f"--masking required needs --peers {FEWEST_MEMBERS} or more")


def peer_flags(options: Given, config: Path) -> list[str]:
    """Values go by this config file, which keeps their types. Paths, which need not be UTF-8, go as flags."""
    flags, lines = [f"--config={config}"], []
    for name, value in options.items():
        if isinstance(value, Path):
            flags.append(f"--{as_key(name)}={value}")
        elif value is not None:
            # An empty list would leave the option as it was saved.
            lines.append(f"{as_key(name)} = {as_toml('' if value == () else value)}\n".encode())
    write_atomically(config, lines)
    return flags


def _plan_options(demo: Demo, plan: Plan) -> dict[str, Any]:
    private_folder(state_home())  # where peers list their ports
    private_folder(demo.folder)
    files = {"strategy": demo.wanted.strategy_file, "task": demo.wanted.task_file}
    options = msgspec.structs.asdict(plan) | {name: Path(one.file) for name, one in files.items() if one}
    return options | {"min_peers": len(demo.shards)}


def _task_file_options(demo: Demo) -> dict[str, Any]:
    options = {key: one for key, one in _plan_options(demo, demo.plan).items() if key not in TEXT_SETTINGS}
    if demo.test:
        (options["test"],) = _written([demo.test], private_folder(demo.folder / "test"), demo)
    return {**options, "threads": max(1, cores() // len(demo.shards)), **demo.peer_options}


def _shared_options(demo: Demo, model_folder: Path) -> dict[str, Any]:
    """With the whole plan, so that a peer which is new in a rerun has the others'."""
    plan, peers = new_plan(demo.wanted.flags, model_folder), len(demo.shards)
    options = _plan_options(demo, plan) | {"cache_dir": demo.folder / "cache"}
    # The shards come from one file, so they have one vocabulary, and were checked for the same tags.
    vocabularies = [frozenset(shard.label_counts()) for shard in demo.shards]
    labels = sorted(frozenset[str]().union(*vocabularies))
    rows = Counter[str]()
    for shard in demo.shards:
        rows.update(shard.label_counts())
    is_rare = min(rows.values(), default=0) < FEWEST_ROWS_OF_A_NAME
    doubtful = len(labels) > FEW_LABELS or is_rare or label_lists(labels, vocabularies)
    if doubtful and len(labels) > 1:
        options["labels"] = labels
    if plan.task in ("tags", ENTITIES):
        options["annotates"] = EVERY_TAG
    if demo.shards[0].groups:
        options["group_column"] = "group"
    if demo.test:
        (options["test"],) = _written([demo.test], private_folder(demo.folder / "test"), demo)
    trainers = peers
    if plan.tune == "full":
        weight_bytes = sum(path.stat().st_size for path in weight_files(model_folder))
        trainers = min(cores(), trainers_that_fit(peers, weight_bytes, available_memory_bytes()))
        options |= {"trainer_slots": private_folder(demo.folder / "trainers"), "trainers": trainers}
        log.info("peers that train at once: %d", trainers)
    return {**options, "threads": max(1, cores() // trainers), **demo.peer_options}


def _own_options(demo: Demo) -> list[dict[str, Any]]:
    own: list[dict[str, Any]] = [{"data": one} for one in _written(demo.shards, demo.folder, demo)]
    files = write_shards(demo.extras, demo.folder / "extra") if demo.extras else []
    for options, extra, file in zip(own, demo.extras, files, strict=False):
        if extra.texts:
            options |= {"extra": file, "extra_label_map": {label: label for label in extra.label_counts()}}
    return own


def _written(shards: list[Dataset], folder: Path, demo: Demo) -> list[Path]:
    form = PACKED if demo.wanted.task_file else shard_format(demo.plan.task)
    return write_shards(shards, folder, demo.inputs, form)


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
            scores = first.metrics or first.scores
            if scores and scores.round != scored_round and first.state == "training":
                scored_round = scores.round
                log.info("validation after round %d: %s", scored_round, summary(scores))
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

"""Two ways to take a cell's shards through the real protocol: in the simulator, or as peer processes."""

import logging
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from random import Random

from msgspec import structs

from fedp2p.data.dataset import EVERY_TAG, Dataset
from fedp2p.data.extra import with_extra
from fedp2p.errors import Failure
from fedp2p.experiment.demo import Demo, run_demo
from fedp2p.experiment.job import Job
from fedp2p.experiment.simulation.clock import run_in_virtual_time
from fedp2p.experiment.simulation.real import RealLearner
from fedp2p.experiment.simulation.world import Simulation
from fedp2p.learner.encoder import pretrained
from fedp2p.learner.process.channel import SharedCounters
from fedp2p.learner.settings import LearnerSettings
from fedp2p.learner.worker import worker_for
from fedp2p.options.plug_ins import PlanOptions, strategy_for
from fedp2p.protocol.concurrency import now
from fedp2p.protocol.state.state import State
from fedp2p.storage.checkpoint import NEWEST, read_checkpoint
from fedp2p.tasks.choice import built_in_task
from fedp2p.tasks.classifier.worker import ClassifierWorker

log = logging.getLogger(__name__)

PROGRESS_EVERY_S = 15.0
STUCK_AFTER_S = 120.0  # of virtual time, with a peer that sits out
LONGEST_ROUND_S = 1e5


@dataclass(frozen=True)
class Trained:
    state: State
    megabytes: float  # sent and received by the mean peer


def new_worker(job: Job) -> ClassifierWorker:
    folder = pretrained.locate(job.cell.plan.model)
    settings = LearnerSettings(Path(job.cache_dir), job.device)
    task = built_in_task(job.cell.plan)
    worker = worker_for(task, folder, pretrained.digest(folder), settings, SharedCounters())
    assert isinstance(worker, ClassifierWorker)
    return worker


def in_simulator(job: Job, shards: list[Dataset], extras: list[Dataset]) -> Trained:
    """The peers take turns in this process, so only one trainer is ever in memory."""
    labels = tuple(sorted({label for shard in shards for label in shard.label_counts()}))
    world = Simulation(structs.replace(job.cell.plan, labels=labels), job.cell.plan.seed, len(shards))
    world.strategy_for = lambda plan: strategy_for(plan, job.cell.plug_in)
    world.network.meter = meter = Counter[str]()
    for rows in map(with_extra, shards, extras):
        worker = new_worker(job)
        # Shards of one file were checked for the same tags.
        holdings = worker.prepare(rows.texts, rows.labels, rows.extra_rows, EVERY_TAG)
        world.shape = worker.shape()
        world.add_host(RealLearner(worker, holdings, Random(world.random.random())))
    return Trained(run_in_virtual_time(_run_to_the_end(world)), 2 * meter.total() / len(shards) / 1e6)


async def _run_to_the_end(world: Simulation) -> State:
    for host in world.hosts:
        host.start()
    first, told_at, moved_at = world.hosts[0], time.monotonic(), now()
    while not world.settled:
        try:
            await _next_round(world)
            moved_at = now()
        except TimeoutError:
            _check_moving(world, now() - moved_at)
        if time.monotonic() - told_at > PROGRESS_EVERY_S:
            told_at = time.monotonic()
            log.info(first.situation.detail)
    assert first.state is not None
    if first.state.progress.failure:
        raise Failure(f"the run failed: {first.state.progress.failure}")
    return first.state


async def _next_round(world: Simulation) -> None:
    before = world.hosts[0].round
    await world.until(lambda: world.settled or world.hosts[0].round != before, STUCK_AFTER_S)


def _check_moving(world: Simulation, idle_s: float) -> None:
    troubles = [host.node.me.trouble for host in world.hosts]
    situation = world.hosts[0].situation
    if any(troubles) or situation.phase != "training" or idle_s > LONGEST_ROUND_S:
        raise Failure(f"the peers are stuck: {max(troubles) or situation.detail}")


def as_processes(job: Job, shards: list[Dataset], extras: list[Dataset]) -> Trained:
    with tempfile.TemporaryDirectory(dir=job.cache_dir) as name:
        folder, cell = Path(name), job.cell
        plug_in = cell.plug_in and structs.replace(cell.plug_in, file=str(folder / "strategy.py"))
        if plug_in:
            Path(plug_in.file).write_text(plug_in.source, encoding="utf-8")
        demo = Demo(
            wanted=PlanOptions(structs.asdict(cell.plan), plug_in),
            shards=shards,
            extras=extras,
            folder=folder,
            peer_options={"device": job.device, "cache_dir": Path(job.cache_dir)},
        )
        traffic = [peer.traffic for peer in run_demo(demo).peers]
        checkpoint = read_checkpoint(folder / "peer1" / NEWEST)
    assert checkpoint is not None
    moved = sum(one.sent_bytes + one.received_bytes for one in traffic)
    return Trained(checkpoint.state, moved / len(shards) / 1e6)

"""The next-word example on five peers that each hold one label's texts, beside pooled and alone.

python -m benchmarks.next_word TRAIN.csv [CASE ...] --test TEST.csv [--test-every N] [--train-every N]

The real protocol and worker run in the simulator. Each figure is of the model that all peers serve.
`failover` kills the aggregator a third of the way through, and it stays dead. `longer` gives the largest peer
alone as many steps as the federation takes. To save time, the last two flags keep only every Nth text.
"""

import hashlib
import time
from copy import copy
from functools import cache, partial
from pathlib import Path
from random import Random
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.records import OUT, case_parser, measured
from fedp2p.config.plan import Plan, settle
from fedp2p.data.partition import Split, partition, write_shards
from fedp2p.data.reading import Reading, read_dataset
from fedp2p.experiment.simulation.clock import run_in_virtual_time
from fedp2p.experiment.simulation.real import RealLearner
from fedp2p.learner.process.channel import SharedCounters
from fedp2p.learner.settings import LearnerSettings
from fedp2p.model import Model
from fedp2p.options.plan import PLAN
from fedp2p.storage.shortfalls import shortfalls
from fedp2p.tasks.file.task import FileTask
from fedp2p.tasks.file.worker import FileWorker
from tests.harness.world import World

EXAMPLE = Path(__file__).parents[1] / "examples" / "next_word.py"
PLAIN = Plan(task="NextWord")
PEERS = 5
ALONE = tuple(f"alone{number}" for number in range(1, PEERS + 1))
CASES = ("pretrained", "aggregate", "gossip", "failover", "pooled", *ALONE, "longer")


class Remembered(nn.Module):
    """The frozen layers below the adapters, which give the same for a text in every case."""

    def __init__(self, blocks: nn.ModuleList) -> None:
        super().__init__()
        self.blocks, self.known = blocks, dict[bytes, Tensor]()

    def forward(self, states: Tensor, *arguments: Any, **options: Any) -> Tensor:
        keys = [hashlib.sha256(row.numpy().data).digest() for row in states]
        if not all(key in self.known for key in keys):
            for block in self.blocks:
                states = block(states, *arguments, **options)
            self.known.update(zip(keys, states, strict=True))
        return torch.stack([self.known[key] for key in keys])


@cache
def shared_worker() -> FileWorker:
    """Its copies share one module, into which each call first puts its own weights."""
    worker = FileWorker(PLAN["task"].check(str(EXAMPLE)), 0, LearnerSettings(device="cpu"), SharedCounters())
    body = worker.program.module.transformer
    body.h = nn.ModuleList([Remembered(body.h[:-2]), *body.h[-2:]])
    return worker


def tested(model: Model | None, test: Path, every: int) -> dict[str, Any]:
    worker = shared_worker()
    task = FileTask(PLAIN, worker.outline())
    worker.prepare_test(worker.program.read([test]).rows[::every])
    scores = task.scores_of(worker.score_test(model or task.blank(worker.shape(), (), 0)), 0)
    return {"test_rows": scores.rows, **{one.name: one.value for one in scores.scores}}


async def kill_the_aggregator(world: World) -> dict[str, Any]:
    first = world.hosts[0]
    await world.until(lambda: first.state and 3 * first.state.progress.step >= first.state.progress.steps)
    victim, progress = world.by_id[first.state.progress.aggregator], first.state.progress
    share = victim.node.me.rows / sum(host.node.me.rows for host in world.hosts)
    victim.crash()
    assert share < 0.5 and 2 * progress.step < progress.steps
    assert world.network.faults["crash"] == 1 and len(world.running) == PEERS - 1
    return {"killed": victim.name, "its_share": round(share, 3), "after_step": progress.step}


def trained(files: list[Path], with_a_death: bool, **flags: Any) -> tuple[Model, dict[str, Any]]:
    world = World(settle(Plan(task=PLAIN.task, **flags)), min_peers=len(files))
    world.task_for = partial(FileTask, outline=shared_worker().outline())
    world.shape = shared_worker().shape()
    for seed, file in enumerate(files):
        worker = copy(shared_worker())
        rows = worker.program.read([file]).as_dataset()
        world.add_host(RealLearner(worker, worker.prepare(rows.texts, rows.labels), Random(seed)))

    async def run() -> tuple[Model, dict[str, Any]]:
        for host in world.hosts:
            host.start()
        death = await kill_the_aggregator(world) if with_a_death else {}
        await world.until(lambda: all(host.state and host.state.done for host in world.running))
        state = world.running[0].state
        assert state.is_version and {host.state.served.hash for host in world.running} == {state.served.hash}
        return state.served, death | {
            "steps": state.progress.step,
            "validation": [(one.round, one.judge.value) for one in state.scoring.history],
            "served_round": state.scores.round,
            "warnings": shortfalls(world.task_for(world.plan), state),
        }

    return run_in_virtual_time(run())


def measure(case: str, data: Path, test: Path, every: int, train_every: int) -> dict[str, Any]:
    if case == "pretrained":
        return tested(None, test, every)
    rows, began = read_dataset([data], Reading(markup="keep")), time.process_time()
    rows = rows.select(range(0, len(rows.texts), train_every))
    shards = partition(rows, Split(PEERS, "one-class"), seed=0)
    held = dict(zip(write_shards(shards, OUT / "next_word"), shards, strict=True))
    largest = max(held, key=lambda file: len(held[file].texts))
    files, flags = {
        "aggregate": (list(held), {}),
        "gossip": (list(held), {"mode": "gossip"}),
        "failover": (list(held), {}),
        "pooled": (write_shards([rows], OUT / "next_word" / "pooled"), {}),
        "longer": ([largest], {"epochs": round(len(rows.texts) / len(held[largest].texts))}),
        **{name: ([file], {}) for name, file in zip(ALONE, held, strict=True)},
    }[case]
    model, run = trained(files, case == "failover", **flags)
    run["held"] = [held.get(file, rows).label_counts() for file in files]
    return tested(model, test, every) | run | {"cpu_s": round(time.process_time() - began)}


def main() -> None:
    parser = case_parser(__doc__, CASES)
    parser.add_argument("--test", type=Path, required=True)
    parser.add_argument("--test-every", type=int, default=1)
    parser.add_argument("--train-every", type=int, default=1)
    arguments = parser.parse_args()
    every = arguments.test_every, arguments.train_every
    for case in arguments.cases:
        run = partial(measure, case, arguments.data, arguments.test, *every)
        print(case, measured("next_word", f"{case}, every {every}", run), flush=True)


if __name__ == "__main__":
    main()

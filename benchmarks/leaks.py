"""What the sums that really cross the wire give away, with default flags.

    python -m benchmarks.leaks DATA_DIR [CASE...]

Three members with the real learner run the real protocol in the simulator. The reader adds up their masked
terms, and has rows of its own from the same training file. Only the head's cases end at the first model.
"""

from collections import defaultdict
from functools import partial
from itertools import starmap
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
import torch

from benchmarks.records import OUT, case_parser, measured
from fedp2p.config.plan import DEFAULT_MODEL
from fedp2p.daemon.planning.completion import new_plan
from fedp2p.data.dataset import Dataset
from fedp2p.data.holdout import split_for_validation
from fedp2p.data.reading import Reading, read_dataset
from fedp2p.leaks import attacks
from fedp2p.leaks.figures import figures_of
from fedp2p.learner.encoder import pretrained
from fedp2p.learner.rows import Rows
from fedp2p.tasks.classifier import scatter
from tests.harness.wiretap import Tapped, head_attacks

CANDIDATES = 300  # on each side, whose own gradients are worked out
# Name: task, training rows in the sum, and whether the head's sums have their noise.
CASES = {
    "depression-300": ("depression", 300, True),
    "depression-300-noiseless": ("depression", 300, False),
    "depression-1900": ("depression", 1900, True),
    "depression-1900-noiseless": ("depression", 1900, False),
    "banking-600": ("banking", 600, True),
    "banking-600-noiseless": ("banking", 600, False),
    "depression-steps": ("depression", 1900, True),
}


def drawn(path: Path, rows: int, seed: int) -> tuple[list[Dataset], Dataset]:
    """Three shards with about so many training rows, and all the distinct texts that don't train."""
    dataset = read_dataset([path], Reading())
    distinct = list({text: row for row, text in enumerate(dataset.texts)}.values())
    order = np.random.default_rng(seed).permutation(distinct).tolist()
    taken = round(rows / 0.9)
    shards = [dataset.select(order[first:taken:3]) for first in range(3)]
    trained = {shard.texts[row] for shard in shards for row in split_for_validation(shard)[0]}
    return shards, dataset.select([row for row in order if dataset.texts[row] not in trained][:2000])


def on_steps(tapped: Tapped, others: Dataset) -> dict[str, Any]:
    """The first epoch's sums, each matched against a text's own gradient at a model from that epoch."""
    worker, random = tapped.workers[0], np.random.default_rng(0)
    inside = [
        (one.training.tokens[n], one.training.labels[n])
        for one in tapped.workers
        for n in range(len(one.training))
    ]
    rounds = len(inside) // 64 + 1
    model, sums = tapped.steps[rounds // 2][0], np.stack([mean for _, mean in tapped.steps[:rounds]])
    unused = list(zip(worker.read(others.texts)[0], others.labels, strict=True))
    chosen = [inside[row] for row in random.permutation(len(inside))[:CANDIDATES]]
    return matched(worker, model, sums, chosen + unused[:CANDIDATES], unused[CANDIDATES : 2 * CANDIDATES])


def matched(worker: Any, model: Any, sums: np.ndarray, candidates: list, reference: list) -> dict[str, Any]:
    """The first CANDIDATES are in the sums."""
    parameters = worker.backbone.parameters(model, trainable=True)

    def gradient(tokens: Any, label: str) -> np.ndarray:
        parameters.flat.grad.zero_()
        features = worker.backbone.features(parameters, [tokens])
        worker.loss(model, parameters, features, Rows([tokens], [label]), torch.Generator()).backward()
        return parameters.flat.grad.cpu().numpy() / spread

    sums = sums - sums.mean(axis=0)
    spread = sums.std(axis=0) + 1e-30
    usual = np.stack([gradient(*row) for row in reference])
    parts = {"whole gradient": slice(None), "head's gradient": slice(model.shape.body, None)}
    own = {
        name: attacks.less_the_usual((sums / spread)[:, part], usual[:, part]) for name, part in parts.items()
    }
    matches = defaultdict(list)
    for one in starmap(gradient, candidates):
        for name, part in parts.items():
            matches[name].append(own[name] @ one[part])
    scores = {name: attacks.on_steps(np.array(each)) for name, each in matches.items()}
    return {name: figures_of(one[:CANDIDATES], one[CANDIDATES:]) for name, one in scores.items()}


def run_case(data: Path, name: str, seed: int) -> dict[str, Any]:
    task, rows, noisy = CASES[name]
    shards, others = drawn(data / f"{task}-train.csv", rows, seed)
    folder, kept = pretrained.locate(DEFAULT_MODEL), scatter.GRAM_NOISE
    scatter.GRAM_NOISE = kept if noisy else 0.0
    steps = rows // 64 + 2 if name.endswith("steps") else 0
    tapped = Tapped.run(new_plan({"seed": seed}, folder), folder, OUT / "cache", shards, steps)

    found = on_steps(tapped, others) if steps else head_attacks(tapped, others)
    scatter.GRAM_NOISE = kept
    return {attack: [one.auc, one.found] for attack, one in found.items()}


def main() -> None:
    arguments = case_parser(__doc__, CASES).parse_args()
    for name in arguments.cases:
        runs = [
            measured("leaks", f"{name} {seed}", partial(run_case, arguments.data, name, seed))
            for seed in range(3)
        ]
        for attack in runs[0]:
            auc, found = (mean(run[attack][place] for run in runs if attack in run) for place in range(2))
            print(f"{name}, {attack}: AUC {auc:.2f}, {found:.1%} found at 1% false alarms", flush=True)


if __name__ == "__main__":
    main()

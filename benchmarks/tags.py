"""Test scores of federations whose texts have several tags.

    python -m benchmarks.tags DATA_DIR [CASE...]

DATA_DIR holds TASK-train.jsonl and TASK-test.jsonl for tags (NLU++ banking) and goemotions.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.federations import trained
from benchmarks.quality import fedp2p_json
from benchmarks.records import case_parser, measured
from fedp2p.data.dataset import Dataset, join_tags
from fedp2p.data.partition import Split, partition
from fedp2p.data.reading import Reading, read_dataset

FIVE = Split(peers=5)
# Name: task, split, whether each peer annotates only two thirds of the tags, and the plan's flags.
CASES: dict[str, tuple[str, Split, bool, dict[str, Any]]] = {
    "nlu": ("tags", FIVE, False, {}),
    "nlu-pooled": ("tags", Split(peers=1), False, {}),
    "nlu-two-thirds": ("tags", FIVE, True, {}),
    "nlu-head": ("tags", FIVE, False, {"tune": "head"}),
    "nlu-gossip": ("tags", FIVE, False, {"mode": "gossip"}),
    "nlu-epsilon-8": ("tags", FIVE, False, {"epsilon": 8.0}),
    "goemotions": ("goemotions", FIVE, False, {}),
    "goemotions-head": ("goemotions", FIVE, False, {"tune": "head"}),
}


def with_two_thirds(shard: Dataset, number: int, tags: list[str]) -> Dataset:
    own = {tag for place, tag in enumerate(tags) if (place + number) % 3}
    return replace(shard, labels=[join_tags(own.intersection(row)) for row in shard.tags()])


def run_case(data: Path, name: str) -> dict[str, float]:
    """Peers are given no --annotates, so each annotates the tags that its rows use."""
    task, split, partly, plan = CASES[name]
    rows = read_dataset([data / f"{task}-train.jsonl"], Reading(multi_label=True))
    shards = partition(rows, split, 0)
    if partly:
        shards = [with_two_thirds(shard, n, list(rows.label_counts())) for n, shard in enumerate(shards)]
    folder, status = trained(name, shards, multi_label=True, **plan)
    places = "--data", data / f"{task}-test.jsonl", "--state-dir", folder / "peer1"
    test = fedp2p_json("evaluate", *places, "--annotates", "all")
    assert status.metrics is not None and status.metrics.micro_f1 is not None
    return {
        "micro-F1": test["micro_f1"],
        "macro-F1": test["macro_f1"],
        "majority micro-F1": 2 * test["majority_accuracy"] / (1 + test["majority_accuracy"]),
        "majority macro-F1": test["majority_macro_f1"],
        "validation micro-F1": status.metrics.micro_f1,
    }


def main() -> None:
    arguments = case_parser(__doc__, CASES).parse_args()
    for name in arguments.cases:
        result = measured("tags", name, partial(run_case, arguments.data, name))
        print(f"{name}:", ", ".join(f"{key} {100 * value:.1f}" for key, value in result.items()), flush=True)


if __name__ == "__main__":
    main()

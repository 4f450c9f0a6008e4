"""Entities on five real peers with default flags, beside the same rows pooled and one peer alone.

    python -m benchmarks.entities DATA_DIR [CASE...]

DATA_DIR holds diseases-train.tsv and clinical-notes-train.jsonl, each with its test file.
"""

import resource
import time
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.quality import fedp2p_json
from benchmarks.records import OUT, case_parser, measured
from fedp2p import load
from fedp2p.cli.main import run_command
from fedp2p.data.options import Reading
from fedp2p.tasks.entities.redaction import DEFAULT_THRESHOLD
from fedp2p.tasks.rows import ENTITIES, read_rows

FILES = {"diseases": "diseases-{}.tsv", "notes": "clinical-notes-{}.jsonl"}
CASES = [f"{task}{how}" for task in FILES for how in ("", "-pooled", "-alone", "-pipeline")]
SPLIT = ("--peers", "5", "--split", "iid")
MOST_TEXTS = 1000


def trained(data: Path, case: str) -> dict[str, Any]:
    task, _, how = case.partition("-")
    rows, test, folder = data / FILES[task].format("train"), data / FILES[task].format("test"), OUT / case
    if how == "alone":
        run_command(["partition", str(rows), "--task", ENTITIES, "--out", str(folder / "shards"), *SPLIT])
        rows = folder / "shards" / "shard1.jsonl"
    before, began = _cpu_seconds(), time.monotonic()
    peers = ("--peers", "1") if how else SPLIT
    demo = fedp2p_json("demo", "--task", ENTITIES, "--data", rows, "--out", folder, *peers)
    times = {"seconds": time.monotonic() - began, "cpu_seconds": _cpu_seconds() - before}
    scores, first = fedp2p_json("evaluate", "--data", test, "--state-dir", folder / "peer1"), demo["peers"][0]
    moved = sorted(
        sum(peer["traffic"][way] for way in ("sent_bytes", "received_bytes")) for peer in demo["peers"]
    )
    return times | {
        **{name: scores[name] for name in ("micro_f1", "macro_f1", "calibration_error")},
        "redaction": next(one for one in scores["redaction"] if one["threshold"] == DEFAULT_THRESHOLD),
        "validation": [one["micro_f1"] for one in first["history"]],
        "rounds": first["round"],
        "hashes": len({peer["model_hash"] for peer in demo["peers"]}),
        "masked": all(peer["privacy"]["masked"] for peer in demo["peers"]),
        "median_megabytes": moved[len(moved) // 2] / 1e6,
    }


def beside_the_pipeline(data: Path, task: str) -> dict[str, Any]:
    """On the test texts that fit in one piece. Of documents, on their lines."""
    from transformers import pipeline

    from fedp2p.learner.encoder.tokenizer import FolderTokenizer
    from fedp2p.tasks.entities.pieces import aggregation_for

    state, folder = OUT / task / "peer1", OUT / task / "export"
    if not folder.exists():
        run_command(["export", str(folder), "--state-dir", str(state)])
    strategy = aggregation_for(FolderTokenizer.read(folder))
    stock = pipeline("token-classification", str(folder), aggregation_strategy=strategy)
    rows = read_rows([data / FILES[task].format("test")], Reading(task=ENTITIES))
    lines = [line for text in rows.texts for line in text.splitlines() if line.strip()][:MOST_TEXTS]
    texts = [one for one in lines if len(stock.tokenizer(one).input_ids) <= stock.tokenizer.model_max_length]
    ours = [
        [(one.start, one.end, one.label) for one in answer.entities] for answer in load(state).predict(texts)
    ]
    theirs = [[(one["start"], one["end"], one["entity_group"]) for one in found] for found in stock(texts)]
    same = sum(one == other for one, other in zip(ours, theirs, strict=True))
    return {"texts": len(texts), "with_entities": sum(map(bool, ours)), "same": same / len(texts)}


def _cpu_seconds() -> float:
    """A learner that is killed with its peer may be left out."""
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main() -> None:
    arguments = case_parser(__doc__, CASES).parse_args()
    for case in arguments.cases:
        task, _, how = case.partition("-")
        run = partial(beside_the_pipeline, arguments.data, task) if how == "pipeline" else None
        print(case, measured("entities", case, run or partial(trained, arguments.data, case)), flush=True)


if __name__ == "__main__":
    main()

"""The next-word example on five real peers that each hold one label's texts, beside pooled and alone.

python -m benchmarks.next_word TRAIN.csv [CASE ...] --test TEST.csv [--every N]

Each figure is what a peer reports of its served version on every Nth test text. `failover` kills the aggregator
a third of the way through, and it stays dead. `longer` gives the largest peer alone as many rows in all as the
federation trains on.
"""

from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.records import case_parser, measured
from fedp2p.data.partition import Split, partition, write_shards
from fedp2p.data.reading import Reading, read_dataset
from fedp2p.options.plan import PLAN
from fedp2p.status.report import Status
from fedp2p.tasks.file.scores import TaskScores, scores_from
from tests.harness.federation import (
    WHOLE_RUN_S,
    Federation,
    agree_on_the_end,
    kill,
    scratch_folder,
    until,
)

EXAMPLE = Path(__file__).parents[1] / "examples" / "next_word.py"
FLAGS = (f"--task={EXAMPLE}", "--threads=1")
CASES = ("pretrained", "aggregate", "gossip", "failover", "pooled", "alone", "longer")
PEERS = 5
POLL_S = 2.0
AS_THEY_ARE = Reading(markup="keep")


def figures(scores: TaskScores) -> dict[str, Any]:
    return {"test_rows": scores.rows, **{one.name: one.value for one in scores.scores}}


def outcome(status: Status) -> dict[str, Any]:
    return figures(status.test_scores) | {
        "validation": [(one.round, one.scores[0].value) for one in status.score_history],
        "served_round": status.scores.round,
        "masked": status.privacy.masked,
        "sent_bytes": status.traffic.sent_bytes,
        "warnings": status.warnings,
    }


def pretrained(test: Path) -> dict[str, Any]:
    import torch

    from fedp2p.tasks.file.program import TaskProgram

    program = TaskProgram(PLAN["task"].check(str(EXAMPLE)), 0, torch.device("cpu"))
    tally = program.tally(program.read([test]).rows, lambda _: None)
    return figures(scores_from(tally, program.declared.scores, 0))


def kill_the_aggregator(federation: Federation) -> dict[str, Any]:
    def is_due(statuses: list[Status]) -> bool:
        return 0 < statuses[0].rounds <= 3 * statuses[0].round

    status = until(federation.running[:1], is_due, "a third of the run", WHOLE_RUN_S, POLL_S / 4)[0]
    rows = {member.name: member.rows for member in status.members}
    share = rows[status.aggregator] / sum(rows.values())
    assert len(rows) == PEERS and share < 0.5 and status.round < status.rounds / 2
    kill(federation.peers[status.aggregator])
    assert len(federation.running) == PEERS - 1
    return {"killed": status.aggregator, "its_share": round(share, 3), "in_round": status.round}


def together(case: str, folder: Path, shards: list[Path], test: Path) -> dict[str, Any]:
    """All end with one hash, so one survivor's test score is that of all."""
    mode, testers = "gossip" if case == "gossip" else "aggregate", 1 + (case == "failover")
    with closing(Federation(folder, *FLAGS, f"--min-peers={PEERS}", f"--mode={mode}")) as federation:
        for number, shard in enumerate(shards, start=1):
            federation.start(f"peer{number}", f"--data={shard}", *[f"--test={test}"] * (number <= testers))
        death = kill_the_aggregator(federation) if case == "failover" else {}
        statuses = until(federation.running, agree_on_the_end, "the end", WHOLE_RUN_S, POLL_S)
    assert len({status.served_version for status in statuses}) == 1
    assert not death or statuses[0].aggregator != death["killed"]
    return outcome(statuses[0]) | death


def apart(folder: Path, files: list[Path], test: Path, *flags: str) -> list[dict[str, Any]]:
    with ExitStack() as running:
        peers = [
            running.enter_context(closing(Federation(folder, *FLAGS, "--min-peers=1", *flags))).start(
                file.stem, f"--data={file}", f"--test={test}"
            )
            for file in files
        ]
        ends = [until([peer], agree_on_the_end, "the end", WHOLE_RUN_S, POLL_S)[0] for peer in peers]
    held = [read_dataset([file], AS_THEY_ARE).label_counts() for file in files]
    return [outcome(status) | {"held": labels} for status, labels in zip(ends, held, strict=True)]


def measure(case: str, data: Path, whole_test: Path, every: int) -> Any:
    with scratch_folder() as folder:
        rows = read_dataset([whole_test], AS_THEY_ARE)
        (test,) = write_shards([rows.select(range(0, len(rows.texts), every))], folder / "test")
        if case == "pretrained":
            return pretrained(test)
        shards = write_shards(
            partition(read_dataset([data], AS_THEY_ARE), Split(PEERS, "one-class"), 0), folder
        )
        if case == "longer":
            sizes = {shard: len(read_dataset([shard], AS_THEY_ARE).texts) for shard in shards}
            largest = max(shards, key=sizes.__getitem__)
            return apart(folder, [largest], test, f"--epochs={round(sum(sizes.values()) / sizes[largest])}")
        if case in ("pooled", "alone"):
            return apart(folder, shards if case == "alone" else [data], test)
        return together(case, folder, shards, test)


def main() -> None:
    parser = case_parser(__doc__, CASES)
    parser.add_argument("--test", type=Path, required=True)
    parser.add_argument("--every", type=int, default=1)
    arguments = parser.parse_args()
    for case in arguments.cases:
        run = partial(measure, case, arguments.data, arguments.test, arguments.every)
        print(case, measured("next_word", f"{case}, every {arguments.every}", run), flush=True)


if __name__ == "__main__":
    main()

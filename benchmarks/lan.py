"""Three peers on three hosts of a private LAN, which meet by mDNS. Needs root and tcpdump.

    python -m tests.harness.lan 3 python -m benchmarks.lan DATA_DIR [CASE...]

DATA_DIR holds depression-train.csv and depression-test.csv. The `closed` case uses neither: it
trains the tiny model on the built-in sample. Download the models first, as the LAN has no internet.
"""

import json
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.capture import Capture
from benchmarks.quality import fedp2p_json
from benchmarks.records import OUT, case_parser, measured
from fedp2p.data.dataset import SAMPLE_TRAIN
from fedp2p.data.reading import Reading, read_dataset
from fedp2p.network.endpoints import STATUS_PORT
from fedp2p.status.report import Status
from fedp2p.storage.checkpoint import NEWEST, read_checkpoint
from fedp2p.storage.key import new_key, write_key
from tests.harness.federation import (
    TINY_MODEL,
    WHOLE_RUN_S,
    agree_on_the_end,
    all_see_each_other,
    kill,
    past_round,
    scratch_folder,
    shards_of,
    until,
)
from tests.harness.lan import HostPeer, address_of, cut_off, require_private_lan

HOSTS = 3
SHORTEST_SOUGHT_BYTES = 8  # a shorter text would turn up in the tensors by chance
FAULT_AT_SHARE = 0.3  # of the run
ROUNDS_APART = 15
SLOW_POLL_S = 1.0
CLOSED_EPOCHS = "--epochs=5"  # too many rounds to replay, so a latecomer is sent the model itself


def defaults(data: Path, folder: Path, plan: list[str]) -> dict[str, Any]:
    train = data / "depression-train.csv"
    with (
        Capture(folder / "capture") as capture,
        _started(train, folder, [f"--test={data / 'depression-test.csv'}", *plan]) as peers,
    ):
        until(peers, bool, "all listening", poll_s=0.02)
        listening_at = time.monotonic()
        until(peers, all_see_each_other, "three members", poll_s=0.05)
        meeting_s = time.monotonic() - listening_at
        statuses = until(peers, agree_on_the_end, "one model", WHOLE_RUN_S, SLOW_POLL_S)
    texts = [text.encode() for text in read_dataset([train], Reading()).texts]
    sought = [text for text in texts if len(text) >= SHORTEST_SOUGHT_BYTES]
    controls = [b"max-length", *(status.name.encode() for status in statuses)]
    found = capture.found([*controls, *sought])
    assert set(controls) <= set(found), "the search misses the plan or a name, which are sent in clear"
    test = statuses[0].test
    assert test is not None
    return {
        "seconds_to_meet": meeting_s,
        "hashes": _hashes(statuses),
        "accuracy": test.accuracy,
        "macro_f1": test.macro_f1,
        "captured_megabytes": len(capture.traffic) / 1e6,
        "packets_dropped": capture.dropped_packets,
        "texts_sought": len(sought),
        "texts_too_short_to_seek": len(texts) - len(sought),
        "texts_found": len(found) - len(controls),
        "controls_found": len(controls),
    }


def partition(data: Path, folder: Path, plan: list[str]) -> dict[str, Any]:
    with _started(data / "depression-train.csv", folder, [f"--cache-dir={OUT / 'cache'}", *plan]) as peers:
        cut_round = until(peers, _mid_run, "the run under way", WHOLE_RUN_S)[0].round
        with cut_off(HOSTS):
            cut_at = time.monotonic()
            until(peers, lambda seen: [len(one.members) for one in seen] == [2, 2, 1], "two sides")
            until(peers[:-1], past_round(cut_round + ROUNDS_APART), "the majority training")
            apart = until(peers, lambda seen: seen[-1].state == "waiting", "the minority waiting")
        healed_at = time.monotonic()
        assert apart[0].model_hash != apart[-1].model_hash, "the sides never parted"
        until(peers, all_see_each_other, "the sides meeting")
        meeting_s = time.monotonic() - healed_at
        statuses = until(peers, agree_on_the_end, "one model", WHOLE_RUN_S, SLOW_POLL_S)
    return {
        "cut_at_round": cut_round,
        "seconds_apart": healed_at - cut_at,
        "rounds_of_each_at_healing": [status.round for status in apart],
        "seconds_to_meet_again": meeting_s,
        "rounds": statuses[0].round,
        "hashes": _hashes(statuses),
        **_test_scores(data),
    }


def gossip(data: Path, folder: Path, plan: list[str]) -> dict[str, Any]:
    aggregators: set[str | None] = set()

    def noted(statuses: list[Status]) -> list[Status]:
        aggregators.update(status.aggregator for status in statuses)
        return statuses

    flags = ["--mode=gossip", f"--cache-dir={OUT / 'cache'}", *plan]
    with _started(data / "depression-train.csv", folder, flags) as (victim, *rest):
        before = until([victim, *rest], lambda seen: _mid_run(noted(seen)), "the run under way", WHOLE_RUN_S)
        kill(victim)
        statuses = until(rest, lambda seen: agree_on_the_end(noted(seen)), "one model", WHOLE_RUN_S, 0.5)
    return {
        "killed_at_round": before[0].round,
        "rounds": statuses[0].round,
        "members_at_the_end": len(statuses[0].members),
        "hashes": _hashes(statuses),
        "aggregators_seen": list(aggregators),
        **_test_scores(data),
    }


def closed(folder: Path) -> dict[str, Any]:
    for name in ("right", "other"):
        write_key(folder / f"{name}.key", new_key())
    outsiders = {"no key": [], "another key": [f"--key-file={folder / 'other.key'}"]}
    control = _eavesdropped(folder / "open", [], {})
    assert all(control[f"{kind}_found"] for kind in ("labels", "field_names", "model_rows")), control
    key = [f"--key-file={folder / 'right.key'}"]
    return {"closed": _eavesdropped(folder / "closed", key, outsiders), "open": control}


def _eavesdropped(folder: Path, key: list[str], outsiders: dict[str, list[str]]) -> dict[str, Any]:
    """Two peers train. The third host then has each outsider in turn, and last a member with no data."""

    def started(host: int, name: str, *flags: str) -> HostPeer:
        places = [f"--state-dir={folder / name}", f"--status={address_of(host)}"]
        return HostPeer(host, folder, f"--model={TINY_MODEL}", CLOSED_EPOCHS, *places, *flags)

    shards, refusals = shards_of(SAMPLE_TRAIN, 2, folder), {}
    sent_by_members = f"( src {address_of(1)} or src {address_of(2)} ) and not port {STATUS_PORT}"
    with (
        Capture(folder / "capture", sent_by_members) as capture,
        started(1, "first", f"--data={shards[0]}", *key) as first,
        started(2, "second", f"--data={shards[1]}", *key) as second,
    ):
        until([first, second], agree_on_the_end, "one model")
        for name, flags in outsiders.items():
            with started(3, name, *flags) as outsider:
                (status,) = until([outsider], lambda seen: _reasons_about_keys(seen[0]), "a refusal")
                assert (len(status.members), status.model_hash, status.labels) == (1, None, ())
                refusals[name] = _reasons_about_keys(status)[0]
        with started(3, "follower", *key) as follower:
            labels = until([first, second, follower], agree_on_the_end, "the model fetched")[0].labels
    checkpoint = read_checkpoint(folder / "first" / NEWEST)
    assert checkpoint is not None
    return {
        "refusals": refusals,
        "captured_megabytes": len(capture.traffic) / 1e6,
        "packets_dropped": capture.dropped_packets,
        "labels_found": len(capture.found(label.encode() for label in labels)),
        "field_names_found": len(capture.found([b"federation", b"max-length", b"incarnation"])),
        "model_rows_found": len(capture.found(row[:8].tobytes() for row in checkpoint.state.model.head)),
    }


@contextmanager
def _started(train: Path, folder: Path, flags: list[str]) -> Iterator[list[HostPeer]]:
    with ExitStack() as running:
        yield [
            running.enter_context(HostPeer(host, folder, f"--data={shard}", *flags))
            for host, shard in enumerate(shards_of(train, HOSTS, folder), start=1)
        ]


def _mid_run(statuses: list[Status]) -> bool:
    assert statuses[0].state != "done", "the run ended before the fault: raise --epochs"
    return all(status.round > FAULT_AT_SHARE * status.rounds for status in statuses)


def _reasons_about_keys(status: Status) -> list[str]:
    return [refusal.reason for refusal in status.refused if "key" in refusal.reason]


def _hashes(statuses: list[Status]) -> int:
    return len({status.model_hash for status in statuses})


def _test_scores(data: Path) -> dict[str, float]:
    """Of the newest model here, which is the final one."""
    test = fedp2p_json("evaluate", "--data", data / "depression-test.csv")
    return {score: test[score] for score in ("accuracy", "macro_f1")}


def run_case(name: str, data: Path, plan: list[str]) -> dict[str, Any]:
    with scratch_folder() as folder:
        if name == "closed":
            return closed(folder)
        return {"defaults": defaults, "partition": partition, "gossip": gossip}[name](data, folder, plan)


def main() -> None:
    parser = case_parser(__doc__, ["defaults", "partition", "gossip", "closed"])
    parser.add_argument("--model")
    parser.add_argument("--epochs", help="a small model needs many, to be still training at the fault")
    arguments = parser.parse_args()
    require_private_lan(HOSTS)
    plan = [f"--{flag}={value}" for flag in ("model", "epochs") if (value := getattr(arguments, flag))]
    for name in arguments.cases:
        key = name if name == "closed" else " ".join([name, *plan])
        result = measured("lan", key, partial(run_case, name, arguments.data, plan))
        print(f"{name}: {json.dumps(result, indent=2)}", flush=True)


if __name__ == "__main__":
    main()

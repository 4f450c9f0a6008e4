"""Peers with no network flags on a private LAN, which meet by mDNS and ask in a terminal. Needs root.

    python -m tests.harness.lan 30 python -m benchmarks.lan DATA_DIR [CASE...]

DATA_DIR holds depression-train.csv and depression-test.csv. `stranger` needs 4 hosts and tcpdump, `ten` 10,
`thirty` 30 and the others 3. `stranger` and `ten` train on the built-in sample, and `ten` and `thirty` with
a tiny encoder. Download the models first, as the LAN has no internet.
"""

import json
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.capture import Capture, found
from benchmarks.gauges import PeakMemory
from benchmarks.records import OUT, case_parser, measured
from benchmarks.tapped_peer import tap
from fedp2p.data.dataset import SAMPLE_TRAIN
from fedp2p.data.reading import Reading, read_dataset
from fedp2p.network.endpoints import PEER_PORT, STATUS_PORT
from fedp2p.status.report import Status
from fedp2p.storage.checkpoint import NEWEST, read_checkpoint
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
from tests.harness.lan import HostPeer, address_of, cut_off, inside, require_private_lan

HOSTS = 3
SHORTEST_SOUGHT_BYTES = 8  # a shorter text would turn up in the tensors by chance
FAULT_AT_SHARE = 0.3  # of the run
ROUNDS_APART = 15
SLOW_POLL_S = 1.0
READING_S = 1.0  # that a user takes over a question
UNACCEPTED_S = 15.0  # after the end, in which a stranger dials again
TINY = (f"--model={TINY_MODEL}", "--threads=1")
CHOICE = re.compile(r"(?m)^  (\d+)\. .*, at ([\d.]+)(?::\d+)?$")
KNOCK = "import socket, sys; print(socket.socket().connect_ex((sys.argv[1], int(sys.argv[2]))) == 0)"
SEND = "import socket, sys; socket.create_connection((sys.argv[1], 9)).sendall(sys.stdin.buffer.read())"


def defaults(data: Path, folder: Path, plan: list[str]) -> dict[str, Any]:
    """Training texts are sought in all that the members decrypt."""
    train, flags = data / "depression-train.csv", [f"--test={data / 'depression-test.csv'}", *plan]
    with _waiting(train, folder, flags, tapped=True) as peers:
        until(peers, bool, "all listening", poll_s=0.02)
        listening_at = time.monotonic()
        until(
            peers, lambda seen: all(len(one.pending) == HOSTS - 1 for one in seen), "questions", poll_s=0.05
        )
        meeting_s = time.monotonic() - listening_at
        _answer(peers)
        statuses = until(peers, agree_on_the_end, "one model", WHOLE_RUN_S, SLOW_POLL_S)
    texts = [text.encode() for text in read_dataset([train], Reading()).texts]
    sought = [text for text in texts if len(text) >= SHORTEST_SOUGHT_BYTES]
    controls = [b"max-length", *(status.name.encode() for status in statuses)]
    traffic = b"".join(path.read_bytes() for path in folder.glob("tap*.own"))
    hits = found(traffic, [*controls, *sought])
    assert set(controls) <= set(hits), "the search misses the plan or a name, which members tell each other"
    test = statuses[0].test
    assert test is not None
    return {
        "seconds_to_meet": meeting_s,
        "hashes": _hashes(statuses),
        "accuracy": test.accuracy,
        "macro_f1": test.macro_f1,
        "decrypted_megabytes": len(traffic) / 1e6,
        "texts_sought": len(sought),
        "texts_too_short_to_seek": len(texts) - len(sought),
        "texts_found": len(hits) - len(controls),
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
        scores = _test_scores(peers[0], data)
    return {
        "cut_at_round": cut_round,
        "seconds_apart": healed_at - cut_at,
        "rounds_of_each_at_healing": [status.round for status in apart],
        "seconds_to_meet_again": meeting_s,
        "rounds": statuses[0].round,
        "hashes": _hashes(statuses),
        **scores,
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
        scores = _test_scores(rest[0], data)
    return {
        "killed_at_round": before[0].round,
        "rounds": statuses[0].round,
        "members_at_the_end": len(statuses[0].members),
        "hashes": _hashes(statuses),
        "aggregators_seen": list(aggregators),
        **scores,
    }


def stranger(_: Path, folder: Path, plan: list[str]) -> dict[str, Any]:
    """A fourth host says yes to all three, and none of them to it. As a control, one accepts it at last."""
    decrypted = folder / "stranger.own"
    with (
        Capture(folder / "capture") as capture,
        _waiting(SAMPLE_TRAIN, folder, plan) as peers,
        HostPeer(4, folder, launcher=tap(folder / "stranger"), terminal=True) as outsider,
    ):
        _choose(outsider, peers)
        presses = _answer(peers)
        statuses = until(peers, agree_on_the_end, "one model", WHOLE_RUN_S, SLOW_POLL_S)
        time.sleep(UNACCEPTED_S)
        unaccepted, before = outsider.status(), decrypted.read_bytes()
        ports = [[_knock(outsider, peer, port) for peer in peers] for port in (PEER_PORT, STATUS_PORT)]
        assert all_see_each_other([peer.status() for peer in peers])
        _choose(peers[0], [outsider])
        until([*peers, outsider], agree_on_the_end, "the model fetched")
    assert all(status.privacy.masked for status in statuses), statuses[0].privacy
    assert (len(unaccepted.members), unaccepted.model_hash, unaccepted.labels) == (1, None, ())
    assert ports == [[True] * HOSTS, [False] * HOSTS], "only the peer ports should answer another host"
    assert all(status.name.encode() in before for status in statuses), "it never met them"
    checkpoint = read_checkpoint(next(peers[0].home.glob(f"peers/*/{NEWEST}")))
    assert checkpoint is not None
    needles = {
        "labels": [label.encode() for label in statuses[0].labels],
        "plan": [checkpoint.provenance.plan.model.encode(), b"max_length"],
        "model": [row[:8].tobytes() for row in checkpoint.state.model.head],
    }
    places = {
        "capture": capture.traffic,
        "decrypted_by_the_stranger": before,
        "control": _sent_in_clear(decrypted.read_bytes(), folder),
    }
    hits = {at: {kind: len(found(places[at], needles[kind])) for kind in needles} for at in places}
    assert all(bool(count) == (at == "control") for at in hits for count in hits[at].values()), hits
    return {
        "keypresses": presses,
        "hashes": _hashes(statuses),
        "captured_megabytes": len(capture.traffic) / 1e6,
        "packets_dropped": capture.dropped_packets,
        "sought": {kind: len(sought) for kind, sought in needles.items()},
        **hits,
    }


def ten(_: Path, folder: Path, __: list[str]) -> dict[str, Any]:
    with _waiting(SAMPLE_TRAIN, folder, TINY, hosts=10) as peers:
        presses = _answer(peers)
        statuses = until(peers, _all_done, "one model", WHOLE_RUN_S, SLOW_POLL_S)
        assert not any(status.pending for status in statuses), "a question is still open"
    return {"keypresses": presses, "hashes": _hashes(statuses), "runs": statuses[0].run}


def thirty(data: Path, folder: Path, _: list[str]) -> dict[str, Any]:
    """Each accepts all, since a question has keys only for its first nine."""
    began, memory = time.monotonic(), PeakMemory()
    with _waiting(data / "depression-train.csv", folder, [*TINY, "--min-peers=30"], hosts=30) as peers:
        until(peers, lambda seen: all(len(one.pending) == len(peers) - 1 for one in seen), "questions")
        time.sleep(3 * READING_S)
        for peer in peers:
            peer.press("a")
        until(peers[:1], agree_on_the_end, "the end", WHOLE_RUN_S, SLOW_POLL_S)
        statuses = until(peers, _all_done, "one model", poll_s=SLOW_POLL_S)
        seconds = time.monotonic() - began
        memory.sample(peer.process.pid for peer in peers)
        return {
            "seconds": seconds,
            "rounds": statuses[0].round,
            "hashes": _hashes(statuses),
            "masked": all(status.privacy.masked for status in statuses),
            "false_deaths": sum(peer.log_path.read_text().count("stopped answering") for peer in peers),
            "peak_megabytes": max(memory.megabytes),
            **_test_scores(peers[0], data),
        }


@contextmanager
def _waiting(
    train: Path, folder: Path, flags: Sequence[str], hosts: int = HOSTS, tapped: bool = False
) -> Iterator[list[HostPeer]]:
    require_private_lan(hosts)
    with ExitStack() as running:
        peers = []
        for host, shard in enumerate(shards_of(train, hosts, folder), start=1):
            launcher = tap(folder / f"tap{host}") if tapped else ()
            peer = HostPeer(host, folder, f"--data={shard}", *flags, launcher=launcher, terminal=True)
            peers.append(running.enter_context(peer))
        yield peers


@contextmanager
def _started(train: Path, folder: Path, flags: list[str]) -> Iterator[list[HostPeer]]:
    with _waiting(train, folder, flags) as peers:
        _answer(peers)
        yield peers


def _answer(peers: list[HostPeer]) -> list[int]:
    """The first accepts the others, and they the first. Returns how many keys each pressed."""
    first, *others = peers
    presses = [_choose(first, others), *(_choose(peer, [first]) for peer in others)]
    until(peers, all_see_each_other, "all members", poll_s=SLOW_POLL_S)
    return presses


def _choose(peer: HostPeer, wanted: list[HostPeer]) -> int:
    """As a user who reads the screen, and accepts only these. Returns how many keys that took."""
    left, presses = {one.address for one in wanted}, 0
    while left:
        until([peer], lambda _, due=left: due <= _question(peer).keys(), "the question", poll_s=READING_S / 2)
        asked = _question(peer)
        time.sleep(READING_S)
        if asked != _question(peer) or not left <= asked.keys():
            continue
        chosen = set(left) if len(left) > 1 and left == asked.keys() else {min(left, key=asked.__getitem__)}
        answers = _screen(peer).count("\nAccepted ") + len(chosen)
        peer.press("a" if len(chosen) > 1 else str(asked[min(chosen)]).replace("1", "y"))
        until([peer], lambda _, due=answers: _screen(peer).count("\nAccepted ") == due, "the answer taken")
        left -= chosen
        presses += 1
    return presses


def _screen(peer: HostPeer) -> str:
    return peer.log_path.read_text(errors="replace")


def _question(peer: HostPeer) -> dict[str, int]:
    """The number of each host in the last question, if that is not answered yet."""
    *questions, after = _screen(peer).split("\nTrain with ")
    if not questions or "\nAccepted " in after:
        return {}
    return {address: int(number) for number, address in CHOICE.findall(questions[-1])}


def _knock(caller: HostPeer, called: HostPeer, port: int) -> bool:
    command = inside(caller.host, sys.executable, "-c", KNOCK, called.address, str(port))
    return subprocess.check_output(command, text=True).strip() == "True"


def _sent_in_clear(traffic: bytes, folder: Path) -> bytes:
    """What a capture would hold of these bytes, had they crossed the LAN with no TLS."""
    (folder / "clear").write_bytes(traffic)
    with (
        Capture(folder / "control") as capture,
        socket.create_server((address_of(254), 9)) as server,
        (folder / "clear").open("rb") as clear,
        subprocess.Popen(inside(1, sys.executable, "-c", SEND, address_of(254)), stdin=clear),
        server.accept()[0] as connection,
    ):
        while connection.recv(2**16):
            pass
    return capture.traffic


def _all_done(statuses: list[Status]) -> bool:
    return agree_on_the_end(statuses) and all_see_each_other(statuses)


def _mid_run(statuses: list[Status]) -> bool:
    assert statuses[0].state != "done", "the run ended before the fault: raise --epochs"
    return all(status.round > FAULT_AT_SHARE * status.rounds for status in statuses)


def _hashes(statuses: list[Status]) -> int:
    return len({status.model_hash for status in statuses})


def _test_scores(peer: HostPeer, data: Path) -> dict[str, float]:
    test = json.loads(peer.fedp2p("evaluate", f"--data={data / 'depression-test.csv'}", "--json"))
    return {score: test[score] for score in ("accuracy", "macro_f1", "majority_accuracy")}


CASES = {case.__name__: case for case in (stranger, ten, defaults, partition, gossip, thirty)}


def run_case(name: str, data: Path, plan: list[str]) -> dict[str, Any]:
    with scratch_folder() as folder:
        return CASES[name](data, folder, plan)


def main() -> None:
    parser = case_parser(__doc__, CASES)
    parser.add_argument("--model")
    parser.add_argument("--epochs", help="a small model needs many, to be still training at the fault")
    arguments = parser.parse_args()
    require_private_lan(HOSTS)
    plan = [f"--{flag}={value}" for flag in ("model", "epochs") if (value := getattr(arguments, flag))]
    for name in arguments.cases:
        key = " ".join([name, *plan])
        result = measured("lan", key, partial(run_case, name, arguments.data, plan))
        print(f"{name}: {json.dumps(result, indent=2)}", flush=True)


if __name__ == "__main__":
    main()

"""Federations of five, across NAT routers, a proxy and a reverse proxy.

    python -m tests.harness.lan 5 python -m benchmarks.relays DATA_DIR [CASE...] [--tiny] [--way WAY]...

DATA_DIR holds banking-train.csv and banking-test.csv. Needs root, and the programs that sites.py names.
`direct` and `nat` are whole runs of skewed peers, with the default plan and empty caches. The other
cases, and those two under --tiny, use a tiny encoder on a quarter of the rows. Each case runs under every
way of admission, or under those given.
"""

import json
import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from benchmarks.quality import fedp2p_json
from benchmarks.records import case_parser, measured
from benchmarks.sites import IDLE_S, WAYS, Organisations, Site, Way
from benchmarks.tapped_peer import SAMPLE_BYTES, tap
from fedp2p.data.partition import Split, partition, write_shards
from fedp2p.data.reading import Reading, read_dataset
from fedp2p.status.report import Status
from fedp2p.storage.table import REGISTER
from tests.harness.federation import (
    TINY_MODEL,
    WHOLE_RUN_S,
    agree_on_the_end,
    all_see_each_other,
    kill,
    past_round,
    scratch_folder,
    until,
)
from tests.harness.lan import HostPeer, address_of, cut_off, require_private_lan

TINY = (f"--model={TINY_MODEL}", "--max-length=32", "--wide=0")
ENDLESS = "--epochs=2000"
ONE_WAY_IN: list[Site] = ["reverse proxy", "nat", "nat", "nat", "proxy"]
QUICK_POLL_S = 0.05


@contextmanager
def federation(
    data: Path,
    way: Way,
    sites: list[Site],
    plan: Iterable[str],
    tiny: bool = True,
    relays: int = 0,
    tapped: bool = False,
) -> Iterator[Organisations]:
    """The first `relays` members have no data."""
    with scratch_folder() as folder, Organisations(folder, sites, way) as members:
        holders = len(sites) - relays
        split = Split(4 * holders) if tiny else Split(holders, "dirichlet", alpha=0.1)
        shards = write_shards(
            partition(read_dataset([data / "banking-train.csv"], Reading()), split, 0), folder
        )
        for host in members.sites:
            flags = [f"--data={shards[host - 1 - relays]}"] if host > relays else []
            flags += [*plan, *(TINY if tiny else ()), f"--min-peers={holders}"] if host == 1 else []
            members.start(host, *flags, "--threads=1", launcher=tap(folder / f"tap{host}") if tapped else ())
        if way == "yes":
            members.say_yes(list(members.sites)[1:])
        yield members


def paths(status: Status) -> dict[str, str]:
    assert status.membership is not None
    return {one.name: one.via or one.path for one in status.membership.members if not one.removed}


def longest_stall_s(peers: list[HostPeer], fault: Callable[[], object], watched_s: float = 20.0) -> float:
    """Between two rounds that every one of these peers has."""
    reached, moved_at, longest = min(peer.status().round for peer in peers), time.monotonic(), 0.0
    fault()
    began = time.monotonic()
    while moved_at - began < watched_s:
        reached = min(one.round for one in until(peers, past_round(reached), "a round", poll_s=QUICK_POLL_S))
        longest, moved_at = max(longest, time.monotonic() - moved_at), time.monotonic()
    return longest


def false_deaths(peers: list[HostPeer]) -> int:
    logs = "".join(peer.log_path.read_text() for peer in peers)
    return sum(logs.count(f"h{peer.host} stopped answering") for peer in peers)


def whole_run(sites: list[Site], data: Path, way: Way, tiny: bool) -> dict[str, Any]:
    began = time.monotonic()
    with federation(data, way, sites, ["--epochs=1"] * tiny, tiny) as members:
        statuses = until(members.peers.values(), agree_on_the_end, "one model", WHOLE_RUN_S, poll_s=1)
        seconds = time.monotonic() - began
        test = fedp2p_json(
            "evaluate", "--data", data / "banking-test.csv", "--state-dir", members.state_dir(5)
        )
        checked = members.fedp2p(5, "check")
        assert re.search(r"(?m)^h1 at .*\n(  \w+ +ok\n){4}  plan +ok", checked), checked
    return {
        "seconds": seconds,
        "rounds": statuses[0].round,
        "masked": all(status.privacy.masked for status in statuses),
        "aggregator": statuses[0].aggregator,
        "paths_of_h5": paths(statuses[-1]),
        **{
            score: test[score] for score in ("accuracy", "macro_f1", "majority_accuracy", "majority_macro_f1")
        },
    }


def capture(mode: str, data: Path, way: Way, _: bool) -> dict[str, Any]:
    """The relay has no data, so every term crosses it. The members' own links are the positive control."""
    with federation(
        data, way, ONE_WAY_IN, ["--epochs=1", f"--mode={mode}"], relays=1, tapped=True
    ) as members:
        statuses = until(members.peers.values(), agree_on_the_end, "one model", WHOLE_RUN_S, poll_s=1)
        members.close()
        carried = (members.folder / "tap1.carried").read_bytes()
        own, plain = (
            b"".join((members.folder / f"tap{host}.{kind}").read_bytes() for host in range(2, 6))
            for kind in ("own", "plain")
        )
    tensors = [plain[at : at + SAMPLE_BYTES] for at in range(0, len(plain), SAMPLE_BYTES)]
    tensors = [sample for sample in tensors if any(sample)]  # TLS pads its first message with zeros
    needles = {"labels": [label.encode() for label in statuses[0].labels], "tensors": tensors}
    return {
        "masked": all(status.privacy.masked for status in statuses[1:]),
        "megabytes_carried": len(carried) / 1e6,
        **{
            kind: {
                "sought": len(sought),
                "in_the_relay": sum(one in carried for one in sought),
                "at_the_members": sum(one in own for one in sought),
            }
            for kind, sought in needles.items()
        },
    }


def relay_dies(silently: bool, data: Path, way: Way, _: bool) -> dict[str, Any]:
    with federation(data, way, ["open", "open", "nat", "nat", "nat"], [ENDLESS], relays=2) as members:
        hidden = [members.peers[host] for host in (3, 4, 5)]
        statuses = until(hidden, past_round(10), "training")
        aggregator = next(status for status in statuses if status.name == status.aggregator)
        relay = members.peers[int(next(via for via in paths(aggregator).values() if via in ("h1", "h2"))[1])]
        fault = partial(members.enter_context, cut_off(relay.host)) if silently else partial(kill, relay)
        stall_s = longest_stall_s(hidden, fault)
        assert all(paths(peer.status())[f"h{relay.host}"] == "none" for peer in hidden)
        return {"stall_seconds": stall_s, "false_deaths": false_deaths(hidden)}


def recovery(data: Path, way: Way, _: bool) -> dict[str, Any]:
    with federation(data, way, ["reverse proxy", "nat", "nat", "proxy"], [ENDLESS]) as members:
        peers = list(members.peers.values())
        until(peers, past_round(10), "training")
        result = {
            "nat_forgets_stall_seconds": longest_stall_s(peers, partial(members.forget_connections, 2)),
            "new_address_stall_seconds": longest_stall_s(peers, partial(peers[2].move_to, address_of(103))),
        }
        statuses = until(peers, all_see_each_other, "every member")
        assert statuses[0].membership and statuses[0].membership.members[2].path == "direct"
        peers[2].move_to(address_of(3))
        return result | {"false_deaths": false_deaths(peers)}


def removal(data: Path, way: Way, _: bool) -> dict[str, Any]:
    """h2 is removed while h3 is cut off. It comes back from a backup that knows nothing of that.

    It is then admitted again, and must be a new member to all.
    """
    with federation(data, way, ["open", "open", "nat", "nat", "nat"], ["--tune=head"]) as members:
        founder, removed, apart, *rest = members.peers.values()
        first = until(members.peers.values(), agree_on_the_end, "one model", WHOLE_RUN_S)[0].model_hash
        time.sleep(3 * IDLE_S)
        idle_deaths = false_deaths(list(members.peers.values()))
        backup = shutil.copy(members.state_dir(2) / REGISTER.name, members.folder / "backup")
        with cut_off(apart.host):
            began = time.monotonic()
            members.fedp2p(1, "remove", "h2")
            without = lambda statuses: not any("h2" in paths(status) for status in statuses)  # noqa: E731
            until([founder, *rest], without, "the removal", poll_s=QUICK_POLL_S)
            until([removed], lambda statuses: "was removed" in str(statuses[0].warnings), "h2 told")
            seconds = time.monotonic() - began
            assert "h2" in paths(apart.status())
            removed.__exit__()
        until([apart], without, "h3 told")
        shutil.copy(backup, members.state_dir(2) / REGISTER.name)
        members.fedp2p(1, "retrain")
        removed = members.restart(2)
        stayed = [founder, apart, *rest]
        until(
            stayed, lambda all_: _hold_one_version(all_) and all_[0].run > 1, "a second version", WHOLE_RUN_S
        )
        until([removed], lambda statuses: "was removed" in str(statuses[0].warnings), "h2 told again")
        versions = {host: [one["members"] for one in members.json(host, "models")] for host in (2, 3)}
        assert removed.status().model_hash == first
        _admit_again(members)
    return {"cut_off_seconds": seconds, "members_of_versions": versions, "deaths_while_idle": idle_deaths}


def _hold_one_version(statuses: list[Status]) -> bool:
    """A member may go on serving an older one, which was better on its own rows."""
    newest = {status.versions[-1].hash for status in statuses if status.versions}
    return len(newest) == 1 and all(status.state == "done" and status.versions for status in statuses)


def _admit_again(members: Organisations) -> None:
    def identities(status: Status) -> set[tuple[str, bool]]:
        assert status.membership is not None
        return {(one.id, one.removed) for one in status.membership.members if one.name == "h2"}

    (old,) = identities(members.peers[1].status())
    if members.way == "invite-only":
        members.restart(2, members.invitation(2))
    elif members.way == "open":
        back = members.restart(2)
        until([back], lambda seen: "h1" in {one.name for one in seen[0].pending}, "h1 pending")
        members.fedp2p(2, "accept", "h1")
    else:  # not even a key spares a removed peer the question
        members.restart(2)
        members.say_yes([2])
    statuses = until(
        members.peers.values(), lambda seen: all_see_each_other(seen) and _hold_one_version(seen), "h2 back"
    )
    (new,) = identities(statuses[0]) - {old}
    assert not new[1] and all(identities(status) == {old, new} for status in statuses)


CASES: dict[str, Callable[[Path, Way, bool], dict[str, Any]]] = {
    "direct": partial(whole_run, ["open"] * 5),
    "nat": partial(whole_run, ONE_WAY_IN),
    "capture": partial(capture, "aggregate"),
    "capture-gossip": partial(capture, "gossip"),
    "relay-killed": partial(relay_dies, False),
    "relay-silent": partial(relay_dies, True),
    "recovery": recovery,
    "removal": removal,
}


def main() -> None:
    parser = case_parser(__doc__, CASES)
    parser.add_argument("--tiny", action="store_true")
    parser.add_argument("--way", action="append", choices=WAYS)
    arguments = parser.parse_args()
    require_private_lan(5)
    for name, way in product(arguments.cases, arguments.way or WAYS):
        key = f"{name} {way}" + " tiny" * (arguments.tiny and name in ("direct", "nat"))
        result = measured("relays", key, partial(CASES[name], arguments.data, way, arguments.tiny))
        print(f"{key}: {json.dumps(result)}", flush=True)


if __name__ == "__main__":
    main()

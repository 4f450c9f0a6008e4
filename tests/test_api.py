"""A peer from Python, on a DataFrame with several tags a text, and then each use of its model."""

import asyncio
import csv
import io
import json
import logging
import signal
import threading
from itertools import combinations, product

import pandas
import pytest

import fedp2p
from fedp2p.cli.main import run_command
from tests.harness.federation import TINY_MODEL, WHOLE_RUN_S

LOCAL = {"listen": "127.0.0.1:0", "status": "127.0.0.1:0", "model": TINY_MODEL, "threads": 1}
WORDS = {
    "food": ["bread", "soup", "cheese", "rice", "cake", "pizza"],
    "sport": ["tennis", "football", "hockey", "golf", "rugby", "boxing"],
    "weather": ["rain", "snow", "wind", "fog", "thunder", "frost"],
}


def tagged_rows():
    groups = [*combinations(WORDS, 1), *combinations(WORDS, 2)]
    return pandas.DataFrame(
        {"subject": words[0], "body": " and ".join([*words[1:], ending]), "tags": list(tags)}
        for tags in groups
        for words in product(*(WORDS[tag] for tag in tags))
        for ending in ("more today", "so on", "that was all")
    )


def host_settings():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    return handlers, logging.getLogger().handlers[:], asyncio.get_running_loop()


@pytest.mark.usefixtures("unforked")  # the first fork would hold up the peer's loop while the servers import
async def test_a_peer_learns_tags_inside_a_running_event_loop(tmp_path, capsys):
    before, rows, state = host_settings(), tagged_rows(), f"--state-dir={tmp_path / 'state'}"
    flags = {"text_column": ["subject", "body"], "multi_label": True, "tune": "head", "min_peers": 1}
    with fedp2p.start_peer(rows, state_dir=tmp_path / "state", epochs=2, **flags, **LOCAL) as peer:
        with pytest.raises(TimeoutError, match="still preparing"):
            peer.wait(timeout=0)
        model = peer.wait(WHOLE_RUN_S)
        assert host_settings() == before and peer.status()["served_version"] == model.version
        both, missing = model.predict(pandas.Series(["soup and tennis and so on", None]))
        assert (sorted(both.labels), missing.labels) == (["food", "sport"], ())
        rows.loc[0, "tags"][:] = ["sport"]  # of a text about bread
        rows.to_json(tmp_path / "rows.jsonl", orient="records", lines=True)
        data = f"--data={tmp_path / 'rows.jsonl'}"
        run_command(["evaluate", data, "--json", f"--from={peer.url}"])
        assert 0.9 < json.loads(capsys.readouterr().out)["micro_f1"] < 1
    assert "fedp2p" not in [thread.name for thread in threading.enumerate()]
    with pytest.raises(fedp2p.Failure, match="has stopped"):
        peer.wait()

    run_command(["predict", data, state])
    last = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))[-1]
    assert last["text"] == "boxing frost and that was all"  # its columns are joined as in training
    assert sorted(last["labels"].split("|")) == ["sport", "weather"]
    run_command(["review", data, state, "--top=1", "--json"])
    (doubted,) = json.loads(capsys.readouterr().out)
    assert (doubted["row"], doubted["label"], doubted["suggested"]) == (1, ["sport"], ["food"])


@pytest.mark.parametrize(
    ("rows", "flags", "reason"),
    [
        ([("a text", "a label")], {"min_pears": 3}, "'min_pears' is unknown: did you mean min-peers"),
        ([("a text", "a label")], {"epochs": 0}, "--epochs"),
        ([("", "a label")], {}, "no usable row"),
        ("absent.csv", {}, "no such file"),
    ],
)
def test_a_wrong_call_raises_in_the_caller_s_thread(rows, flags, reason):
    with pytest.raises(fedp2p.BadInput, match=reason):
        fedp2p.start_peer(rows, **flags, **LOCAL)


def test_every_public_name_exists():
    assert [getattr(fedp2p, name).__name__ for name in fedp2p.__all__] == fedp2p.__all__
    assert not hasattr(fedp2p, "absent")

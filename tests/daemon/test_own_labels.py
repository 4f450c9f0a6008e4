"""Two real peers with a list of labels each, through every use of a version and its erasure."""

import csv
import json
from contextlib import closing
from itertools import product

import pytest

import fedp2p
from fedp2p.cli.main import run_command
from fedp2p.storage.versions import VERSIONS, VersionStore
from tests.harness.federation import TINY_MODEL, Federation, until

WORDS = {
    "food": ["bread", "soup", "cheese", "rice", "cake", "pizza"],
    "sport": ["tennis", "football", "hockey", "golf", "rugby", "boxing"],
    "weather": ["rain", "snow", "wind", "fog", "thunder", "frost"],
}
QUEUES = {"food": "kitchen", "sport": "gym", "weather": "outside"}


def write(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    return path


def serve(number):
    return lambda statuses: all(one.state == "done" and one.served_version[0] == number for one in statuses)


def test_a_small_member_is_served_its_own_labels_until_they_are_erased(tmp_path, capsys):
    large = [(" ".join(words), label) for label, some in WORDS.items() for words in product(some, repeat=3)]
    small = [(f"{word} or {word}", QUEUES[label]) for label, some in WORDS.items() for word in some[:4]]
    unseen = write(
        tmp_path / "test.csv", [(f"{a} {b}", QUEUES[label]) for label, (*_, a, b) in WORDS.items()]
    )
    files = write(tmp_path / "large.csv", large), write(tmp_path / "small.csv", [*small, ("violin", "music")])
    flags = f"--model={TINY_MODEL}", f"--federation={tmp_path.name}", "--threads=1", "--tune=head"
    with closing(Federation(tmp_path, *flags)) as federation:
        peers = [
            federation.start("large", f"--data={files[0]}"),
            federation.start("small", f"--data={files[1]}", f"--test={unseen}"),
        ]
        theirs, ours = until(peers, serve("1"), "the first version")
        folder = tmp_path / "small"
        state, store = f"--state-dir={folder}", VersionStore(folder)
        assert (ours.model_hash, ours.served_version) == (theirs.model_hash, theirs.served_version)
        assert ours.labels == theirs.labels == tuple(WORDS) and ours.metrics == theirs.metrics
        assert (ours.answers.labels, theirs.answers.labels) == ("own", "shared")
        assert ours.test.accuracy == ours.comparison.gain.shared == 1 and ours.answers.metrics.rows == 13
        counterparts = {one.label: one.counterparts[0].label for one in ours.answers.correspondence}
        assert counterparts.items() >= {own: label for label, own in QUEUES.items()}.items()

        own = tuple(sorted([*QUEUES.values(), "music"]))
        assert (
            fedp2p.load(folder).labels == own and fedp2p.load(folder, answers="shared").labels == ours.labels
        )
        for source in (state, f"--from={peers[1].url}"):
            run_command(["evaluate", f"--data={unseen}", "--json", source])
            assert json.loads(capsys.readouterr().out)["accuracy"] == 1
        answered = peers[1].status().usage.answers  # of the own head, and with none of the peer's own trials
        assert (answered.version, dict(answered.labels)) == (
            ours.served_version,
            dict.fromkeys(QUEUES.values(), 1),
        )
        run_command(["export", str(tmp_path / "export"), state])
        assert "can give those rows away" in (tmp_path / "export" / "README.md").read_text()
        exported, kept = (fedp2p.load(one).predict(["fog"])[0] for one in (tmp_path / "export", folder))
        assert (exported.label, exported.score) == ("outside", pytest.approx(kept.score, abs=0.01))

        write(files[1], small)
        run_command(["retrain", "--erase", state])
        until(peers, lambda now: serve("2")(now) and len(now[1].versions) == 1, "the erasure")
    (name,) = (one.version for one in store.kept())
    assert fedp2p.load(folder).labels == tuple(sorted(QUEUES.values()))
    assert not any(b"music" in path.read_bytes() for path in (folder / VERSIONS).iterdir())

    (folder / VERSIONS / f"own-{name}").write_bytes(b"torn")
    with pytest.raises(fedp2p.BadInput, match=r"own head for version 2-.* is damaged"):
        fedp2p.load(folder)

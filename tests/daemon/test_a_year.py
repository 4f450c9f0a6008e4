"""Real peers live through a year of changes, and answer all the while."""

import json
import threading
from contextlib import contextmanager
from random import Random

import pytest

from fedp2p.cli.main import run_command
from fedp2p.errors import BadInput
from fedp2p.learner.cache.disk import HEADER, records_in
from fedp2p.status.client import request_predictions
from fedp2p.storage.versions import VersionStore
from fedp2p.testbed.federation import until

WORDS = {
    "billing": "invoice payment refund charge bank price tax",
    "delivery": "parcel courier truck shipping warehouse route box",
    "password_reset": "password login account username email code screen",
    "weather": "rain snow storm wind cloud thunder fog",
    "storms": "rain snow storm wind cloud thunder fog",
    "music": "guitar piano violin song concert drums melody",
    "customer": "giraffe zebra lion elephant tiger monkey rabbit",
}
COMMON = ("billing", "delivery", "password_reset")


def made_up(member, labels, each):
    random = Random(f"{member} {labels}")
    return [
        (" ".join(random.choices(WORDS[label].split(), k=6)), label) for label in labels for _ in range(each)
    ]


class Year:
    def __init__(self, federation, capsys):
        self.federation, self._capsys, self.rows = federation, capsys, {}

    def write(self, name, rows):
        self.rows[name] = rows
        (path := self.federation.folder / f"{name}.csv").write_text(
            "text,label\n" + "".join(f"{text},{label}\n" for text, label in rows)
        )
        return path

    def start(self, name, rows, *flags):
        return self.federation.start(
            name, f"--data={self.write(name, rows)}", "--tune=head", "--min-peers=3", *flags
        )

    def command(self, name, *words):
        run_command([*words, f"--state-dir={self.federation.peers[name].state_dir}"])
        return self._capsys.readouterr().out

    def retrain(self, name, rows, *flags):
        self.write(name, rows)
        self.command(name, "retrain", *flags)

    def version(self, number):
        """Each running member's status, once all have this version and have decided on it."""

        def have_it(seen):
            return all(
                one.state == "done" and one.versions[-1].version.startswith(f"{number}-") for one in seen
            )

        return {one.name: one for one in until(self.federation.running, have_it, f"version {number}")}

    def answer(self, name, label):
        (answer,) = request_predictions(self.federation.peers[name].url, [WORDS[label]])
        return answer.label, int(answer.model.partition("-")[0])

    def answers(self, label):
        return {self.answer(peer.state_dir.name, label) for peer in self.federation.running}

    def features(self, name):
        files = (self.federation.peers[name].state_dir / "cache").rglob("*.records")
        contents = {path: path.read_bytes() for path in files}
        return {
            data[at + HEADER.size : at + HEADER.size + size]
            for path, data in contents.items()
            for _, at, size in records_in(path)
        }

    def files_that_hold(self, pieces):
        files = (path for peer in self.federation.peers.values() for path in peer.state_dir.rglob("*"))
        contents = {path: path.read_bytes() for path in files if path.is_file()}
        return [path for path, data in contents.items() if any(piece[:64] in data for piece in pieces)]


@contextmanager
def asked_throughout(url):
    outcomes, stop = [], threading.Event()

    def ask():
        while not stop.wait(0.1):
            try:
                outcomes.extend(
                    (one.label, one.model[0]) for one in request_predictions(url, [WORDS["billing"]])
                )
            except Exception as error:
                outcomes.append((repr(error), ""))

    (thread := threading.Thread(target=ask)).start()
    try:
        yield outcomes
    finally:
        stop.set()
        thread.join()


def test_a_federation_lives_through_a_year(federation, capsys):
    year = Year(federation, capsys)
    north = year.start("north", made_up("north", COMMON, 70), "--label-map=biling=billing")
    year.start("south", [(text, label.replace("_", " ")) for text, label in made_up("south", COMMON, 70)])
    (waiting,) = until(
        [north],
        lambda seen: [one.members for one in seen[0].label_holders] == [("north", "south")] * 3,
        "labels",
    )
    assert waiting.label_holders[2].other_spellings == ("password_reset",) and "biling" in waiting.warnings[0]
    year.start("west", made_up("west", COMMON, 300))
    assert year.version(1)["south"].labels == COMMON

    with asked_throughout(north.url) as outcomes:
        # A file that no longer reads changes nothing.
        (federation.folder / "north.csv").write_bytes(b"")
        with pytest.raises(BadInput, match=r"north\.csv.*goes on with the rows and the model that it had"):
            year.command("north", "retrain")
        assert (north.status().state, north.status().data.rows) == ("done", 210)

        # New rows and labels, of which two turn out to be one.
        before = year.features("north")
        customer = made_up("north", ["customer"], 30)
        year.retrain("north", year.rows["north"] + customer)
        year.version(2)
        customers_features = year.features("north") - before
        assert year.answers("customer") == {("customer", 2)} and len(customers_features) == len(set(customer))
        year.retrain("south", year.rows["south"] + made_up("south", ["weather", "storms"], 30))
        assert {"weather", "storms"} < set(year.version(3)["west"].labels)
        year.retrain(
            "south", [(text, label.replace("storms", "weather")) for text, label in year.rows["south"]]
        )
        assert "storms" not in year.version(4)["west"].labels and year.answers("storms") == {("weather", 4)}

        # A member joins, and later leaves with its own label.
        yard = year.start("yard", made_up("yard", ["billing", "music"], 50))
        assert year.version(5)["north"].versions[-1].members == ("north", "south", "west", "yard")
        assert year.answers("music") == {("music", 5)}
        yard.stop()
        year.command("north", "retrain")
        until([north], lambda seen: "version 6 waits for yard" in seen[0].detail, "the wait for yard")
        with pytest.raises(
            BadInput, match="no member of the last version, which has north, south, west, yard"
        ):
            year.command("north", "retrain", "--without=yrad")
        year.command("north", "retrain", "--without=yard")
        assert "music" not in year.version(6)["south"].labels

        # The largest member swaps two labels by mistake, and then mends them.
        right, swap = year.rows["west"], {"billing": "delivery", "delivery": "billing"}
        year.retrain("west", [(text, swap.get(label, label)) for text, label in right])
        statuses = year.version(7)
        for name in ("north", "south"):
            assert year.answer(name, "billing") == ("billing", 6)
            assert "is not served: it is clearly worse than 6-" in statuses[name].warnings[-1]
        year.command("west", "models", "use", "latest")
        assert year.answer("west", "billing") == ("delivery", 7)
        year.command("west", "models", "use", "6")
        assert year.answer("west", "billing") == ("billing", 6)
        year.write("west", right)
        federation.restart("west")
        year.version(8)
        assert (year.answer("north", "billing"), year.answer("west", "billing")) == (
            ("billing", 8),
            ("billing", 6),
        )

        # The customer is erased. The member that rolled back waits for its user.
        assert year.files_that_hold(customers_features)
        year.retrain("north", [row for row in year.rows["north"] if row not in customer], "--erase")
        year.version(9)
        until([north], lambda seen: seen[0].erasure.holding == ("west", "yard"), "the receipt")
        assert year.answer("west", "customer") == ("customer", 6)
        year.command("west", "models", "use", "latest")
        until([north], lambda seen: seen[0].erasure.holding == ("yard",), "west's word")
    assert {label for label, _ in outcomes} == {"billing"} and {"1", "6", "9"} <= {one for _, one in outcomes}

    assert all(label != "customer" for label, _ in year.answers("customer"))
    assert not year.files_that_hold(customers_features)
    for peer in federation.running:
        assert [record.number for record in VersionStore(peer.state_dir).records()] == [9]
    assert "yard has not dropped them" in year.command("north", "models", "receipt")

    story = json.loads(year.command("north", "audit", "--json"))

    def told(event, fact):
        return [one[fact] for one in story if one["event"] == event and one[fact]]

    assert [name[0] for name in told("version", "version")] == list("123456789")
    assert [name[0] for name in told("promoted", "version")] == list("12345689")
    assert [name[0] for name in told("passed over", "version")] == ["7"]
    assert [name[0] for name in told("dropped", "version")] == list("12345678")
    assert (told("members", "joined"), told("members", "left")) == ([["yard"]], [["yard"]])
    assert (told("rows", "rows"), told("retrain", "erase")) == ([210, 240, 240, 240, 210], [True])
    assert sorted(told("erased", "member")) == ["north", "south", "west"]
    assert set(told("sent", "kind")) == {"the head's statistics", "validation counts"}
    assert all(one["masked"] for one in story if one["event"] == "sent") and told("traffic", "sent_bytes")
    assert not year.files_that_hold([text.encode() for text, _ in year.rows["north"][::10]])

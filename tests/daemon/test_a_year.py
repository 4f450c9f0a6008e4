"""Real peers live through a year of changes, and answer all the while. The tests share that one year."""

import io
import json
import os
import re
import threading
import traceback
from contextlib import closing, contextmanager, redirect_stdout
from random import Random
from unittest.mock import patch

import pytest
from filelock import FileLock

from fedp2p.cli.main import run_command
from fedp2p.errors import BadInput
from fedp2p.learner.cache.disk import HEADER, records_in
from fedp2p.status.client import request_predictions
from fedp2p.storage.versions import VersionStore
from tests.harness.federation import TINY_MODEL, Federation, until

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
    def __init__(self, federation):
        self.federation, self.rows = federation, {}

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
        with redirect_stdout(io.StringIO()) as printed:
            run_command([*words, f"--state-dir={self.federation.peers[name].state_dir}"])
        return printed.getvalue()

    def refusal(self, name, *words):
        try:
            self.command(name, *words)
        except BadInput as error:
            return str(error)
        return "it was not refused"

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
        return sorted({self.answer(peer.state_dir.name, label) for peer in self.federation.running})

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
        return [str(path) for path, data in contents.items() if any(piece[:64] in data for piece in pieces)]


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


def live_through(year, seen):
    """Notes in `seen` what the tests below judge."""
    north = year.start("north", made_up("north", COMMON, 70), "--label-map=biling=billing")
    year.start("south", [(text, label.replace("_", " ")) for text, label in made_up("south", COMMON, 70)])
    (waiting,) = until(
        [north],
        lambda now: [one.members for one in now[0].label_holders] == [("north", "south")] * 3,
        "labels",
    )
    seen["other spellings"], seen["first warnings"] = (
        waiting.label_holders[2].other_spellings,
        waiting.warnings,
    )
    year.start("west", made_up("west", COMMON, 300))
    seen["labels of 1"] = year.version(1)["south"].labels
    with asked_throughout(north.url) as outcomes:
        empty_a_file(year, seen)
        customer, features = add_and_merge_labels(year, seen)
        join_and_leave(year, seen)
        swap_labels_and_mend_them(year, seen)
        erase(year, seen, customer, features)
    seen["answers throughout"] = outcomes
    seen["customer at the end"] = year.answers("customer")
    seen["features at the end"] = year.files_that_hold(features)
    seen["versions at the end"] = [
        [record.number for record in VersionStore(peer.state_dir).records()]
        for peer in year.federation.running
    ]
    seen["receipt"] = year.command("north", "models", "receipt")
    seen["audit"] = json.loads(year.command("north", "audit", "--json"))
    seen["files with texts"] = year.files_that_hold([text.encode() for text, _ in year.rows["north"][::10]])


def empty_a_file(year, seen):
    (year.federation.folder / "north.csv").write_bytes(b"")
    seen["refusal of an empty file"] = year.refusal("north", "retrain")
    status = year.federation.peers["north"].status()
    seen["after an empty file"] = status.state, status.data.rows


def add_and_merge_labels(year, seen):
    before, customer = year.features("north"), made_up("north", ["customer"], 30)
    year.retrain("north", year.rows["north"] + customer)
    year.version(2)
    features = year.features("north") - before
    seen["customer in 2"] = year.answers("customer")
    seen["new features and rows"] = len(features), len(set(customer))
    year.retrain("south", year.rows["south"] + made_up("south", ["weather", "storms"], 30))
    seen["labels of 3"] = year.version(3)["west"].labels
    year.retrain("south", [(text, label.replace("storms", "weather")) for text, label in year.rows["south"]])
    seen["labels of 4"] = year.version(4)["west"].labels
    seen["storms in 4"] = year.answers("storms")
    return customer, features


def join_and_leave(year, seen):
    north, yard = (
        year.federation.peers["north"],
        year.start("yard", made_up("yard", ["billing", "music"], 50)),
    )
    seen["members of 5"] = year.version(5)["north"].versions[-1].members
    seen["music in 5"] = year.answers("music")
    yard.stop()
    year.command("north", "retrain")
    until([north], lambda now: "version 6 waits for yard" in now[0].detail, "the wait for yard")
    seen["refusal of a mistyped name"] = year.refusal("north", "retrain", "--without=yrad")
    year.command("north", "retrain", "--without=yard")
    seen["labels of 6"] = year.version(6)["south"].labels


def swap_labels_and_mend_them(year, seen):
    right, swap = year.rows["west"], {"billing": "delivery", "delivery": "billing"}
    year.retrain("west", [(text, swap.get(label, label)) for text, label in right])
    statuses = year.version(7)
    seen["beside 7"] = {
        name: (year.answer(name, "billing"), statuses[name].warnings) for name in ("north", "south")
    }
    for choice in ("latest", "6"):
        year.command("west", "models", "use", choice)
        seen[f"west uses {choice}"] = year.answer("west", "billing")
    year.write("west", right)
    year.federation.restart("west")
    year.version(8)
    seen["beside 8"] = {name: year.answer(name, "billing") for name in ("north", "west")}


def erase(year, seen, customer, features):
    north = year.federation.peers["north"]
    seen["features before the erasure"] = year.files_that_hold(features)
    year.retrain("north", [row for row in year.rows["north"] if row not in customer], "--erase")
    year.version(9)
    until([north], lambda now: now[0].erasure and now[0].erasure.holding == ("west", "yard"), "the receipt")
    seen["west beside 9"] = year.answer("west", "customer")
    year.command("west", "models", "use", "latest")
    until([north], lambda now: now[0].erasure.holding == ("yard",), "west's word")


class Seen(dict):
    def __missing__(self, key):
        pytest.fail(f"the year ended before {key!r}:\n{self.get('failure')}", pytrace=False)


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    """The first worker to ask lives through the year, and the others read its notes, even of a failure."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "a-year"
    notes, found = folder / "seen.json", {}
    with FileLock(folder.with_suffix(".lock")):
        if not notes.exists():
            folder.mkdir()
            federation = Federation(folder, f"--model={TINY_MODEL}", "--federation=a-year", "--threads=1")
            with patch.dict(os.environ, FEDP2P_HOME=str(folder / "home")), closing(federation):
                try:
                    live_through(Year(federation), found)
                except Exception:
                    found["failure"] = traceback.format_exc()
            notes.write_text(json.dumps(found))
    return Seen(json.loads(notes.read_text()))


def told(seen, event, fact):
    return [one[fact] for one in seen["audit"] if one["event"] == event and one[fact]]


def test_waiting_members_see_other_spellings_and_a_label_map_that_matches_nothing(seen):
    assert seen["other spellings"] == ["password_reset"] and "biling" in seen["first warnings"][0]


def test_two_spellings_become_one_label(seen):
    assert seen["labels of 1"] == list(COMMON)


def test_a_file_that_no_longer_reads_changes_nothing(seen):
    words = r"north\.csv.*goes on with the rows and the model that it had"
    assert re.search(words, seen["refusal of an empty file"])
    assert seen["after an empty file"] == ["done", 210]


def test_new_rows_bring_their_label_to_every_member_and_only_they_are_encoded(seen):
    features, rows = seen["new features and rows"]
    assert seen["customer in 2"] == [["customer", 2]] and features == rows


def test_two_labels_can_be_merged(seen):
    assert {"weather", "storms"} < set(seen["labels of 3"])
    assert "storms" not in seen["labels of 4"] and seen["storms in 4"] == [["weather", 4]]


def test_a_new_member_brings_its_label(seen):
    assert seen["members of 5"] == ["north", "south", "west", "yard"]
    assert seen["music in 5"] == [["music", 5]]


def test_a_member_that_is_left_out_by_its_right_name_takes_its_label_along(seen):
    assert "the members so far are north, south, west, yard" in seen["refusal of a mistyped name"]
    assert "music" not in seen["labels of 6"]


def test_the_others_do_not_serve_a_version_with_the_largest_members_swapped_labels(seen):
    for answer, warnings in seen["beside 7"].values():
        assert answer == ["billing", 6]
        assert "is not served: it is clearly worse than 6-" in warnings[-1]


def test_a_user_chooses_the_served_version_and_a_pin_outlasts_a_restart_and_a_new_one(seen):
    assert seen["west uses latest"] == ["delivery", 7]
    assert seen["west uses 6"] == ["billing", 6]
    assert seen["beside 8"] == {"north": ["billing", 8], "west": ["billing", 6]}


def test_an_erasure_waits_for_the_user_of_a_pinned_member(seen):
    assert seen["west beside 9"] == ["customer", 6]


def test_an_erasure_leaves_no_label_feature_or_older_version(seen):
    assert seen["features before the erasure"]
    assert all(label != "customer" for label, _ in seen["customer at the end"])
    assert not seen["features at the end"]
    assert seen["versions at the end"] == [[9]] * 3


def test_a_member_that_left_stays_on_the_receipt(seen):
    assert "yard has not dropped them" in seen["receipt"]


def test_a_peer_answers_rightly_all_year(seen):
    labels, versions = map(set, zip(*seen["answers throughout"], strict=True))
    assert labels == {"billing"} and {"1", "6", "9"} <= versions


def test_the_audit_record_tells_each_versions_fate(seen):
    fates = {"version": "123456789", "promoted": "12345689", "passed over": "7", "dropped": "12345678"}
    assert {event: "".join(name[0] for name in told(seen, event, "version")) for event in fates} == fates


def test_the_audit_record_tells_of_members_rows_and_the_erasure(seen):
    assert (told(seen, "members", "joined"), told(seen, "members", "left")) == ([["yard"]], [["yard"]])
    assert (told(seen, "rows", "rows"), told(seen, "retrain", "erase")) == ([210, 240, 240, 240, 210], [True])
    assert sorted(told(seen, "erased", "member")) == ["north", "south", "west"]


def test_the_audit_record_tells_that_all_that_was_sent_was_masked(seen):
    assert set(told(seen, "sent", "kind")) == {
        "the head's statistics",
        "the head's refinements",
        "validation counts",
    }
    assert all(one["masked"] for one in seen["audit"] if one["event"] == "sent")
    assert told(seen, "traffic", "sent_bytes")


def test_no_state_folder_holds_a_text(seen):
    assert not seen["files with texts"]

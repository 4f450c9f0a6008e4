import csv
import io
import json
from itertools import product
from types import SimpleNamespace

import numpy as np
import openpyxl
import pandas
import pytest

from fedp2p.cli import suggest
from fedp2p.cli.main import run_command
from fedp2p.data.dataset import SAMPLE_TEST, SAMPLE_TRAIN
from fedp2p.data.reading import Reading, dataset_from_rows, read_dataset, read_texts
from fedp2p.errors import BadInput
from fedp2p.export.manifest import About
from fedp2p.serving.predictor import Predictor
from fedp2p.storage.sources import read_sources, write_sources
from fedp2p.tasks.classifier.scores.calibration import Calibration

AWKWARD = [
    *("=HYPERLINK(A1)", "@user hello", "'@home' he said", "-5.0", "007", "March 3", "TRUE", "''1e5", "#N/A"),
    *('a "quote", a comma; and\na second line', "包裹 für Zoë", "C:\\new\\table", "NULL", "Total"),
]
TICKETS = read_texts(SAMPLE_TEST, None)


def table(printed):
    return list(csv.DictReader(io.StringIO(printed.removeprefix("\ufeff"), newline="")))


def save(path, rows, encoding="utf-8", **dialect):
    with path.open("w", newline="", encoding=encoding) as file:
        writer = csv.DictWriter(file, rows[0], **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


@pytest.fixture
def suggested(tmp_path, monkeypatch, capsys):
    """The rows that are listed by a model that is torn about every text. Its state folder is `tmp_path`."""

    def suggested(texts, *flags, tags=False):
        def probabilities(texts):
            suggested.scored += texts
            return np.tile(np.float32([0.6, 0.4]), (len(texts), 1))

        calibration, suggested.scored = Calibration(multi_label=tags), []
        about = About(version="1-abcdef", labels=("a", "b"), calibration=calibration, markup="strip")
        source = SimpleNamespace(folder=tmp_path, predictor=lambda: Predictor(about, probabilities))
        monkeypatch.setattr(suggest, "source_from", lambda *_, **__: source)
        if texts:
            lines = (json.dumps({"id": n, "text": text}) for n, text in enumerate(texts))
            (tmp_path / "new.jsonl").write_text("\n".join(lines))
        run_command(["suggest", *[f"--data={tmp_path / 'new.jsonl'}"] * bool(texts), *flags])
        suggested.out, suggested.notes = capsys.readouterr()
        return table(suggested.out)

    return suggested


def test_a_real_model_lists_what_it_gets_wrong_and_nothing_that_it_has(finished_demo, capsys):
    own = read_dataset(read_sources(finished_demo.state_dir).data, Reading()).texts
    words = [f"--data={SAMPLE_TRAIN}", f"--state-dir={finished_demo.state_dir}", "--answers=shared"]
    run_command(["suggest", *words, "--top=20", "--keep=label"])
    listed = table(capsys.readouterr().out)
    assert len(listed) == 20 and not {row["text"] for row in listed} & set(own)
    run_command(["predict", *words, "--keep=label"])
    usual = np.mean([row["label"] != row["input_label"] for row in table(capsys.readouterr().out)])
    assert np.mean([row["fedp2p_guess"] != row["input_label"] for row in listed]) > 1.5 * usual


def as_workbook(path, rows):
    book = openpyxl.Workbook()
    for cells in (rows[0], *(row.values() for row in rows)):
        book.active.append(list(cells))
    book.save(path)
    return path


SAVERS = {
    "as it was written": lambda path, rows: save(path, rows, "utf-8-sig", quoting=csv.QUOTE_ALL),
    "by Excel": save,
    "by a German Excel": lambda path, rows: save(path, rows, "utf-8-sig", delimiter=";"),
    "as Unicode text": lambda path, rows: save(path, rows, "utf-16", delimiter="\t"),
    "as a workbook": as_workbook,
}


@pytest.mark.parametrize("saver", SAVERS)
def test_texts_come_back_exactly_however_the_file_is_saved(suggested, tmp_path, saver):
    rows = suggested(AWKWARD)
    assert suggested.out.startswith('\ufeff"file",')
    assert [row["text"] for row in rows] == [f"'{text}" for text in AWKWARD[:9]] + AWKWARD[9:]
    filled = [row | {"label": "ab"[place % 2]} for place, row in enumerate(rows)]
    assert read_dataset([SAVERS[saver](tmp_path / "filled", filled)], Reading()).texts == AWKWARD


def test_mail_and_html_are_listed_as_words_that_read_back_the_same(suggested, tmp_path):
    pages = ["<p>My parcel is late</p>", "<p>Why does &lt;b&gt;bold&lt;/b&gt; show?</p>", "<p><br></p>"]
    rows = suggested(pages)
    assert [row["text"] for row in rows] == ["My parcel is late", pages[1]]
    back = read_dataset([save(tmp_path / "filled.csv", [row | {"label": "a"} for row in rows])], Reading())
    assert back.texts == ["My parcel is late", "Why does <b>bold</b> show?"]


@pytest.mark.parametrize("filled", [0, 1, 12])
def test_a_few_filled_rows_will_do_even_if_each_has_another_label(suggested, tmp_path, filled):
    rows = suggested(TICKETS, "--top=30")
    for row, name in zip(rows[:filled], "abcdefghijkl", strict=False):
        row["label"] = name
    dataset = read_dataset([SAMPLE_TRAIN, save(tmp_path / "filled.csv", rows)], Reading())
    assert dataset.texts[360:] == [row["text"] for row in rows[:filled]]
    assert (dataset.dropped, dataset.warnings) == ({"no label": 30 - filled}, ())


def test_a_text_whose_tags_are_not_filled_in_is_no_example_of_having_none(suggested, tmp_path):
    rows = suggested(["@user hello", *TICKETS[:5]], tags=True)
    for row, tags in zip(rows, ["a|b", "", "b"], strict=False):
        row["label"] = tags
    path, reading = save(tmp_path / "filled.csv", rows), Reading(multi_label=True)
    for dataset in (read_dataset([path], reading), dataset_from_rows(pandas.read_csv(path), reading)):
        assert (dataset.tags(), dataset.dropped) == ([("a", "b"), (), ("b",)], {"no label": 3})
        assert dataset.texts[0] == "@user hello"
    write_sources(tmp_path, (path,), reading)
    assert [row["text"] for row in suggested([], tags=True)] == TICKETS[2:5]


def test_the_peer_s_own_unlabelled_rows_are_listed_and_its_flags_fit_the_result(suggested, tmp_path):
    labels = ["1", "2", "", "#N/A", "1", "2"]
    own = [{"Kind": one, "Who": f"00{n}", "Note": TICKETS[n]} for n, one in enumerate(labels)]
    path = save(tmp_path / "own.csv", own, "windows-1252")
    reading = Reading("3", "Kind", {"1": "a", "2": "b"}, group_column="who", encoding="windows-1252")
    write_sources(tmp_path, (path,), reading)
    rows = suggested([f"Hello, {TICKETS[0]}", TICKETS[9]], "--keep=id")
    assert [(row["row"], row["id"], row["text"], row["fedp2p_guess"]) for row in rows] == [
        ("2", "1", TICKETS[9], "1"),
        ("4", "", TICKETS[2], "1"),
        ("5", "", TICKETS[3], "1"),
    ]
    assert [row["file"] for row in suggested([], f"--data={path}")] == [str(path)] * 2
    rows[1]["label"] = "2"
    filled = save(tmp_path / "filled.csv", rows, "utf-8-sig")
    dataset = read_dataset([path, filled], reading)
    assert (dataset.texts[4:], dataset.labels[4:], dataset.groups[4:]) == ([TICKETS[2]], ["b"], ["002"])
    assert [row["text"] for row in suggested([], f"--labelled={filled}")] == [TICKETS[3]]


@pytest.mark.parametrize(
    ("typed", "separator", "tags"),
    [
        (["a|b", "c"], ";", [("a", "b"), ("c",)]),
        (["a;b", '["c|d"]'], ";", [("a", "b"), ("c|d",)]),
        (["a|b", '["c|d", "e"]'], None, [("a", "b"), ("c|d", "e")]),
        (["a|b", "c, d", "c, d|e", "c, f"], None, [("a", "b"), ("c, d",), ("c, d", "e"), ("c, f",)]),
    ],
)
def test_tags_that_are_typed_as_asked_are_read_so(suggested, tmp_path, typed, separator, tags):
    rows = [row | {"label": one} for row, one in zip(suggested(TICKETS[:5], tags=True), typed, strict=False)]
    reading = Reading(multi_label=True, label_separator=separator)
    assert read_dataset([save(tmp_path / "filled.csv", rows)], reading).tags() == tags


def test_each_named_file_offers_its_texts(suggested, tmp_path):
    more = save(tmp_path / "more.csv", [{"text": TICKETS[1], "id": "x"}])
    rows = suggested(TICKETS[:1], f"--data={more}", "--keep=id")
    assert [(row["id"], row["text"]) for row in rows] == [("0", TICKETS[0]), ("x", TICKETS[1])]


def test_an_own_file_that_is_gone_is_named(suggested, tmp_path):
    write_sources(tmp_path, (tmp_path / "moved.csv",), Reading())
    assert len(suggested(TICKETS[:2])) == 2 and "moved.csv is gone" in suggested.notes


def test_of_a_large_file_only_a_sample_is_scored(suggested, monkeypatch):
    monkeypatch.setattr(suggest, "LEAST_SAMPLE", 50)
    texts = ["".join(letters) for letters in product("abcdefg", repeat=3)]
    for flags, scored in [(["--top=2"], 50), (["--top=3"], 60), (["--top=3", "--sample=all"], 343)]:
        suggested(texts, *flags)
        assert len(suggested.scored) == scored and ("random texts of 343" in suggested.notes) == (
            scored < 343
        )


@pytest.mark.parametrize(
    ("texts", "flags", "reason"),
    [
        ([], [], "name a file of texts with --data"),
        ([], ["--data=absent.csv"], "no such file"),
        (TICKETS, ["--top=0"], "not a whole number"),
        (TICKETS, ["--top=41"], "40 at most"),
        (TICKETS, ["--top=9", "--sample=8"], "too few"),
        (TICKETS, ["--top=9", "--keep=date"], 'no column "date"'),
    ],
)
def test_a_wrong_call_says_why(suggested, monkeypatch, texts, flags, reason):
    monkeypatch.setattr(suggest, "MOST_LISTED", 40)
    with pytest.raises(BadInput, match=reason):
        suggested(texts, *flags)


@pytest.mark.parametrize("task", ["entities", "prices.py"])
def test_another_task_is_refused_in_one_line(monkeypatch, capsys, task):
    version = SimpleNamespace(provenance=SimpleNamespace(plan=SimpleNamespace(task=task)))
    monkeypatch.setattr(
        "fedp2p.cli.flags.saved_model.ModelSource", lambda *_: SimpleNamespace(version=version)
    )
    with pytest.raises(BadInput, match=f"labels or tags, and this one's task is {task}"):
        run_command(["suggest", f"--data={SAMPLE_TEST}"])
    assert capsys.readouterr() == ("", "")

"""One real peer learns entities, and every command is tried on its model."""

import csv
import io
import json
from contextlib import closing

import pytest

from fedp2p import load
from fedp2p.cli.main import run_command
from fedp2p.errors import BadInput
from fedp2p.tasks.entities.reading import sample
from tests.harness.federation import TINY_MODEL, Federation, agree_on_the_end, until

TEXT = "😀 Café order A-10482 was due in Leeds on 3 March,\r\nand it still hasn't come."
FOUND = [("A-10482", "order"), ("Leeds", "place"), ("3 March", "date")]
PLAIN = ("Why?", "Please help.", "Thank you.", "Is that right?", "Call me.")
REDACTED = "😀 Café order [order] was due in [place] on [date],\r\nand it still hasn't come."


@pytest.fixture(scope="module")
def member(tmp_path_factory):
    folder = tmp_path_factory.mktemp("entities")
    for name in ("train", "test"):
        rows = [{"text": text, "label": spans} for text, spans in sample.pairs(test=name == "test")]
        if name == "train":  # so that its answer doesn't hang on a processor's rounding
            spans = [[TEXT.index(word), TEXT.index(word) + len(word), kind] for word, kind in FOUND]
            rows += [{"text": f"{TEXT} {text}".strip(), "label": spans} for text in ("", *PLAIN)]
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    flags = "--task=entities", f"--model={TINY_MODEL}", "--threads=1", "--min-peers=1", "--epochs=12"
    with closing(Federation(folder, *flags, "--rate=0.01", f"--federation={folder.name}")) as federation:
        peer = federation.start("shop", f"--data={folder / 'train.jsonl'}", f"--test={folder / 'test.jsonl'}")
        until([peer], agree_on_the_end, "a model of entities")
        yield peer, folder


def test_every_command_works_on_a_model_of_entities(member, capsys, tmp_path):
    """They are one test, so that only one worker trains the model."""
    peer, folder = member

    def run(*words, source=f"--state-dir={folder / 'shop'}"):
        run_command([*map(str, words), source])
        return capsys.readouterr()

    check_answers(run, peer, folder)
    check_scores(run, peer, folder, tmp_path)
    check_redaction(run, tmp_path)
    leaks = json.loads(run("leaks", "--json").out)
    assert leaks["model"]["inside"] > 100 and leaks["sums"]["auc"] is None
    assert "No attack on the sums is built for entities" in leaks["sums"]["about"]
    assert "is not built for entities" in " ".join(peer.status().privacy.notes)
    for words in (
        ["review"],
        ["suggest"],
        ["predict", "a", "--answers=own"],
        ["redact", "a", "--min-score=0.9"],
    ):
        with pytest.raises(BadInput, match=r"entities|at most 0.5"):
            run(*words)
    run("export", tmp_path / "export", "--format=onnx")
    assert load(tmp_path / "export").redact([TEXT]) == load(folder / "shop").redact([TEXT])
    assert "validation row" in run("redact", "a", source=f"--state-dir={tmp_path / 'export'}").err


def check_answers(run, peer, folder):
    here, blank = json.loads(run("predict", "--json", TEXT, " ").out)
    assert [(TEXT[one["start"] : one["end"]], one["label"]) for one in here["entities"]] == FOUND
    assert blank["entities"] == [] and all(0.5 < one["score"] <= 1 for one in here["entities"])
    (there,) = json.loads(run("predict", "--json", TEXT, source=f"--from={peer.url}").out)
    assert there["entities"] == [
        one | {"score": pytest.approx(one["score"], abs=1e-3)} for one in here["entities"]
    ]
    assert "\t32-37\tLeeds\n" in run("predict", TEXT).out
    assert json.loads(run("predict", "--json", "--min-score=1", TEXT).out)[0]["entities"] == []
    rows = list(csv.DictReader(io.StringIO(run("predict", f"--data={folder / 'test.jsonl'}").out)))
    assert len(rows) == 40 and sum(len(json.loads(row["entities"])) for row in rows) > 40


def check_scores(run, peer, folder, tmp_path):
    words = "evaluate", f"--data={folder / 'test.jsonl'}"
    scores = json.loads(run(*words, "--json", f"--wrong={tmp_path / 'wrong.csv'}").out)
    assert scores["micro_f1"] > 0.7
    assert scores["micro_f1"] == pytest.approx(peer.status().test.micro_f1, abs=0.05)
    wrong = list(csv.DictReader(io.StringIO((tmp_path / "wrong.csv").read_text())))
    missed = sum(round(one["rows"] * (1 - one["recall"])) for one in scores["classes"])
    assert sum(bool(row["label"]) for row in wrong) == missed
    said = run(*words, f"--wrong={tmp_path / 'wrong.csv'}").out  # over its own file
    assert "over exact spans" in said and "--min-score 0.02 (the default)" in said


def check_redaction(run, tmp_path):
    said = run("redact", TEXT, "--min-score=0.2")
    assert said.out == f"{REDACTED}\n" and "of the entities' characters" in said.err
    (tmp_path / "note.txt").write_bytes(TEXT.encode("utf-8-sig"))
    assert run("redact", f"--data={tmp_path / 'note.txt'}", "--min-score=0.2").out == REDACTED
    (tmp_path / "table.csv").write_text(f'id,text,town\n007,"{TEXT}",Leeds\n008,,Oslo\n', newline="")
    said = run("redact", f"--data={tmp_path / 'table.csv'}", "--min-score=0.2")
    assert list(csv.reader(io.StringIO(said.out))) == [
        ["id", "text", "town"],
        ["007", REDACTED.replace("\r", ""), "Leeds"],
        ["008", "", "Oslo"],
    ]
    assert "in 1 row, the column town still holds what was removed" in said.err
    kept = json.loads(run("redact", f"--data={tmp_path / 'table.csv'}", "--keep=id", "--json").out)
    assert list(kept[0]) == ["id", "text"]
    record = {
        "id": "a1",
        "text": TEXT,
        "tokens": TEXT.split(),
        "marks": [{"text": "Leeds"}],
        "who": "LEEDS x",
    }
    (tmp_path / "tool.jsonl").write_text(json.dumps(record))
    said = run("redact", f"--data={tmp_path / 'tool.jsonl'}", "--json")
    assert list(json.loads(said.out)[0]) == ["id", "text", "who"] and "marks, tokens" in said.err
    assert "the column who still holds" in said.err
    (tmp_path / "letter").write_text(TEXT, newline="")
    assert run("redact", f"--data={tmp_path / 'letter'}", "--whole", "--min-score=0.2").out == REDACTED
    (tmp_path / "odd.csv").write_text(f'id,Leeds on 3 March\n1,"{TEXT}"\n2,"{TEXT} Why?"\n')
    assert "March" not in run("redact", f"--data={tmp_path / 'odd.csv'}").out
    for words in ([tmp_path / "note.txt"], ["--text-column=a", "--text-column=b", "c"]):
        with pytest.raises(BadInput, match=r"is a file|give it once"):
            run("redact", *words)

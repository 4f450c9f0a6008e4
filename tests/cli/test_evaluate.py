import csv
import json
import re

import pytest

from fedp2p.cli.main import run_command
from fedp2p.data.dataset import SAMPLE_TEST, SAMPLE_TRAIN
from fedp2p.errors import BadInput

ONE_ROW = 1.5 / 90  # cached features are rounded, which can tip a close call


@pytest.mark.parametrize("source", ["--state-dir", "--from"])
def test_scores_are_those_that_the_peers_reported(source, finished_demo, request, capsys):
    place = request.getfixturevalue("serving_url") if source == "--from" else str(finished_demo.state_dir)
    run_command(["evaluate", "--data", str(SAMPLE_TEST), "--json", source, place])
    scores, reported = json.loads(capsys.readouterr().out), finished_demo.peers[0]["test"]
    assert scores.keys() == reported.keys()
    for name in ("round", "rows", "accuracy", "macro_f1", "majority_accuracy"):
        assert scores[name] == pytest.approx(reported[name], abs=ONE_ROW)


def test_rows_of_an_unknown_label_count_as_wrong(serving_url, tmp_path, capsys):
    path = tmp_path / "rows.csv"
    path.write_text("text,label\nYou charged my card twice.,billing\nIt rained all day.,weather\n")
    run_command(["evaluate", "--data", str(path), "--from", serving_url])
    printed = capsys.readouterr()
    assert "the file has the labels weather" in printed.err
    assert printed.out.startswith("accuracy 50.0%")
    assert "Commonest confusions:\n  weather taken for " in printed.out


def test_a_file_of_other_labels_is_refused_until_they_are_mapped(
    finished_demo, serving_url, tmp_path, capsys
):
    path = tmp_path / "rows.csv"
    path.write_text("text,label\nYou charged my card twice.,0\nThe courier lost my parcel.,1\n")
    for source in (f"--state-dir={finished_demo.state_dir}", f"--from={serving_url}"):
        with pytest.raises(BadInput, match="match them with --label-map"):
            run_command(["evaluate", f"--data={path}", source])
    run_command(["evaluate", f"--data={path}", f"--from={serving_url}", "--label-map=0=billing,1=delivery"])
    assert "accuracy 100.0%" in capsys.readouterr().out


def test_the_suggested_minimum_routes_as_said_and_the_wrong_rows_are_written(finished_demo, tmp_path, capsys):
    places = [f"--data={SAMPLE_TRAIN}", f"--state-dir={finished_demo.state_dir}"]
    run_command(["evaluate", *places, f"--wrong={tmp_path / 'wrong.csv'}"])
    printed = capsys.readouterr().out
    least, share, right = re.search(
        r"95% accuracy: (--min-score \S+) routes (\S+) .* and (\S+)", printed
    ).groups()
    f1 = [float(one) for one in re.findall(r", F1 ([\d.]+)%", printed)]
    assert len(f1) == 3 and f1 == sorted(f1)

    run_command(["predict", *places, *least.split(), "--top-k=1", "--keep=label", "--json"])
    answers = json.loads(capsys.readouterr().out)
    routed = [one["label"] == one["kept"]["label"] for one in answers if one["label"]]
    assert (f"{len(routed) / len(answers):.1%}", f"{sum(routed) / len(routed):.1%}") == (share, right)
    mistakes = {
        (str(line), one["kept"]["label"], one["top"][0]["label"]) for line, one in enumerate(answers, start=2)
    }
    written = {
        (row["row"], row["label"], row["answer"]) for row in csv.DictReader((tmp_path / "wrong.csv").open())
    }
    assert written and written == {row for row in mistakes if row[1] != row[2]}


def test_only_an_earlier_file_of_wrong_rows_is_written_over(serving_url, tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text(rows := "text,label\nYou charged my card twice.,delivery\nMy parcel is lost.,billing\n")
    words = ["evaluate", f"--data={path}", f"--from={serving_url}"]
    for _ in range(2):
        run_command([*words, f"--wrong={tmp_path / 'wrong.csv'}"])
    with pytest.raises(BadInput, match="would be written over"):
        run_command([*words, f"--wrong={path}"])
    assert path.read_text() == rows


def test_a_few_of_many_labels_are_not_listed_as_if_they_were_all(serving_url, tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("text,label\n" + "".join(f"This is text {n}.,topic {n % 20}\n" for n in range(60)))
    with pytest.raises(BadInput, match="topic 15 and 12 more, and the model knows"):
        run_command(["evaluate", f"--data={path}", f"--from={serving_url}"])

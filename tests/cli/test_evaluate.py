import json

import pytest

from fedp2p.cli.main import run_command
from fedp2p.data.dataset import SAMPLE_TEST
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

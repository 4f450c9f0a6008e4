import csv
import io
import json

import pytest

from fedp2p.cli.main import run_command
from fedp2p.data.dataset import SAMPLE_TRAIN
from fedp2p.errors import BadInput


def test_changed_labels_come_first_with_their_rows_and_kept_cells(finished_demo, tmp_path, capsys):
    rows = [{"id": f"={n}", **row} for n, row in enumerate(csv.DictReader(SAMPLE_TRAIN.open()))][::3]
    state_dir = f"--state-dir={finished_demo.state_dir}"
    # The tiny model misreads some rows whatever their label, so those that it knows best are changed.
    run_command(["predict", state_dir, "--json", *(row["text"] for row in rows)])
    answers = json.loads(capsys.readouterr().out)
    known = [at for at, row in enumerate(rows) if row["label"] == answers[at]["label"] == "billing"]
    changed = sorted(known, key=lambda at: answers[at]["score"])[-5:]
    for place in changed:
        rows[place]["label"] = "delivery"
    with (tmp_path / "rows.csv").open("w") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows({**row, "text": f"<p>{row['text']}</p>"} for row in rows)
    words = ["review", f"--data={tmp_path / 'rows.csv'}", state_dir]
    run_command([*words, "--top=10%", "--keep=id"])
    listed = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    doubts = [float(row["doubt"]) for row in listed]
    assert all(row["text"] == rows[int(row["row"]) - 2]["text"] for row in listed)
    assert len(listed) == 12 and doubts == sorted(doubts, reverse=True)
    found = {(row["id"], int(row["row"]), row["label"], row["suggested"]) for row in listed}
    assert len(found & {(f"'{rows[at]['id']}", at + 2, "delivery", "billing") for at in changed}) == 5

    run_command([*words, "--json"])
    printed = capsys.readouterr()
    doubted = json.loads(printed.out)
    assert f"doubts {len(doubted)} of 120 rows" in printed.err
    assert 4 <= len(doubted) < 30 and min(row["doubt"] for row in doubted) >= 0.5


def test_with_no_file_it_reviews_the_peer_s_own(finished_demo, tmp_path, capsys):
    run_command(["review", f"--state-dir={finished_demo.state_dir}", "--top=100%", "--json"])
    assert len(json.loads(capsys.readouterr().out)) == finished_demo.peers[0]["data"]["rows"]
    (tmp_path / "versions").symlink_to(finished_demo.state_dir / "versions")
    with pytest.raises(BadInput, match="name the file to review with --data"):
        run_command(["review", f"--state-dir={tmp_path}"])

import io
import json
import shlex
import subprocess
import sys

import pytest

from fedp2p.cli.doubts import explained
from fedp2p.cli.main import main, run_command
from fedp2p.cli.sheets import print_csv
from fedp2p.data.reading import Reading, read_dataset
from fedp2p.errors import ColumnDoubt
from tests.harness.federation import TINY_MODEL

ROWS = "Tweet,Target\ngood day,4\nbad day,0.0\nso so,2\n,0\nno label,\n"


def test_json_says_what_was_read_and_dropped(tmp_path, capsys):
    path = tmp_path / "rows.csv"
    path.write_text(ROWS)
    run_command(["inspect", str(path), "--json", "--label-map", "4=Good,0=bad", "--labels", "good,BAD"])
    released = {
        "rows": 2,
        "dropped": 3,
        "dropped_reasons": {"label not in --labels": 1, "no label": 1, "no text": 1},
        "text_column": "tweet",
        "label_column": "target",
        "labels": {"bad": 1, "good": 1},
    }
    summary = json.loads(capsys.readouterr().out)
    assert {name: summary[name] for name in released} == released


def test_the_report_gives_reasons_and_keeps_labels_from_acting_on_the_terminal(tmp_path, capsys):
    path = tmp_path / "rows.csv"
    path.write_text(ROWS + "odd day,\x1b[2j\n")
    run_command(["inspect", str(path)])
    report = capsys.readouterr().out
    assert "1  no text" in report
    assert "\\x1b[2j" in report
    assert "\x1b" not in report


def test_it_shows_rows_unused_text_long_texts_and_conflicting_copies(tmp_path, capsys):
    path = tmp_path / "rows.csv"
    path.write_text(f"title,text,label\nA,Where is it?,a\nB,{'word ' * 30},b\nC,where is it,b\nD,fine,a\n")
    flags = ["inspect", str(path), "--model", TINY_MODEL, "--max-length", "16"]
    run_command([*flags, "--json"])
    summary = json.loads(capsys.readouterr().out)
    assert summary["unused_text_columns"] == ["title"]
    assert (summary["long_texts"]["rows"], summary["conflicting_duplicates"]) == (1, [[2, 4]])
    run_command(flags)
    report = capsys.readouterr().out
    assert "1 past the limit of 16 tokens" in report and "5  [a]  fine" in report


def test_bad_input_is_one_line_and_exit_status_2(tmp_path):
    command = [sys.executable, "-m", "fedp2p", "inspect", str(tmp_path / "absent.csv")]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr == f"fedp2p: {tmp_path / 'absent.csv'}: no such file; check the path\n"


DOUBTS = {
    "two labels": ("Date,Product,Channel,Long narrative", "2025-03-{n:02},{label},{other},{text}", []),
    "two of each": ("id,a,b,c,d", "7{n},{label},{other},{text} now,{text}", []),
    "a header or not": ("Product,Customer complaint narrative", "{label},{text}", []),
    "an empty rating": ("text,rating,kind", "{text},,{label}", []),
    "a mistyped flag": ("text,label", "{text},{label}", ["--label-column", "lable"]),
}


@pytest.mark.parametrize("case", DOUBTS)
def test_a_doubt_lists_the_columns_with_values_and_a_command_that_works(tmp_path, capsys, monkeypatch, case):
    header, line, flags = DOUBTS[case]
    values = [("late", "web"), ("lost", "post")] * 6
    lines = [
        line.format(n=n, label=label, other=other, text=f"secret order {n} went wrong")
        for n, (label, other) in enumerate(values, 1)
    ]
    (path := tmp_path / "my rows.csv").write_text("\n".join([header, *lines]))
    monkeypatch.setattr(sys, "argv", ["fedp2p", "inspect", str(path), "--json", *flags])
    with pytest.raises(SystemExit, match="2"):
        main()
    (message,) = capsys.readouterr().err.splitlines()
    pairs = list(zip(header.split(","), lines[0].split(","), strict=True))
    assert all(f'{name} ("{value or "(empty)"}")' in message for name, value in pairs)
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="2"):
        patch.setattr(sys.stderr, "isatty", lambda: True)
        main()
    _, *columns, _, command = capsys.readouterr().err.splitlines()
    assert all(name in shown and value in shown for shown, (name, value) in zip(columns, pairs, strict=True))
    assert message.endswith(command.strip())
    run_command(shlex.split(command)[1:])
    assert json.loads(capsys.readouterr().out)["labels"] == {"late": 6, "lost": 6}

    state = ["--state-dir", str(tmp_path / "state"), "--listen", "127.0.0.1:0"]
    monkeypatch.setattr(sys, "argv", ["fedp2p", "peer", "--data", str(path), *state, *flags])
    monkeypatch.setattr("fedp2p.cli.peer.run", lambda _: run_command(["inspect", str(path), *flags]))
    with pytest.raises(SystemExit, match="2"):
        main()
    log = capsys.readouterr().err
    assert ("fedp2p peer --data" in log) == (case != "a header or not") and "secret" not in log


def test_output_that_is_not_utf_8_escapes_a_report_and_leaves_answers_whole(tmp_path, monkeypatch):
    (path := tmp_path / "rows.csv").write_text("text,label\nwhere is the café,包裹\n")
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    monkeypatch.setattr(sys, "argv", ["fedp2p", "inspect", str(path)])
    main()
    print_csv(["text"], [["包裹"]])
    assert b"caf\\xe9" in stream.buffer.getvalue() and "包裹".encode() in stream.buffer.getvalue()


def test_reading_csv_imports_no_heavy_library():
    script = (
        "import sys; from fedp2p.cli.main import run_command; from fedp2p.data.dataset import SAMPLE_TEST;"
        "run_command(['inspect', str(SAMPLE_TEST)]);"
        "assert not {'pyarrow', 'python_calamine', 'numpy', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_a_doubtful_header_is_pasted_by_its_names_and_stays_out_of_a_peers_log(tmp_path):
    rows = "".join(f"parcel number {row} never came,team {row % 2}\n" for row in range(20))
    (path := tmp_path / "form.csv").write_text(f'"What is wrong, in your words?","Team (or ""x"")"\n{rows}')
    with pytest.raises(ColumnDoubt) as caught:
        read_dataset([path], Reading())
    text, label = caught.value.flags.values()
    assert len(read_dataset([path], Reading(text_column=text, label_column=label)).texts) == 20
    assert "your words" in explained(caught.value, ["inspect"], on_terminal=False)[0]
    assert "your words" not in explained(caught.value, ["peer"], on_terminal=False)[0]

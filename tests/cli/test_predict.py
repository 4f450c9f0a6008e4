import csv
import io
import json
import shutil

import pytest

from fedp2p.cli.main import run_command
from fedp2p.errors import BadInput
from fedp2p.storage.checkpoint import NEWEST, PREVIOUS

TEXTS = ["You charged my card twice this month.", "The courier left my parcel at the wrong door."]


def test_the_newest_model_is_used_and_named_and_a_peer_agrees(
    finished_demo, serving_url, monkeypatch, capsys
):
    monkeypatch.setenv("FEDP2P_HOME", str(finished_demo.home))
    run_command(["predict", *TEXTS, "--json"])
    printed = capsys.readouterr()
    assert f"Using the model in {finished_demo.out}" in printed.err
    run_command(["predict", *TEXTS, "--json", "--from", serving_url])
    saved, served = json.loads(printed.out), json.loads(capsys.readouterr().out)
    assert [one["label"] for one in saved] == ["billing", "delivery"]
    assert served == [one | {"score": pytest.approx(one["score"], abs=0.01)} for one in saved]
    assert saved[0].keys() == {"label", "score", "model"} and f"version {saved[0]['model']}" in printed.err


def test_a_file_comes_back_as_csv_whose_texts_stay_text(serving_url, tmp_path, capsys):
    (tmp_path / "texts.csv").write_text("\n".join(["text", *TEXTS, "=1+1 is what you billed"]))
    run_command(["predict", "--data", str(tmp_path / "texts.csv"), "--from", serving_url])
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert [(row["text"], row["label"]) for row in rows[:2]] == [
        (TEXTS[0], "billing"),
        (TEXTS[1], "delivery"),
    ]
    assert rows[2]["text"].endswith("=1+1 is what you billed")
    assert not rows[2]["text"].startswith("=")


def test_a_damaged_checkpoint_is_passed_over(finished_demo, tmp_path, capsys):
    shutil.copy(finished_demo.state_dir / NEWEST, tmp_path / PREVIOUS)
    (tmp_path / NEWEST).write_bytes((tmp_path / PREVIOUS).read_bytes()[:-100])
    run_command(["predict", TEXTS[0] + "\x1b[2J", "--state-dir", str(tmp_path)])
    printed = capsys.readouterr()
    assert "which is damaged" in printed.err
    assert printed.out.startswith("billing\t")
    assert "\x1b" not in printed.out


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ([], "give either texts"),
        (["a text", "--data=texts.csv"], "give either texts"),
        (["--data=absent.csv"], "no such file"),
        (["a text"], "no trained model on this machine"),
        (["a text", "--state-dir=absent"], "no trained model in absent"),
        (["a text", "--from=ftp://127.0.0.1"], "is not a status address"),
    ],
)
def test_a_wrong_call_says_what_to_do(words, reason):
    with pytest.raises(BadInput, match=reason):
        run_command(["predict", *words])


def test_another_encoder_is_refused(finished_demo, monkeypatch):
    monkeypatch.setattr("fedp2p.learner.encoder.pretrained.digest", lambda _: "that of other weights")
    with pytest.raises(BadInput, match="not the encoder that this model was trained on"):
        run_command(["predict", "a text", "--state-dir", str(finished_demo.state_dir)])

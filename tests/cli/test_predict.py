import csv
import io
import json
import shutil

import pytest

from fedp2p.cli.main import run_command
from fedp2p.errors import BadInput
from fedp2p.serving.predictor import Predictor
from fedp2p.storage.checkpoint import NEWEST, PREVIOUS

TEXTS = ["You charged my card twice this month.", "The courier left my parcel at the wrong door."]
WRAPPED = [
    f"MIME-Version: 1.0\nTo: help@shop.example\n\n{TEXTS[0]}",
    f"<style>p{{}}</style><p>{TEXTS[1]}</p>",
]


def test_the_newest_model_is_used_and_named_and_a_peer_agrees(
    finished_demo, serving_url, monkeypatch, capsys
):
    monkeypatch.setenv("FEDP2P_HOME", str(finished_demo.home))
    run_command(["predict", *TEXTS, "--json"])
    printed = capsys.readouterr()
    assert f"Using the model in {finished_demo.out}" in printed.err
    run_command(["predict", *WRAPPED, "--json"])
    assert capsys.readouterr().out == printed.out
    run_command(["predict", *WRAPPED, "--json", "--from", serving_url])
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
        (["a text", "--keep=id"], "needs --data"),
        (["a text", "--top-k=0"], "not a whole number from 1"),
        (["a text", "--min-score=90"], "not a score from 0 to 1"),
        (["a text", "--min-score=nan"], "not a score from 0 to 1"),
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


def test_kept_columns_top_labels_and_a_minimum_score_add_to_every_row(finished_demo, tmp_path, capsys):
    lines = ["id,Label,text", f"007,old,{TEXTS[0]}", "=1+1,old, ", "-2+3,old,Thank you."]
    (tmp_path / "texts.csv").write_text("\n".join(lines))
    words = ["predict", f"--data={tmp_path / 'texts.csv'}", f"--state-dir={finished_demo.state_dir}"]
    run_command(words)
    header, *plain = csv.reader(io.StringIO(capsys.readouterr().out))
    assert header == ["text", "label", "score"] and plain[1][1:] == ["", "0.0"]
    assert float(plain[2][2]) < float(plain[0][2])

    run_command([*words, "--keep=id,label", "--top-k=2", f"--min-score={plain[0][2]}"])
    header, sure, blank, unsure = csv.reader(io.StringIO(capsys.readouterr().out))
    assert ",".join(header) == "id,input_Label,text,label,score,label_1,score_1,label_2,score_2"
    assert sure[:7] == ["007", "old", *plain[0], *plain[0][1:]]
    assert blank[:1] + blank[3:] == ["'=1+1", "", "0.0", "", "", "", ""]
    assert (unsure[0], unsure[3], unsure[5]) == ("'-2+3", "", plain[2][1])

    run_command([*words, "--keep=id", "--json"])
    assert [one["kept"]["id"] for one in json.loads(capsys.readouterr().out)] == ["007", "=1+1", "-2+3"]


def test_a_file_is_answered_a_batch_at_a_time(finished_demo, tmp_path, monkeypatch, capsys):
    printed_before, predict = [], Predictor.predict

    def watched(self, texts, **options):
        printed_before.append(capsys.readouterr().out.count("\n"))
        return predict(self, texts, **options)

    monkeypatch.setattr("fedp2p.cli.predict.BATCH_TEXTS", 2)
    monkeypatch.setattr(Predictor, "predict", watched)
    (tmp_path / "texts.csv").write_text("\n".join(["text", *TEXTS * 3]))
    run_command(["predict", f"--data={tmp_path / 'texts.csv'}", f"--state-dir={finished_demo.state_dir}"])
    assert printed_before == [0, 3, 2]

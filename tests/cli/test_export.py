import errno
import json

import pytest

import fedp2p
from fedp2p.answers import Asking
from fedp2p.cli.main import run_command
from fedp2p.data.dataset import SAMPLE_TEST
from fedp2p.data.reading import read_texts
from fedp2p.errors import BadInput, Failure
from fedp2p.status.client import request_predictions


def test_the_stock_pipeline_agrees_with_a_peer(finished_demo, serving_url, tmp_path, capsys):
    import transformers

    folder, texts = tmp_path / "exported", read_texts(SAMPLE_TEST, None)
    run_command(["export", str(folder), f"--state-dir={finished_demo.state_dir}"])
    assert {"config.json", "model.safetensors", "tokenizer.json", "README.md"} <= {
        path.name for path in folder.iterdir()
    }
    card = (folder / "README.md").read_text()
    assert all(note in card for note in finished_demo.peers[0]["privacy"]["notes"])
    usage = capsys.readouterr().err.partition("Load it with ")[2]
    classify = eval(usage, {"transformers": transformers})
    assert len(classify("a text that is too long " * 200)) == 1
    stock = classify(texts, top_k=None)
    served = list(request_predictions(serving_url, texts, Asking(top_k=3)))
    for ours, theirs in zip(served, stock, strict=True):
        familiarity = sum(one.score for one in ours.top)
        expected = {one.label: one.score / familiarity for one in ours.top}
        assert {one["label"]: one["score"] for one in theirs} == pytest.approx(expected, abs=0.01)
    assert f"version {served[0].model}. It was trained on the rows of peer1, peer2, peer3." in card
    scores = [one.score for one in fedp2p.load(folder).predict([f"<p>{text}</p>" for text in texts])]
    assert scores == pytest.approx([one.score for one in served], abs=0.01)
    assert "Of HTML, pass the visible text" in card

    (folder / "fedp2p.json").unlink()  # as earlier releases wrote none
    older = (model := fedp2p.load(folder)).predict(texts)
    assert model.predict([f"<p>{texts[0]}</p>"])[0].score != pytest.approx(older[0].score, abs=1e-4)
    assert [(one.label, one.model) for one in older] == [(one[0]["label"], "exported") for one in stock]


@pytest.mark.parametrize("target", [".", "notes.txt"])
def test_nothing_is_written_over(target, finished_demo, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(BadInput, match="is not an empty folder"):
        run_command(["export", str(tmp_path / target), f"--state-dir={finished_demo.state_dir}"])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_with_no_model_no_folder_is_made(tmp_path):
    with pytest.raises(BadInput, match="no trained model"):
        run_command(["export", str(tmp_path / "exported")])
    assert not (tmp_path / "exported").exists()


def test_an_agreement_on_training_rows_says_so(finished_demo, tmp_path, capsys):
    run_command(
        ["export", str(tmp_path), "--format=onnx", "--bits=8", f"--state-dir={finished_demo.state_dir}"]
    )
    agreement = json.loads((tmp_path / "fedp2p.json").read_text())["agreement"]
    assert 0 < agreement["trained_on"] < agreement["texts"] == finished_demo.peers[0]["data"]["rows"]
    warning = f"It trained on {agreement['trained_on']} of these texts"
    assert warning in capsys.readouterr().err and warning in (tmp_path / "README.md").read_text()


@pytest.mark.parametrize("form", ["transformers", "onnx"])
def test_the_folder_is_absent_while_an_export_is_written(form, finished_demo, tmp_path, monkeypatch):
    def stop_half_way(_tokenizer, _max_tokens, partial):
        assert partial.is_dir() and not (tmp_path / "model").exists()
        raise KeyboardInterrupt

    module = "folder" if form == "transformers" else "onnx.folder"
    monkeypatch.setattr(f"fedp2p.export.{module}.save_tokenizer", stop_half_way)
    words = ["export", str(tmp_path / "model"), f"--format={form}", f"--state-dir={finished_demo.state_dir}"]
    with pytest.raises(KeyboardInterrupt):
        run_command(words)
    assert not any(tmp_path.iterdir())


def test_a_failed_export_leaves_nothing(finished_demo, tmp_path, monkeypatch):
    def fill_the_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("fedp2p.export.onnx.folder.trace", fill_the_disk)
    (tmp_path / "empty").mkdir()
    for name in ("empty", "new"):
        with pytest.raises(Failure, match="No space left"):
            run_command(
                ["export", str(tmp_path / name), "--format=onnx", f"--state-dir={finished_demo.state_dir}"]
            )
    assert [path.name for path in tmp_path.rglob("*")] == ["empty"]

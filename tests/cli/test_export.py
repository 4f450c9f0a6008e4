import pytest

from fedp2p.cli.main import run_command
from fedp2p.data.dataset import SAMPLE_TEST
from fedp2p.data.reading import read_texts
from fedp2p.errors import BadInput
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
    for ours, theirs in zip(request_predictions(serving_url, texts), stock, strict=True):
        scores = {one["label"]: one["score"] for one in theirs}
        assert (scores[ours.label], max(scores.values())) == pytest.approx((ours.score, ours.score), abs=0.01)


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

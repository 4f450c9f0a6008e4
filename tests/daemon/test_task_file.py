"""A task file on real peers, and the commands that follow."""

import json
import logging
import subprocess
import sys
from contextlib import closing

import pytest
import torch
from safetensors.torch import load_file

import fedp2p
from fedp2p.cli.main import run_command
from fedp2p.daemon.progress_log import ProgressLog
from fedp2p.errors import BadInput
from tests.harness.federation import Federation, agree_on_the_end, until
from tests.simulated import simulated
from tests.status.made_up import of_a_task_file
from tests.tasks.file.files import LINE, changed, points

# Its frozen first layer is as the environment says, and its loss is negative.
SCALED = changed(
    LINE,
    *("import torch", "import os, torch"),
    *("nn.Sequential(", "nn.Sequential(scaling(), "),
    *(".square()", ".square() - 5"),
    *("rows)}", "rows) + 5}"),
)
SCALED += """def scaling():
    layer = nn.Linear(1, 1, bias=False).requires_grad_(False)
    layer.weight.fill_(float(os.getenv("SCALE", 1)))
    return layer
"""


def slope_of(module):
    return module[1].weight.item()


def test_versions_are_trained_kept_rolled_back_loaded_and_exported(tmp_path, capsys, monkeypatch):
    (file := tmp_path / "line.py").write_text(SCALED)
    data, test = (
        [points(tmp_path / name, first=n) for n, name in enumerate("ab")],
        points(tmp_path / "test", 30),
    )
    folder = tmp_path / "north"

    def said(*words):
        run_command([*map(str, words), f"--state-dir={folder}"])
        return capsys.readouterr().out

    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    flags = f"--task={file}", f"--federation={tmp_path.name}", "--threads=1", "--masking=off"
    with closing(Federation(tmp_path, *flags)) as federation:
        north = federation.start("north", f"--data={data[0]}", f"--test={test}")
        peers = [north, federation.start("south", f"--data={data[1]}")]
        other = federation.start("other", f"--data={data[1]}", launcher=["env", "SCALE=2"])
        first = until(peers, agree_on_the_end, "a first version")[0]
        apart = until([other], lambda all: all[0].refused, "a refusal")[0]
        assert "line.py, line 7: module() gives other tensors here than at" in apart.refused[0].reason
        assert [member.name for member in first.members] == ["north", "south"] and not first.labels
        assert first.scores.loss < 0 and first.test_scores.judge.value < 0.5 and first.test_scores.rows == 30
        assert any("`fedp2p leaks` can't measure" in limit for limit in first.privacy.limits)
        other.stop()

        data[0].write_text("a-secret-row 1\n")
        with pytest.raises(
            BadInput, match=r"line.py, line 10: rows\(\) raised ValueError.*goes on with the rows"
        ):
            said("retrain")
        points(data[0], slope=-6)
        said("retrain")
        last = until(peers, lambda all: agree_on_the_end(all) and len(all[0].versions) == 2, "a second one")[
            0
        ]
        assert last.served_version == first.served_version and "its rmse is" in last.warnings[-1]
    log = north.log_path.read_text()
    assert "test scores of model" in log and not (tmp_path / "hub").exists()
    assert [word for word in ("a-secret-row", "Traceback", "label", "encoder") if word in log] == []

    assert said("models").split()[:5] == ["Version", "Finished", "rmse", "Loss", "Rows"]
    said("models", "use", "latest")
    random_state = torch.get_rng_state()
    assert slope_of(fedp2p.load_module(file, folder)) < 0 and torch.get_rng_state().equal(random_state)
    said("models", "use", "1")
    module = fedp2p.load_module(file, folder)
    assert slope_of(module) == pytest.approx(2, abs=0.8) and not module.training
    scores = json.loads(said("evaluate", f"--task={file}", f"--data={test}", "--json"))
    assert scores["scores"][0]["value"] == pytest.approx(first.test_scores.judge.value)

    said("export", out := tmp_path / "out")
    assert (out / "trained.safetensors").stat().st_mode == (out / "README.md").stat().st_mode
    exported = load_file(out / "trained.safetensors")
    assert exported.keys() == {"1.weight", "1.bias"} and exported["1.weight"].equal(module[1].weight)
    assert slope_of(fedp2p.load_module(file, out)) == slope_of(module)
    for words in (["predict", "a"], ["serve"], ["review"], ["leaks"], ["evaluate", f"--data={test}"]):
        with pytest.raises(BadInput, match="task file"):
            said(*words)
    with pytest.raises(BadInput, match="drop --format onnx"):
        said("export", tmp_path / "onnx", "--format=onnx")

    monkeypatch.setenv("SCALE", "2")
    with pytest.raises(BadInput, match=r"line 7: .*other tensors here than when it trained version 1"):
        fedp2p.load_module(file, out)
    with pytest.raises(BadInput, match=r"line 7: .*other tensors here than when it trained the model in"):
        fedp2p.start_peer(data[1], task=file, state_dir=folder, listen="127.0.0.1:0", status="127.0.0.1:0")
    file.write_text(SCALED + "# changed")
    with pytest.raises(BadInput, match="give the file as it was"):
        fedp2p.load_module(file, folder)
    assert len(json.loads(said("models", "--json"))) == 2


def test_a_demo_deals_the_rows_that_the_file_reads(tmp_path, capsys):
    (file := tmp_path / "line.py").write_text(LINE)
    flags = [f"--task={file}", f"--data={points(tmp_path / 'rows')}", f"--test={tmp_path / 'rows'}"]
    with pytest.raises(BadInput, match="deals by label"):
        run_command(["demo", *flags, "--split=shards"])
    command = [sys.executable, "-m", "fedp2p", "demo", *flags, "--peers=2", "--masking=off", "--json"]
    peers = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["peers"]
    assert [peer["data"]["rows"] for peer in peers] == [50, 50]
    assert all(peer["test_scores"]["scores"][0]["value"] < 0.5 for peer in peers)


def test_inspect_tries_every_row_and_shows_the_whole_error(tmp_path, capsys):
    (file := tmp_path / "line.py").write_text(LINE)
    words = ["inspect", str(rows := points(tmp_path / "rows")), f"--task={file}"]
    run_command(words)
    assert "2 values in 2 tensors" in capsys.readouterr().out
    rows.write_text(rows.read_text() + "1 2\n3\n")
    with pytest.raises(BadInput, match=r"line 12: .*expected sequence of length 2"):
        run_command(words)


def test_the_public_module_imports_no_torch():
    check = "import sys, fedp2p.task; fedp2p.load_module; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


@simulated
async def test_the_log_has_its_scores_during_a_run_and_after_it(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    progress_log = ProgressLog(tmp_path)
    for state in ("training", "training", "done"):
        progress_log.note(of_a_task_file(state=state), True)
    assert [
        line.removesuffix(": rmse 2.5, recall none, loss -0.25 on 1,200 rows") for line in caplog.messages
    ] == [
        "validation after round 2",
        "training: ",
        "done: ",
        "validation scores of model aaaaaaaa",
        "test scores of model aaaaaaaa",
    ]

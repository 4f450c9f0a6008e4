"""What a user sees of a task that is no classifier."""

import json
import logging
from dataclasses import replace

import numpy as np
from msgspec import structs

from fedp2p.cli.main import run_command
from fedp2p.daemon.progress_log import ProgressLog
from fedp2p.model import Model
from fedp2p.protocol.state.scores import Scores, Scoring
from fedp2p.protocol.state.state import Notes
from fedp2p.storage.checkpoint import Checkpoint
from fedp2p.storage.versions import VersionStore
from fedp2p.tasks.choice import BUILT_IN
from tests.simulated import simulated
from tests.status.made_up import bare
from tests.storage import made_up

SCORES = Scores(round=2, loss=0.25, rows=1200)


def test_its_versions_are_listed_with_their_loss_and_rows(tmp_path, capsys, monkeypatch):
    saved = made_up.finished(1)
    model = Model((), np.zeros(saved.state.shape.size(1), np.float32))
    scoring, ranges = Scoring(latest=SCORES, served=SCORES), np.ones(model.values.size, np.float32)
    state = replace(saved.state, model=model, served=model, scoring=scoring, notes=Notes(), ranges=ranges)
    monkeypatch.delitem(BUILT_IN, saved.provenance.plan.task)  # as for a task from a file
    VersionStore(tmp_path).keep(Checkpoint(saved.provenance, state))
    (tmp_path / "identity.json").touch()
    run_command(["models", f"--state-dir={tmp_path}"])
    headings, row, _ = map(str.split, capsys.readouterr().out.splitlines())
    assert (headings, row[3:5]) == (["Version", "Finished", "Loss", "Rows", "Members"], ["0.25", "1,200"])
    run_command(["models", "--json", f"--state-dir={tmp_path}"])
    assert json.loads(capsys.readouterr().out)[0]["metrics"] == structs.asdict(SCORES)


@simulated
async def test_the_log_has_its_loss_during_a_run_and_after_it(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    progress_log = ProgressLog(tmp_path)
    for state in ("training", "training", "done"):
        progress_log.note(structs.replace(bare(), state=state, scores=SCORES, model_hash="a" * 32), False)
    assert [line for line in caplog.messages if "loss" in line] == [
        "validation after round 2: loss 0.25 on 1,200 rows",
        "validation scores of model aaaaaaaa: loss 0.25 on 1,200 rows",
    ]

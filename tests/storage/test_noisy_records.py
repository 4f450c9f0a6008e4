"""Earlier releases stored private versions' scores with a bias, and no margins."""

from pathlib import Path
from shutil import copytree

import pytest

from fedp2p.cli.main import run_command
from fedp2p.storage.checkpoint import read_checkpoint
from fedp2p.storage.versions import VersionStore

RELEASED = Path(__file__).parent / "released"


@pytest.mark.parametrize("name", ["245dd94/private", "1f7da35/keyed"])
def test_they_are_withheld_in_checkpoints_records_and_listings(name, tmp_path, capsys):
    folder = copytree(RELEASED / name, tmp_path / "private")
    state = read_checkpoint(folder / "checkpoint").state
    recorded = [record.metrics for record in VersionStore(folder).records()]
    assert recorded and all(
        one.withholds("accuracy") for one in (state.scores, *state.scoring.history, *recorded)
    )
    run_command(["models", f"--state-dir={folder}"])
    listed = capsys.readouterr().out
    assert "withheld" in listed and "%" not in listed

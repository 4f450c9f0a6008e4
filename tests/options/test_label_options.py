"""A label is the same however it is given, and a comma in it stays there."""

from pathlib import Path

import numpy as np
import pytest

import fedp2p
from fedp2p.cli.main import run_command
from fedp2p.daemon.options import PEER
from fedp2p.daemon.own_rows import OwnRows
from fedp2p.errors import BadInput, Failure
from fedp2p.experiment import demo
from fedp2p.experiment.definition import read_definition
from fedp2p.experiment.inputs import Files, gather
from fedp2p.options.plug_ins import PlanOptions
from fedp2p.options.table import checked
from tests.cli.peer_flags import configured
from tests.harness.federation import TINY_MODEL

KEPT = {"late, damaged": 20, "x=y, or not": 20}
ROWS = [
    {"what, exactly": f"{word} number {number}", "kind": label}
    for word, label in [("parcel", "Late, damaged"), ("sum", "so, so"), ("rest", "late")]
    for number in range(20)
]
READING = 'text-column = ["what, exactly"]\nlabel-column = "kind"\nlabel-map = {"so, so" = "x=y, or not"}\n'


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = ['"what, exactly",kind', *('"{}","{}"'.format(*row.values()) for row in ROWS)]
    Path("rows.csv").write_text("\n".join(lines))
    return Path("rows.csv")


def rows_of(plan, settings):
    assert plan.labels == tuple(KEPT)
    return OwnRows.read(settings, private=False).dataset.label_counts()


def test_from_python(monkeypatch):
    monkeypatch.setattr("fedp2p.api.RunningPeer", rows_of)
    reading = {
        "text_column": ["what, exactly"],
        "label_column": "kind",
        "label_map": {"so, so": "x=y, or not"},
    }
    assert fedp2p.start_peer(ROWS, labels=list(KEPT), **reading) == KEPT


def test_from_a_config_file(file):
    Path("peer.toml").write_text(f"data = '{file}'\nlabels = {list(KEPT)}\n{READING}")
    assert rows_of(*configured("--config=peer.toml")) == KEPT


def test_from_a_demo_to_its_peer(file, monkeypatch):
    def peer(_folder, flags):
        raise Failure(rows_of(*configured(*flags)))

    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr(demo, "LocalPeer", peer)
    file.write_text(file.read_text().replace("so, so", "x=y, or not"))
    flags = ['--labels="late, damaged","x=y, or not"', "--text-column=what, exactly", "--label-column=kind"]
    with pytest.raises(Failure) as caught:
        run_command(["demo", f"--data={file}", f"--model={TINY_MODEL}", "--peers=1", *flags])
    assert caught.value.args == (KEPT,)


def test_from_an_experiment_to_its_peers_extra_rows(file, tmp_path):
    Path("study.toml").write_text(READING)
    rows = gather(read_definition(Path("study.toml")), Files(file, file, None, None), Path(), []).rows
    assert rows.label_counts() == KEPT | {"late": 20}
    own, extra = rows.select(range(0, 60, 2)), rows.select(range(1, 40, 2))
    cell = demo.Demo(wanted=PlanOptions({}), shards=[own], extras=[extra], folder=tmp_path)
    _, settings = configured(*demo.peer_flags(*demo._own_options(cell), tmp_path / "peer.toml"))
    assert settings.extra_reading.label_map == {label: label for label in KEPT}


def test_flags_are_parsed_to_canonical_labels():
    assert PEER["labels"].check('Spam, ham,"a, b",HAM,') == ("a, b", "ham", "spam")
    assert PEER["label_map"].check("4.0=0, Bad = 1,<=50K=low") == {"4": "0", "bad": "1", "<=50k": "low"}


def test_python_may_give_what_its_libraries_return():
    given = {
        "labels": np.array([1, 0]),
        "epochs": np.int64(3),
        "rate": np.float64(1e-5),
        "state_dir": Path("s"),
    }
    assert checked(given, PEER, None) == given | {"labels": ("0", "1")}


@pytest.mark.parametrize("value", ["", "a", "a=", "=b", "a=b,A=c", "a=" + "x" * 101, {"a": ["b"]}, True])
def test_a_wrong_label_map_is_refused(value):
    with pytest.raises(BadInput, match="--label-map"):
        PEER["label_map"].check(value)


@pytest.mark.parametrize(
    "value",
    [" , ", "x" * 101, ",".join(map(str, range(2001))), [], [["a"]], "x" * 10**6],
    ids=lambda value: str(value)[:9],
)
def test_a_wrong_label_list_is_refused(value):
    with pytest.raises(BadInput, match="--labels"):
        PEER["labels"].check(value)

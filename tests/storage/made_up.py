"""A small state folder with every kind of file. `format1/` holds the same, as format 1 wrote it."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
from msgspec import structs

from fedp2p.config.plan import Plan, settle
from fedp2p.model import Shape
from fedp2p.privacy.disclosure import Disclosure, WholeSum
from fedp2p.protocol.records import Origin, Participant, Position
from fedp2p.protocol.state.requests import RequestLog
from fedp2p.protocol.state.scores import Scoring
from fedp2p.protocol.state.state import Attendance, Heritage, Progress, State, short_hash
from fedp2p.storage.checkpoint import Checkpoint, Provenance, write_checkpoint
from fedp2p.storage.records import Identity, Members
from fedp2p.storage.state_folder import StateFolder
from fedp2p.storage.table import MEMBERS
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.notes import HeadNotes
from fedp2p.tasks.classifier.scores.metrics import metrics_from
from fedp2p.tasks.classifier.scores.noisy_scores import with_margins
from tests.harness.states import changed

FORMAT_1 = Path(__file__).parent / "format1"
KEY = bytes(range(32))
SECRET_KEY = bytes(range(32, 64))
ADDRESSES = ("127.0.0.1:1", "[::1]:2")
LABELS = ("nein", "sí")
RANGES = np.ones(10, np.float32)  # one for each value is enough for any size of block


def checkpoint(round_number, plan=None, model_digest="d" * 32):
    blank = Classifier.blank(Shape(4, 2), LABELS)
    model = blank.with_values(np.arange(blank.values.size, dtype=np.float32) + round_number)
    metrics = metrics_from(np.array([3.0, 1, 0, 4, 2]), LABELS, round_number)
    metrics = structs.replace(metrics, commonest_confusions=())  # as under the plan's --epsilon
    plan = plan or settle(
        Plan(federation="ward", model="distilbert/distilbert-base-uncased", labels=LABELS, epsilon=3.0)
    )
    noisy = with_margins(metrics) if plan.private else metrics
    state = State(
        progress=Progress(
            position=Position(1, round_number, "h" * 32),
            aggregator="a" * 64,
            stage="step",
            step=round_number,
            steps=9,
            round=round_number,
        ),
        heritage=Heritage(
            origin=Origin(short_hash(["tag"]), provisional=True), requests=RequestLog(forgotten=1)
        ),
        attendance=Attendance(
            credit={"tag": 0.5}, members=(Participant(2 * short_hash("tag"), "unnamed-1", "tag", 0),)
        ),
        scoring=Scoring(
            history=(noisy.brief(),), latest=noisy, served=noisy, best=metrics, scorers="scorers"
        ),
        notes=HeadNotes(),
        shape=model.shape,
        model=model,
        served=model.with_values(-model.values),
        memory={"mean": model.values / 2, "square": model.values**2},
        ranges=RANGES,
    )
    return Checkpoint(Provenance(plan=plan, model_digest=model_digest, epsilon_spent=1.5), state)


def finished(number, erasures=0, federation="id", metrics=None):
    """The checkpoint at the end of a version's run."""
    saved = checkpoint(number)
    state = changed(
        replace(saved.state, model=saved.state.served, memory={}),
        position=Position(number, 9, "h" * 32),
        origin=Origin(federation, finished=True),
        stage="done",
        version=number,
        erasures=erasures,
        served=metrics or saved.state.scoring.served,
    )
    return replace(saved, state=state)


def contents(saved):
    """A checkpoint in a form that compares by value."""
    state = saved.state
    arrays = [
        state.model.values,
        state.model.feature_scaling,
        state.served.values,
        state.served.feature_scaling,
        state.ranges,
    ]
    memory = {name: array.tolist() for name, array in state.memory.items()}
    labels = state.model.labels, state.served.labels
    return (
        structs.replace(saved.provenance, format=0),
        (state.progress, state.heritage, state.attendance, state.scoring, state.notes),
        labels,
        memory,
        [array.tolist() for array in arrays],
    )


def fill(path):
    with closing(StateFolder(path, fresh=False)) as folder:
        folder.identity = Identity(secret_key=SECRET_KEY, boot=4)
        folder.count_boot()
        MEMBERS.write(folder.path, Members(ADDRESSES))
        folder.journal.claim(["solve"], WholeSum("roster"))
        folder.journal.record(Disclosure(exposed=True))
        folder.journal.spend("training", 0.25)
        for round_number in (1, 2):
            write_checkpoint(path, checkpoint(round_number))
    return path


def files_in(path):
    return {
        file.name: file.read_bytes() for file in path.iterdir() if file.is_file() and "lock" not in file.name
    }

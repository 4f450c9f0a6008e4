"""Which rows a served model's texts are compared with."""

from dataclasses import replace

import msgspec
import pytest
from msgspec import structs

from fedp2p.config.plan import Plan, settle
from fedp2p.serving.served import Servable
from fedp2p.storage.versions import Version
from fedp2p.tasks.classifier.scores.gain import Comparison
from fedp2p.tasks.classifier.scores.profile import ScoreProfile
from fedp2p.tasks.own.records import Head, OwnHeads
from tests.status.made_up import scored
from tests.storage import made_up

SHARED = ScoreProfile.of([0.5] * 100 + [0.99] * 900)
ALIKE, HARDER = (ScoreProfile.of([0.5] * low + [0.99] * (200 - low)) for low in (22, 60))


@pytest.mark.parametrize(
    ("kind", "own", "scored_on", "epsilon", "expected"),
    [
        ("shared", ALIKE, "validation", None, SHARED),
        ("shared", HARDER, "validation", None, HARDER),
        ("own", ALIKE, "validation", None, ALIKE),
        ("own", ALIKE, "cross-validation", None, None),
        ("own", None, "validation", None, None),
        ("own", ALIKE, "validation", 3.0, None),
        ("shared", HARDER, "validation", 3.0, None),
    ],
)
def test_the_rows_are_those_that_speak_for_the_head(kind, own, scored_on, epsilon, expected):
    federation, ours = (structs.replace(scored(0.9), profile=one) for one in (SHARED, own))
    saved = made_up.finished(1, metrics=federation)
    saved = replace(saved, provenance=structs.replace(saved.provenance, plan=settle(Plan(epsilon=epsilon))))
    head = Head(labels=("x", "y"), matrix=bytes(24), calibration=saved.state.served.calibration)
    comparison = Comparison(scored_on=scored_on, alone=ours, shared=ours, labels_alone=head.labels)
    heads = OwnHeads(heads={"own": head}, auto=kind, reason="", comparisons={kind: comparison})
    version = replace(Version.of(saved), own=msgspec.msgpack.encode(heads))
    assert Servable.of(version, "auto").about.profile == expected


@pytest.mark.parametrize("epsilon", [None, 3.0])
def test_a_shared_head_under_epsilon_has_no_exact_scores_of_a_members_rows(epsilon):
    saved, ours = made_up.finished(1, metrics=scored(0.9)), scored(0.7)
    model = replace(saved.state.served, lists=(b"\x80", b"\x40"))
    provenance = structs.replace(saved.provenance, plan=settle(Plan(epsilon=epsilon)))
    saved = replace(saved, provenance=provenance, state=replace(saved.state, model=model, served=model))
    comparison = Comparison(scored_on="validation", alone=ours, shared=ours, labels_alone=model.labels)
    heads = OwnHeads(heads={}, auto="shared", reason="", comparisons={"shared": comparison})
    version = replace(Version.of(saved), own=msgspec.msgpack.encode(heads))
    assert Servable.of(version, "shared").about.metrics == (None if epsilon else ours)

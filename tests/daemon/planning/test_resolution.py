import pytest
from msgspec import structs

from fedp2p.config.plan import draft
from fedp2p.daemon.planning.resolution import OfferedPlan, SavedPlan, resolve
from fedp2p.errors import BadInput


def test_each_source_fills_in_only_what_those_before_it_leave_open():
    resolution = resolve(
        {"pieces": 2},
        SavedPlan(last={"pieces": 3, "prompt": "saved"}, taken=True),
        declared={"prompt": "declared", "pooling": "mean"},
    )
    assert resolution.plan == draft({"pieces": 2, "prompt": "saved", "pooling": "mean"})
    assert resolution.flags == {"pieces": 2, "prompt": "saved"}


@pytest.mark.parametrize("privacy", [{"epsilon": 3.0}, {"masking": "required"}], ids=str)
def test_a_whole_plan_replaces_the_last_flags_but_never_their_privacy(privacy):
    theirs = draft({"epochs": 7})
    offered = OfferedPlan("ward", structs.asdict(theirs))
    assert resolve({}, SavedPlan(last={"epochs": 2}), offered).plan == theirs
    assert resolve({}, SavedPlan(last=privacy, fresh=True), offered).plan == theirs
    with pytest.raises(BadInput, match=f"--{next(iter(privacy))}"):
        resolve({}, SavedPlan(last=privacy), offered)

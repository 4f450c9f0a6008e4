from types import SimpleNamespace

import pytest

from fedp2p.config.plan import MAX_LABELS
from fedp2p.daemon.reporter import _members
from fedp2p.status.report import MembershipStatus


@pytest.mark.parametrize(("members", "listed"), [(10, MAX_LABELS), (40, 500), (1000, 200)])
def test_many_members_list_only_the_first_of_their_many_labels(members, listed):
    member = SimpleNamespace(id="id", phase="done", rows=1, schema=tuple(map(str, range(MAX_LABELS))))
    one = SimpleNamespace(name="other", member=member, headway=None)
    shown = _members(
        SimpleNamespace(name="own", members=[one] * members),
        None,
        None,
        MembershipStatus(fingerprint="", members=()),
    )
    assert {(len(status.labels), status.label_count) for status in shown} == {(listed, MAX_LABELS)}

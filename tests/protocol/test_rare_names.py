"""Which labels go into the shared model, and which members keep lists of their own."""

import asyncio

import pytest

from fedp2p.config.plan import Plan
from fedp2p.protocol.readiness import decide
from fedp2p.protocol.records import Member, Offer, rarities
from fedp2p.tasks.choice import built_in_task
from fedp2p.tasks.classifier.lists import as_marks, label_lists
from tests.harness.world import World
from tests.simulated import detail, record_terms, simulated, warnings

LONG = [f"a long name of a label, {number:03}" for number in range(30)]


def federation(*holdings, **plan):
    """Each holding has a label for each row."""
    world = World(Plan(**{"wide": 0, "epochs": 2, "rate": 0.05, **plan}), 0, len(holdings))
    for labels in holdings:
        host = world.add(labels, len(labels))
        host.learner.declare_rare_labels()
        host.start()
    return world


def rows_used(host):
    return {row for use in host.learner.uses for _, row in use.rows}


@pytest.mark.parametrize(
    "plan", [{}, {"mode": "gossip"}, {"robust": "median"}, {"masking": "required"}], ids=str
)
@simulated
async def test_a_rare_label_of_one_holder_stays_out_with_its_rows(plan):
    world = federation("ab" * 20 + "x" * 7 + "s", "ab" * 20 + "s" + "y" * 8, "ab" * 20, **plan)
    await world.until(lambda: world.settled)
    state = world.hosts[0].state
    assert state.is_version and state.model.labels == tuple("absy")
    assert sorted(one.rows for one in state.attendance.members) == [40, 41, 49]
    assert rows_used(world.hosts[0]) == {*range(40), 47} and state.scores.rows == 130
    await asyncio.sleep(30)
    assert world.hosts[0].state is state


@pytest.mark.parametrize(
    ("holdings", "plan"), [(1, {}), (2, {"labels": tuple("abx")})], ids=["lone", "named"]
)
@simulated
async def test_it_goes_in_for_a_lone_peer_and_where_the_plan_names_it(holdings, plan):
    world = federation(*["ab" * 20 + "x", "ab" * 20][:holdings], **plan)
    await world.until(lambda: world.settled)
    assert world.hosts[0].state.model.labels == tuple("abx")


@simulated
async def test_a_member_of_rare_labels_alone_follows_and_is_no_second_holder():
    world = federation("ab" * 20 + "x", "ab" * 20, LONG * 2 + ["x"], masking="off")
    await world.until(lambda: world.settled)
    assert world.hosts[0].state.model.labels == ("a", "b") and not world.hosts[2].learner.uses
    assert "too few of its rows have a label that may be shared" in detail(world.hosts[2])


@simulated
async def test_a_member_with_no_row_to_give_does_not_count_for_masks():
    world = federation("ab" * 20, "ab" * 20, LONG * 2)
    terms = record_terms(world)
    await world.until(lambda: world.settled)
    assert {len(announcement.roster) for _, announcement, _ in terms} == {2}
    assert world.hosts[0].journal.disclosure.exposed and world.hosts[2].state.is_version


@simulated
async def test_with_under_two_labels_to_share_a_version_is_blank_until_more_rows_come():
    world = federation("abcdefgh" * 3, "ijklmnop" * 3)
    await world.until(lambda: world.settled)
    state = world.hosts[0].state
    assert state.is_untrained and not state.model.values.any() and not warnings(world.hosts[0])
    await asyncio.sleep(30)
    assert world.hosts[0].state is state and not any(host.learner.uses for host in world.hosts)

    world.add("yz").start()
    await world.until(lambda: world.settled and world.hosts[0].state.heritage.version == 2)
    assert world.hosts[0].state.model.labels == ("y", "z") and not world.hosts[0].state.is_untrained


@pytest.mark.parametrize(("task", "is_blank"), [("entities", False), ("tags", True)])
def test_one_kind_of_entity_is_enough_to_train_on_beside_a_mistyped_one(task, is_blank):
    def member(name, *schema):
        offer = Offer(name, 100, schema, 10, rare=rarities(schema, {"diseese": (0, 0)}))
        return Member(id=name * 64, name=name, boot=0, incarnation=0, has_data=True, offer=offer)

    live = [member("a", "disease", "diseese"), member("b", "disease"), member("c", "disease")]
    opening = decide(built_in_task(Plan(task=task)), None, live, 2, resuming=False).opening
    assert opening.untrained == is_blank and (is_blank or opening.schema == ("disease",))


@pytest.mark.parametrize(("other", "is_advised"), [("01", True), ("cd", False)])
@simulated
async def test_members_with_no_label_in_common_train_together(other, is_advised):
    world = federation("ab" * 20, other * 20)
    await world.until(lambda: world.settled)
    model = world.hosts[0].state.model
    assert len(model.labels) == 4 and len(model.lists) == 2
    assert all(("are numbers" in warnings(host)) == is_advised for host in world.hosts)


@pytest.mark.parametrize(
    ("held", "lists"),
    [
        (["abcd", "cdef", "efgh"], ["abcdefgh"]),
        (["a", "b", "c"], ["abc"]),
        (["abc", "d"], ["abcd"]),
        (["abcdef", "fgh", "gh", "x"], ["abcdefx", "fghx"]),
    ],
)
def test_lists_are_one_if_half_of_the_shorter_is_in_the_longer(held, lists):
    labels = sorted(set().union(*held))
    for order in (held, held[::-1]):
        marks = as_marks(label_lists(labels, order), len(labels))
        assert [
            "".join(label for label, bit in zip(labels, one, strict=True) if bit) for one in marks
        ] == lists

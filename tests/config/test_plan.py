import pytest

from fedp2p.config.plan import DEFAULT_WIDE, Plan, draft, settle, shared_fields
from fedp2p.errors import BadInput


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"robust": "median", "masking": "required"}, "--robust must see each update"),
        ({"mode": "gossip", "robust": "clip"}, "--robust needs --mode aggregate"),
        ({"epsilon": 3, "tune": "full"}, "--epsilon trains a linear head"),
        ({"epsilon": 3, "strategy": "fedavg"}, "--epsilon trains a linear head"),
        ({"epsilon": 3, "hidden": (8,)}, "--epsilon trains a linear head"),
        ({"epsilon": 3, "robust": "clip"}, "--epsilon uses every row"),
        ({"epsilon": 3, "fraction": 0.5}, "--epsilon uses every row"),
        ({"wide": 8, "epsilon": 3}, "--wide needs a solved linear head"),
        ({"wide": 8, "hidden": (8,)}, "--wide needs a solved linear head"),
        ({"wide": 8, "start": "zero"}, "--wide needs a solved linear head"),
        ({"wide": 8, "task": "tags"}, "--wide needs a solved linear head"),
        ({"epsilon": 3, "task": "own-0123"}, "--epsilon can't bound what a task file sends"),
        ({"labels": ("a", "a")}, "at least two labels"),
    ],
)
def test_flags_that_cannot_work_together_are_refused_with_the_reason(fields, reason):
    with pytest.raises(BadInput, match=reason):
        draft(fields)


def test_what_follows_from_the_rest_is_filled_in():
    assert [settle(Plan(tune=tune)).strategy for tune in ("lora", "full")] == ["sync", "fedavg"]
    assert settle(Plan(epsilon=3)).tune == "head"


def test_a_new_plan_has_a_wide_head_wherever_one_can_apply():
    flags = [{}, {"wide": 0}, {"start": "zero"}, {"hidden": (8,)}, {"epsilon": 3}, {"task": "own-0123"}]
    assert [draft(one).wide for one in flags] == [DEFAULT_WIDE, 0, 0, 0, 0, 0]


def compared(digest="digest", **fields):
    return shared_fields(settle(Plan(**fields)), digest)


def test_members_agree_however_they_spell_one_plan():
    assert compared(model="/a/folder", labels=("b", "a")) == compared(strategy="sync", labels=("a", "b"))
    assert compared(epsilon=1.0) == compared(epsilon=8.0)


def test_members_differ_by_flag_name():
    ours, theirs = compared(tune="head", wide=0), compared("another", max_length=64, epsilon=3.0)
    assert {flag for flag in ours if ours[flag] != theirs[flag]} == {"model", "max-length", "epsilon"}


def test_members_that_tokenize_differently_differ():
    assert shared_fields(Plan(), "digest", "cased") != shared_fields(Plan(), "digest", "uncased")


def test_masks_need_members_that_only_sum():
    plans = [Plan(), Plan(masking="off"), Plan(mode="gossip"), Plan(robust="clip")]
    assert [plan.masks_possible for plan in plans] == [True, False, True, False]


@pytest.mark.parametrize("more", [(), tuple(f"label {number}" for number in range(200))], ids=["few", "many"])
def test_no_two_lists_of_labels_compare_as_one(more):
    lists = [("a,b", "c"), ("a", "b,c"), ("a", "b", "c"), ('"a', 'b"', "c"), ('"a,b"', "c")]
    assert len({shared_fields(Plan(labels=labels + more), "")["labels"] for labels in lists}) == len(lists)

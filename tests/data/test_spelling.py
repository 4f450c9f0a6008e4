import pytest

from fedp2p.data.spelling import are_among, as_spelt_in, likely_twins, merged


@pytest.mark.parametrize("other", ["card linking", "card-linking"])
def test_members_may_join_two_words_differently(other):
    labels = merged([["card_linking", "x"], ["card_linking"], [other]])
    assert labels == ("card_linking", "x")
    assert as_spelt_in(labels, [other, "y"]) == {other: "card_linking"}


@pytest.mark.parametrize(("one", "other"), [("-1", "1"), ("a-", "a"), ("_a", "a"), ("a -1", "a 1")])
def test_a_sign_is_no_joint(one, other):
    assert len(merged([[one], [other]])) == 2 and not are_among([one], [other])


def test_a_member_with_both_spellings_means_two_labels():
    assert merged([["a b", "a_b"], ["a b"]]) == ("a b", "a_b")
    assert not are_among(["a b", "a_b"], ["a b"])


def test_answers_keep_their_spelling_for_as_long_as_a_member_has_it():
    assert merged([["a b"], ["a b"], ["a_b"]], earlier=["a_b"]) == ("a_b",)
    assert merged([["a b"], ["a b"]], earlier=["a_b"]) == ("a b",)


def test_twins_are_alike_and_never_held_by_one_member():
    ours = frozenset({"stolen_card", "refund", "top up", "top up failed", "level 1"})
    theirs = frozenset({"lost_or_stolen_card", "refunds", "top up", "level 2", "billing"})
    assert likely_twins((ours, theirs)) == (("lost_or_stolen_card", "stolen_card"), ("refund", "refunds"))

from itertools import product
from string import ascii_lowercase

from fedp2p.data.sampling import sampled_places

TEXTS = ["".join(letters) for letters in product(ascii_lowercase, repeat=2)]


def test_a_sample_covers_the_file_and_repeats_only_with_its_salt():
    places = sampled_places(TEXTS, 100, "1")
    assert len(places) == 100 and 35 < sum(place < len(TEXTS) / 2 for place in places) < 65
    assert places == sampled_places(TEXTS, 100, "1") and len(places & sampled_places(TEXTS, 100, "2")) < 30


def test_copies_and_blanks_take_no_room():
    texts = [" ", *(f"Order {number} is late" for number in range(500)), "aa", "AA!", "ab"]
    assert sampled_places(texts, 3, "", but=["AB"]) == {1, 501}


def test_long_texts_that_begin_alike_differ():
    assert len(sampled_places([f"{'header ' * 400}{text}" for text in TEXTS[:5]], 9, "")) == 5

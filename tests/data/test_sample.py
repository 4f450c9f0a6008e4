from collections import Counter

from fedp2p.data.dataset import SAMPLE_TEST, SAMPLE_TRAIN
from fedp2p.data.reading import Reading, read_dataset


def test_the_sample_is_balanced_and_repeats_no_text():
    train, test = (read_dataset([path], Reading()) for path in (SAMPLE_TRAIN, SAMPLE_TEST))
    assert Counter(train.labels) == {"billing": 120, "delivery": 120, "technical": 120}
    assert Counter(test.labels) == {"billing": 30, "delivery": 30, "technical": 30}
    assert len({text.casefold() for text in train.texts + test.texts}) == 450

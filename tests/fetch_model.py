"""Download the small encoder that the tests use, before any of them runs without a network."""

from fedp2p.learner.encoder.pretrained import locate
from fedp2p.learner.stock.verdict import check_early

TINY_MODEL = "google/bert_uncased_L-2_H-128_A-2"

if __name__ == "__main__":
    check_early(locate(TINY_MODEL), "")  # so that no test waits for the check

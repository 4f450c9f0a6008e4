"""Download the small encoder that the tests use, before any of them runs without a network."""

from fedp2p.learner.encoder.pretrained import locate

TINY_MODEL = "google/bert_uncased_L-2_H-128_A-2"

if __name__ == "__main__":
    locate(TINY_MODEL)

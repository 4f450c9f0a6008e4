"""The attack on the Gram matrix, by a reader that adds up the masked terms of real learners."""

from random import Random

from fedp2p.config.plan import Plan
from fedp2p.data.dataset import SAMPLE_TRAIN, Dataset
from fedp2p.learner.encoder import pretrained
from fedp2p.tasks.classifier import scatter
from tests.harness.federation import TINY_MODEL
from tests.harness.wiretap import Tapped, head_attacks


def test_the_sum_gives_its_texts_away_without_its_noise_and_not_with_it(monkeypatch, tmp_path):
    words, random = sorted(set(SAMPLE_TRAIN.read_text().split())), Random(0)
    rows = Dataset([" ".join(random.sample(words, 6)) for _ in range(700)], ["a", "b"] * 350)
    shards = [rows.select(range(first, 108, 3)) for first in range(3)]  # for 128 features, as 300 are for 384

    def found():
        plan = Plan(model=TINY_MODEL, tune="head", pooling="mean")
        tapped = Tapped.run(plan, pretrained.locate(TINY_MODEL), tmp_path, shards)
        return head_attacks(tapped, rows.select(range(108, 700)))["Gram matrix"].found

    assert found() < 0.1
    monkeypatch.setattr(scatter, "GRAM_NOISE", 0.0)
    assert found() > 0.9

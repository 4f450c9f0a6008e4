from random import Random
from statistics import NormalDist

import numpy as np

from fedp2p.privacy.budget import gaussian_noise


def test_noise_is_standard_normal_and_its_halves_are_independent():
    noise = gaussian_noise(200_001, Random(0))
    assert noise.shape == (200_001,)
    for point in (-3, -1, 0, 0.5, 2):
        share = NormalDist().cdf(point)
        assert abs(np.mean(noise < point) - share) < 4 * np.sqrt(share * (1 - share) / noise.size)
    halves = noise[:100_000], noise[100_001:]
    assert abs(np.corrcoef(halves)[0, 1]) < 0.02 and abs(np.corrcoef(np.square(halves))[0, 1]) < 0.02

import numpy as np
import pytest

from fedp2p.privacy.fixed_point import LONG, compressed, decompressed

EDGES = [-32768, -384, -129, -128, -127, 0, 127, 128, 256, 32767]


@pytest.mark.parametrize("spread", [0, 50, 190, 10_000])
@pytest.mark.parametrize("dtype", ["<i1", "<i2", "<i4"])
def test_a_sum_comes_back_whole_and_never_grows(dtype, spread):
    values = np.random.default_rng(0).normal(0, spread, 1001).astype(int)
    total = np.concatenate([values, EDGES]).astype(dtype)
    payload = compressed(total)
    assert payload.size <= total.nbytes
    assert np.array_equal(decompressed(payload, total.dtype, total.size), total)


def test_small_values_take_one_byte_and_the_rest_three():
    assert compressed(np.array([1, -127, 127, -128, 300, 0, 5], LONG)).size == 5 + 2 * 3


@pytest.mark.parametrize("size", [0, 5, 100, 101, 103, 104, 201])
def test_a_payload_of_another_length_is_refused(size):
    payload = compressed(np.array([999, *range(99)], LONG))
    assert payload.size == 102
    with pytest.raises(ValueError, match="wrong length"):
        decompressed(np.resize(payload, size), LONG, 100)

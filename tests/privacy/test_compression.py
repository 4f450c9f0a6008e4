import zlib

import numpy as np
import pytest

from fedp2p.privacy.fixed_point import compressed, decompressed

EDGES = [-(2**31), -32768, -384, -129, -128, -127, 0, 127, 128, 256, 32767, 2**31 - 1]


def normal(spread, dtype, count=1001):
    return np.random.default_rng(0).normal(0, spread, count).astype(int).astype(dtype)


@pytest.mark.parametrize("spread", [0, 5, 50, 190, 10_000, 10**10])
@pytest.mark.parametrize("dtype", ["<i1", "<i2", "<i4"])
def test_a_sum_comes_back_whole_and_never_grows(dtype, spread):
    total = np.concatenate([normal(spread, int), EDGES]).astype(dtype)
    payload = compressed(total)
    assert payload.size <= total.nbytes
    assert np.array_equal(decompressed(payload, total.dtype, total.size), total)


@pytest.mark.parametrize(("dtype", "spread", "bits"), [("<i1", 5, 4.6), ("<i2", 40, 7.8), ("<i4", 40, 7.8)])
def test_a_sum_takes_about_the_bits_of_its_entropy(dtype, spread, bits):
    assert 8 * compressed(normal(spread, dtype, 100_000)).size < bits * 100_000


@pytest.mark.parametrize(
    "spoilt",
    [
        lambda payload: b"",
        lambda payload: payload[:-1],
        lambda payload: payload + b"\0",
        lambda payload: payload[:20] + b"\xff" * 8 + payload[28:],
        lambda payload: zlib.compress(bytes(2000)),
        lambda payload: zlib.compress(bytes(10**6)),
    ],
)
def test_a_damaged_payload_or_one_of_another_length_is_refused(spoilt):
    total = normal(5, "<i2")
    payload = np.frombuffer(spoilt(compressed(total).tobytes()), np.uint8)
    with pytest.raises(ValueError, match="the payload"):
        decompressed(payload, total.dtype, total.size)

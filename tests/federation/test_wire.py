import contextlib

import numpy as np
import pytest

from tada.federation import messages as m
from tada.federation.connection import RELEASE
from tada.federation.masking import add
from tada.federation.vectors import MAX_SITES, MAX_VALUE, OutOfRange, pack, unpack
from tada.federation.wire import Malformed, OtherRelease, decode, encode

VECTOR = m.Vector(masked=True, arrays={"vector": np.arange(7, dtype=np.uint64)})


def test_a_message_keeps_its_fields_and_arrays():
    arrays = {"w": np.arange(6, dtype=np.float32).reshape(2, 3).T, "scalar": np.array(2, "f4")}
    terms = m.Terms(classes=("é\n", "b"), noisy=False)
    sent = m.Round(run="0" * 64, round=2, masked=True, terms=terms, arrays=arrays)
    got = decode(encode(sent), m.Request, "The coordinator")
    assert (type(got), got.round, got.terms) == (m.Round, 2, terms)
    np.testing.assert_equal(got.arrays, arrays)
    assert list(got.arrays) == sorted(arrays)


def test_another_release_is_named_with_this_one():
    data = encode(m.Done()).replace(RELEASE.encode(), b"9.1", 1)
    with pytest.raises(OtherRelease, match=f"north runs TADA 9.1, and this machine runs {RELEASE}"):
        decode(data, m.Reply, "north")


@pytest.mark.parametrize(
    "data",
    [
        b"",
        encode(m.Done()) + b"more",
        encode(m.Done()).replace(b"{}", b'{"note": "text"}'),
        encode(m.Done()).replace(b"Done", b"Recipe"),
        encode(m.Hello(run="0" * 64)),
        encode(VECTOR)[:-1],
    ],
)
def test_anything_but_a_reply_is_malformed(data):
    with pytest.raises(Malformed):
        decode(data, m.Reply, "north")


def test_a_corrupted_message_raises_nothing_else():
    rng, data = np.random.default_rng(0), encode(VECTOR)
    for _ in range(500):
        damaged = bytearray(data)
        damaged[rng.integers(len(data))] = rng.integers(256)
        with contextlib.suppress(Malformed):
            assert isinstance(decode(bytes(damaged), m.Reply, "north"), m.Vector)


@pytest.mark.parametrize("value", [np.nan, np.inf, -MAX_VALUE - 1.0])
def test_a_value_that_does_not_fit_is_an_error_and_is_not_clipped(value):
    with pytest.raises(OutOfRange):
        pack({"a": np.array([0, value])}, {"a": (2,)})


def test_the_most_sites_can_add_the_largest_values():
    shapes = {"a": (2,)}
    vector = pack({"a": np.array([MAX_VALUE, -MAX_VALUE])}, shapes)
    total = unpack(add([vector] * MAX_SITES), shapes, MAX_SITES)["a"]
    assert total.tolist() == [MAX_SITES * MAX_VALUE, -MAX_SITES * MAX_VALUE]


def test_a_sum_whose_masks_did_not_cancel_is_noticed():
    noise = np.random.default_rng(0).integers(2**64, size=20, dtype=np.uint64)
    with pytest.raises(OutOfRange):
        unpack(noise, {"a": (20,)}, 3)

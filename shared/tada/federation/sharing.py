"""Shamir's secret sharing (1979) of 16-byte seeds, modulo the largest prime below 2^128.

A seed is the value at 0 of a random polynomial, and the share at place ``x`` is its value there.
"""

import secrets
from collections.abc import Iterable, Sequence

PRIME = 2**128 - 159
SEED_BYTES = 16


def new_seed() -> bytes:
    return _bytes(secrets.randbelow(PRIME))


def split(seed: bytes, *, threshold: int, count: int) -> list[bytes]:
    """The shares at the places 1 to ``count``. Fewer than ``threshold`` say nothing of ``seed``."""
    coefficients = [secrets.randbelow(PRIME) for _ in range(threshold - 1)] + [int.from_bytes(seed)]
    shares = []
    for place in range(1, count + 1):
        value = 0
        for coefficient in coefficients:
            value = value * place + coefficient
        shares.append(_bytes(value))
    return shares


def lagrange_weights(places: Sequence[int]) -> list[int]:
    """What the share at each place counts towards a seed. They serve every seed shared there."""
    weights = []
    for place in places:
        above = below = 1
        for other in places:
            if other != place:
                above, below = above * other % PRIME, below * (other - place) % PRIME
        weights.append(above * pow(below, -1, PRIME) % PRIME)
    return weights


def combine(shares: Iterable[bytes], weights: Iterable[int]) -> bytes:
    """The seed, from a threshold of its shares and the weights of their places."""
    return _bytes(sum(int.from_bytes(s) * w for s, w in zip(shares, weights, strict=True)))


def _bytes(value: int) -> bytes:
    return (value % PRIME).to_bytes(SEED_BYTES)

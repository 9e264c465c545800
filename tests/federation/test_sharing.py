from collections import Counter
from itertools import combinations, product

import pytest

from tada.federation import sharing
from tada.federation.sharing import PRIME, combine, lagrange_weights, new_seed, split


def recovered(shares, places):
    return combine((shares[place - 1] for place in places), lagrange_weights(places))


def test_the_modulus_is_prime():
    assert all(pow(base, PRIME - 1, PRIME) == 1 for base in range(2, 40))


@pytest.mark.parametrize("seed", [new_seed(), bytes(16), (PRIME - 1).to_bytes(16)], ids=[*"rlh"])
def test_any_threshold_of_shares_gives_the_seed_and_fewer_do_not(seed):
    shares = split(seed, threshold=4, count=7)
    for size in range(1, 8):
        for places in combinations(range(1, 8), size):
            assert (recovered(shares, places) == seed) == (size >= 4)


@pytest.mark.parametrize(("threshold", "count"), [(1, 1), (3, 3), (4, 5), (51, 100)])
def test_shares_are_interchangeable_with_those_of_mpyc(monkeypatch, threshold, count):
    monkeypatch.setenv("READTHEDOCS", "True")  # Or importing it reads pytest's command line.
    from mpyc import finfields, thresha

    field, seed = finfields.GF(PRIME), new_seed()
    places = range(count - threshold + 1, count + 1)
    theirs = thresha.random_split(field, [int.from_bytes(seed)], threshold - 1, count)
    assert recovered([share.to_bytes(16) for (share,) in theirs], places) == seed
    ours = split(seed, threshold=threshold, count=count)
    points = [(place, [int.from_bytes(ours[place - 1])]) for place in places]
    assert thresha.recombine(field, points)[0] % PRIME == int.from_bytes(seed)


def test_a_thousand_sites_can_share_a_seed():
    seed = new_seed()
    assert recovered(split(seed, threshold=501, count=1000), range(500, 1001)) == seed


def test_too_few_shares_are_uniform_whatever_the_seed(monkeypatch):
    """In a field small enough to go through every polynomial."""
    monkeypatch.setattr(sharing, "PRIME", 7)
    for secret in range(7):
        draws = (value for pair in product(range(7), repeat=2) for value in pair)
        monkeypatch.setattr(sharing.secrets, "randbelow", lambda _, draws=draws: next(draws))
        dealt = [split(secret.to_bytes(16), threshold=3, count=5) for _ in range(49)]
        for one, other in combinations(range(5), 2):
            assert len(Counter((shares[one], shares[other]) for shares in dealt)) == 49

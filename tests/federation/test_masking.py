import itertools

import numpy as np
import pytest

from tada.federation import masking, sharing
from tada.federation.masking import Masker, Unsafe, unmask
from tada.federation.trust import Authority, Roster
from tada.federation.vectors import pack, unpack

SHAPES = {"a": (3, 40), "b": (5,)}


class Group:
    """Sites in the middle of one sum, with the test as their coordinator."""

    def __init__(self, size, *, contexts=None, seed=0):
        self.authority = Authority.generate()
        self.identities = {f"s{i}": self.authority.new_site(f"s{i}") for i in range(size)}
        self.roster = Roster(identity.member for identity in self.identities.values())
        self.maskers = {
            name: self.masker(identity, (contexts or {}).get(name, b"model"))
            for name, identity in self.identities.items()
        }
        self.adverts = {name: masker.advert for name, masker in self.maskers.items()}
        rng = np.random.default_rng(seed)
        self.arrays = {
            name: {key: rng.normal(0, 1e4, shape) for key, shape in SHAPES.items()}
            for name in self.maskers
        }

    def masker(self, identity, context=b"model"):
        return Masker(identity, self.roster, context, min_sites=3, scored=False)

    def share(self, names):
        self.boxes = {name: self.maskers[name].share(self.adverts) for name in names}

    def inbox(self, name):
        return {sender: sent[name] for sender, sent in self.boxes.items() if sender != name}

    def mask(self, names):
        plain = {name: pack(self.arrays[name], SHAPES) for name in names}
        return {name: self.maskers[name].mask(self.inbox(name), plain[name]) for name in names}

    def confirm(self, names, survivors):
        return {name: self.maskers[name].confirm(survivors) for name in names}

    def reveal(self, names, signatures):
        return {name: self.maskers[name].reveal(signatures) for name in names}


@pytest.mark.parametrize("seed", range(12))
def test_the_sum_survives_dropouts_at_any_step(seed):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(3, 11))
    group = Group(size, seed=seed)
    order = list(rng.permutation(list(group.maskers)))
    counts = np.sort(rng.integers(max(3, size // 2 + 1), size + 1, 4))[::-1]
    sharers, survivors, confirmers, revealers = (order[:count] for count in counts)

    group.share(sharers)
    vectors = group.mask(survivors)
    shares = group.reveal(revealers, group.confirm(confirmers, survivors))
    total = unpack(unmask(vectors, group.adverts, shares), SHAPES, len(survivors))

    for key in SHAPES:
        plain = sum(group.arrays[name][key] for name in survivors)
        np.testing.assert_allclose(total[key], plain, rtol=0, atol=1e-6)


def test_a_masked_vector_looks_uniform_and_is_fresh_each_time():
    group = Group(3)
    zeros, masked = np.zeros(20_000, np.uint64), []
    for _ in range(2):
        group.maskers = {name: group.masker(who) for name, who in group.identities.items()}
        group.adverts = {name: masker.advert for name, masker in group.maskers.items()}
        group.share(group.maskers)
        masked.append(group.maskers["s0"].mask(group.inbox("s0"), zeros))
    bits = np.unpackbits(masked[0].view(np.uint8)).reshape(-1, 64)
    assert abs(bits.mean(axis=0) - 0.5).max() < 0.03
    assert not (masked[0] == masked[1]).any()


def test_a_late_vector_stays_masked_after_its_site_was_dropped():
    group = Group(4)
    group.share(group.maskers)
    vectors = group.mask(group.maskers)
    on_time = ["s0", "s1", "s2"]
    shares = group.reveal(on_time, group.confirm(on_time, on_time))

    seed = sharing.combine((shares[n]["s3"] for n in on_time), sharing.lagrange_weights([1, 2, 3]))
    peers = {name: group.adverts[name] for name in on_time}
    assert masking._mask_key(seed).public_key().public_bytes_raw() == group.adverts["s3"].mask_key
    stripped = vectors["s3"] - masking._pairwise("s3", seed, peers, len(vectors["s3"]))
    assert not (stripped == pack(group.arrays["s3"], SHAPES)).any()
    with pytest.raises(Unsafe, match="twice"):
        group.maskers["s0"].confirm([*on_time, "s3"])


def test_sites_told_of_different_survivors_reveal_nothing():
    group = Group(4)
    group.share(group.maskers)
    group.mask(group.maskers)
    signatures = group.confirm(["s0", "s1"], ["s0", "s1", "s2"])
    signatures |= group.confirm(["s2", "s3"], ["s0", "s1", "s2", "s3"])
    for masker in group.maskers.values():
        with pytest.raises(Unsafe, match="only 2 sites"):
            masker.reveal(signatures)


@pytest.mark.parametrize(("size", "kept"), [(3, 2), (4, 2), (8, 4)])
def test_no_sum_has_fewer_than_three_sites_or_a_minority(size, kept):
    group = Group(size)
    names = list(group.maskers)
    with pytest.raises(Unsafe, match="the sum needs"):
        group.maskers["s0"].share({name: group.adverts[name] for name in names[:kept]})

    group = Group(size)
    group.share(names)
    few = dict(itertools.islice(group.inbox("s0").items(), kept - 1))
    with pytest.raises(Unsafe, match="the sum needs"):
        group.maskers["s0"].mask(few, np.zeros(3, np.uint64))
    group.mask(["s1"])
    with pytest.raises(Unsafe, match="the sum needs"):
        group.maskers["s1"].confirm(names[:kept])


@pytest.mark.parametrize("name", ["s2", "stranger"])
def test_a_key_that_the_pinned_roster_did_not_sign_is_refused(name):
    group = Group(3)
    impostor = group.masker(group.authority.new_site(name))
    with pytest.raises(Unsafe, match="not on the roster"):
        group.maskers["s0"].share(group.adverts | {name: impostor.advert})


def test_sites_that_got_different_models_do_not_mask_together():
    group = Group(3, contexts={"s2": b"another model"})
    for masker in group.maskers.values():
        with pytest.raises(Unsafe, match="same model"):
            masker.share(group.adverts)


def test_a_reflected_box_is_refused():
    group = Group(3)
    group.share(group.maskers)
    with pytest.raises(Unsafe, match="not genuine"):
        group.maskers["s0"].mask(group.boxes["s0"], np.zeros(3, np.uint64))


def test_a_vector_is_masked_only_once():
    group = Group(4)
    group.share(group.maskers)
    group.mask(["s0"])
    with pytest.raises(Unsafe, match="twice"):
        group.mask(["s0"])

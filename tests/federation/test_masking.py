import itertools
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tada.federation import masking, sharing
from tada.federation.masking import Masker, Unsafe, unmask
from tada.federation.trust import Authority, Roster
from tada.federation.vectors import pack, unpack

quick = settings(derandomize=True, deadline=None, max_examples=40, database=None)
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

    def masker(self, identity, context=b"model", *, scored=False):
        return Masker(identity, self.roster, context, min_sites=3, scored=scored)

    def advertise(self, name, **fields):
        """Let a dishonest site sign an advert with other fields."""
        draft = self.adverts[name].model_copy(update=fields)
        signature = self.identities[name].sign("advert", masking._advert_digest(draft, b"model"))
        self.adverts[name] = draft.model_copy(update={"signature": signature})
        self.maskers[name].advert = self.adverts[name]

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


def alias(key):
    """Other bytes for the same X25519 key, whose top bit is ignored."""
    return key[:-1] + bytes([key[-1] ^ 0x80])


@quick
@given(size=st.integers(3, 9), data=st.data())
def test_the_masked_sum_is_the_plain_sum_with_dropouts_and_a_dishonest_site(size, data):
    """A lie is harmless or stops the sum. A site's own vector and shares cannot be checked."""
    group = Group(size, seed=size)
    order = data.draw(st.permutations(list(group.maskers)))
    threshold = group.adverts["s0"].threshold
    counts = data.draw(st.lists(st.integers(threshold, size), min_size=4, max_size=4))
    sharers, survivors, confirmers, revealers = (order[:n] for n in sorted(counts, reverse=True))
    liar, victim = data.draw(st.permutations(order))[:2]
    lie = data.draw(st.sampled_from(["none", "low threshold", "copied key", "other signature"]))
    if lie == "low threshold":
        group.advertise(liar, threshold=1, min_sites=1)
    if lie == "copied key":
        group.advertise(liar, mask_key=group.adverts[victim].mask_key)
        for name in set(sharers) - {liar}:
            with pytest.raises(Unsafe, match="keys are equal"):
                group.share([name])
        return

    group.share(sharers)
    vectors = group.mask(survivors)
    signatures = group.confirm(confirmers, survivors)
    if lie == "other signature":
        signatures[liar] = group.identities[liar].sign("survivors", b"another list")
        if len(set(confirmers) - {liar}) < threshold:
            with pytest.raises(Unsafe, match="the sum needs"):
                group.reveal(revealers, signatures)
            return
    total = unmask(vectors, group.adverts, group.reveal(revealers, signatures))
    assert (total == sum(pack(group.arrays[name], SHAPES) for name in survivors)).all()
    for key, array in unpack(total, SHAPES, len(survivors)).items():
        plain = sum(group.arrays[name][key] for name in survivors)
        np.testing.assert_allclose(array, plain, rtol=0, atol=1e-6)


@quick
@given(size=st.integers(4, 9), data=st.data())
def test_a_site_that_signs_two_lists_gets_only_one_of_them_unmasked(size, data):
    group = Group(size)
    group.share(group.maskers)
    group.mask(group.maskers)
    liar, victim, *others = data.draw(st.permutations(list(group.maskers)))
    cut = data.draw(st.sampled_from(range(len(others) + 1)))
    stories = [
        ([victim, *others[:cut]], list(group.maskers)),
        (others[cut:], [liar, *others]),
    ]
    kinds = []
    for told, survivors in stories:
        signatures = group.confirm(told, survivors)
        for name in told:
            story = group.maskers[name]._signed_list
            signatures[liar] = group.identities[liar].sign("survivors", story)
            with suppress(Unsafe):
                group.reveal([name], signatures)
                kinds.append(victim in survivors)
    assert len(set(kinds)) <= 1


def test_five_sites_hold_against_one_that_signs_two_lists():
    group = Group(5)
    group.share(group.maskers)
    group.mask(group.maskers)
    signatures = group.confirm(["s0", "s1"], ["s0", "s1", "s2", "s4"])
    signatures["s4"] = group.identities["s4"].sign("survivors", group.maskers["s0"]._signed_list)
    with pytest.raises(Unsafe, match="only 3 sites take part, and the sum needs 4"):
        group.reveal(["s0"], signatures)


@given(sites=st.integers(1, 1000), colluding=st.integers(0, 1000))
@quick
def test_the_threshold_is_the_least_that_meets_the_papers_bound(sites, colluding):
    fit = [t for t in range(1, sites + 1) if 2 * t > sites + colluding]
    assert masking.least_threshold(sites, colluding) == min(fit, default=sites)


def test_masks_with_two_peers_do_not_cancel_where_one_has_the_others_key():
    """The comparison of keys misses an alias, so this rests on the names in each mask's key."""
    group = Group(3)
    copied = group.adverts["s0"].model_copy(
        update={"mask_key": alias(group.adverts["s0"].mask_key)}
    )
    peers = {"s0": group.adverts["s0"], "s2": copied}
    assert masking._pairwise("s1", sharing.new_seed(), peers, "view", 100).all()


def test_boxes_for_two_peers_have_two_keys_where_one_has_the_others_key():
    """One key with the fixed nonce would give away the difference of the two boxes' shares."""
    group = Group(3)
    group.advertise("s2", share_key=alias(group.adverts["s0"].share_key))
    group.share(["s0", "s1", "s2"])
    with pytest.raises(Unsafe, match="'s1' are not genuine"):
        group.maskers["s0"].mask({"s1": group.boxes["s1"]["s2"]}, np.zeros(3, np.uint64))


def test_a_box_of_the_wrong_length_is_refused():
    group = Group(3)
    group.share(group.maskers)
    cipher = group.maskers["s2"]._cipher("s0", sender="s2")
    group.boxes["s2"]["s0"] = cipher.encrypt(bytes(12), b"short", None)
    with pytest.raises(Unsafe, match="two shares"):
        group.mask(["s0"])


def test_no_site_signs_a_list_that_leaves_anothers_scores_bare():
    group = Group(10)
    for name in ("s0", "s8", "s9"):
        group.maskers[name] = group.masker(group.identities[name], scored=True)
        group.adverts[name] = group.maskers[name].advert
    group.share(group.maskers)
    survivors = list(group.mask(list(group.maskers)[:8]))
    with pytest.raises(Unsafe, match="have test scores"):
        group.confirm(["s1"], survivors)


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
    view = group.maskers["s3"]._view
    stripped = vectors["s3"] - masking._pairwise("s3", seed, peers, view, len(vectors["s3"]))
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


def test_sites_that_were_shown_other_peers_cannot_be_summed():
    """Else s0 and s1, each short of a peer with scores, would withhold theirs and bare s2's."""
    group = Group(7)
    for name in ("s0", "s1", "s2"):
        group.advertise(name, scored=True)
    group.share(group.maskers)
    inboxes = {name: group.inbox(name) for name in group.maskers}
    del inboxes["s0"]["s1"], inboxes["s1"]["s0"]
    exposed = [n for n, site in group.maskers.items() if site.exposed_scores([n, *inboxes[n]])]
    assert exposed == ["s0", "s1"]

    zeros = np.zeros(50, np.uint64)
    vectors = {name: site.mask(inboxes[name], zeros) for name, site in group.maskers.items()}
    signers = ["s2", "s3", "s4", "s5", "s6"]
    shares = group.reveal(signers, group.confirm(signers, list(vectors)))
    assert unmask(vectors, group.adverts, shares).all()


def test_a_site_whose_own_keys_were_left_out_or_replayed_shares_nothing():
    group = Group(4)
    earlier = group.masker(group.identities["s1"]).advert
    with pytest.raises(Unsafe, match="left out or changed"):
        group.maskers["s0"].share({name: group.adverts[name] for name in ("s1", "s2", "s3")})
    with pytest.raises(Unsafe, match="left out or changed"):
        group.maskers["s1"].share(group.adverts | {"s1": earlier})


@pytest.mark.parametrize("key", ["share_key", "mask_key"])
def test_a_key_that_would_agree_on_zero_is_refused(key):
    group = Group(4)
    group.advertise("s3", **{key: bytes(32)})
    with pytest.raises(Unsafe, match="degenerate"):
        group.share(group.maskers)
        group.mask(["s0"])


@pytest.mark.parametrize("sender", ["s0", "s4"])
def test_a_box_from_itself_or_from_a_site_without_keys_is_refused(sender):
    group = Group(5)
    del group.adverts["s4"]
    group.share(group.adverts)
    boxes = group.inbox("s0") | {sender: group.boxes["s1"]["s0"]}
    with pytest.raises(Unsafe, match="not genuine"):
        group.maskers["s0"].mask(boxes, np.zeros(3, np.uint64))


def test_a_box_from_an_earlier_attempt_is_refused():
    """That attempt may have revealed its sender's pairwise seed."""
    group = Group(3)
    group.share(group.maskers)
    again = group.masker(group.identities["s0"])
    again.share(group.adverts | {"s0": again.advert})
    with pytest.raises(Unsafe, match="not genuine"):
        again.mask(group.inbox("s0"), np.zeros(3, np.uint64))


@pytest.mark.parametrize("survivors", [["s1", "s2", "s3", "s4"], ["s0", "s1", "s2", "s5"]])
def test_no_site_signs_a_list_without_itself_or_with_a_site_that_sent_no_box(survivors):
    group = Group(6)
    group.share(["s0", "s1", "s2", "s3", "s4"])
    group.mask(["s0"])
    with pytest.raises(Unsafe, match="not among the sites"):
        group.confirm(["s0"], survivors)


def test_the_signature_of_a_site_that_is_no_survivor_does_not_count():
    group = Group(4)
    group.share(group.maskers)
    survivors = list(group.mask(["s0", "s1", "s2"]))
    signatures = group.confirm(["s0", "s1"], survivors)
    signatures["s3"] = group.identities["s3"].sign("survivors", group.maskers["s0"]._signed_list)
    with pytest.raises(Unsafe, match="only 2 sites"):
        group.reveal(["s0"], signatures)


@pytest.mark.parametrize("own", ["share_key", "mask_key"])
@pytest.mark.parametrize("copied", ["share_key", "mask_key"])
def test_a_key_that_another_site_has_is_refused(own, copied):
    group = Group(3)
    group.advertise("s2", **{own: getattr(group.adverts["s1"], copied)})
    with pytest.raises(Unsafe, match="keys are equal"):
        group.share(["s0"])


def test_sites_that_were_shown_two_adverts_of_one_peer_neither_sum_nor_sign_together():
    group = Group(4)
    first = group.maskers["s0"].share(group.adverts)
    group.advertise("s3", scored=True)
    group.share(["s1", "s2", "s3"])
    group.boxes["s0"] = first
    vectors = group.mask(group.maskers)
    signatures = group.confirm(group.maskers, list(vectors))
    with pytest.raises(Unsafe, match="only 1 sites"):
        group.reveal(["s0"], signatures)
    total = unmask(vectors, group.adverts, group.reveal(["s1", "s2", "s3"], signatures))
    assert (total != sum(pack(arrays, SHAPES) for arrays in group.arrays.values())).all()

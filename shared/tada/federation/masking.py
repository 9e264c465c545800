"""Secure aggregation after Bonawitz et al. (CCS 2017), in the variant for an active adversary.

A site adds two kinds of mask to its vector: its own, and one for each peer, which the peer
subtracts. It secret-shares the seed of each kind. For every site, the others later reveal shares
of one seed only: of its own mask if its vector arrived, of its pairwise masks if it did not. So
the sum can be unmasked after dropouts, and a vector that arrives late cannot.

Keys are agreed with X25519 and derived with HKDF-SHA256, masks are ChaCha20 streams, shares are
Shamir's and travel under ChaCha20-Poly1305. Every secret is fresh for one attempt at one sum.
A key between two sites is derived from both their names too, so a site that advertises another's
public key gets neither that site's masks nor its boxes' keys. A pairwise mask is also derived from
the site's view of who takes part, so the masks of sites that were shown other peers never cancel.
"""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping
from itertools import islice

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from tada.federation.messages import Advert, Plan, Round
from tada.federation.privacy.settings import Privacy
from tada.federation.sharing import SEED_BYTES, combine, lagrange_weights, new_seed, split
from tada.federation.trust import Identity, Member, Roster
from tada.federation.vectors import state_digest


class Unsafe(Exception):
    """A request that an honest coordinator does not make. Answering could expose a vector."""


def round_context(plan: Plan, request: Round) -> bytes:
    """What the sites of one sum must agree on: the run's plan, the round and the model."""
    return _digest(plan.model_dump_json(), request.model_dump_json(), state_digest(request.state))


def least_threshold(sites: int, colluding_sites: int) -> int:
    """The least ``t`` with ``2t > n + c``, or all ``n`` sites where that is fewer.

    Any two groups of ``t`` then have an honest site in common, which signs one list of survivors
    only. So a round can have only one sum, even if ``c`` sites sign whatever they are shown.
    """
    return min((sites + colluding_sites) // 2 + 1, sites)


def is_signed(advert: Advert, member: Member, context: bytes) -> bool:
    return member.verifies("advert", _advert_digest(advert, context), advert.signature)


def threshold_of(adverts: Mapping[str, Advert]) -> int:
    """The fewest sites that a sum needs: the most that any of them asks for."""
    return max(advert.threshold for advert in adverts.values())


class Masker:
    """One site's side of one attempt at a sum. Call each method once, in the order given."""

    def __init__(
        self,
        identity: Identity,
        roster: Roster,
        context: bytes,
        *,
        min_sites: int,
        scored: bool,
        colluding_sites: int = Privacy().colluding_sites,
    ) -> None:
        self._identity, self._roster, self._context = identity, roster, context
        self._name = identity.name
        self._own_seed, self._pair_seed = new_seed(), new_seed()
        self._share_key = X25519PrivateKey.generate()
        self._adverts: dict[str, Advert] = {}
        self._steps = iter(("share", "mask", "confirm", "reveal"))
        draft = Advert(
            share_key=self._share_key.public_key().public_bytes_raw(),
            mask_key=_mask_key(self._pair_seed).public_key().public_bytes_raw(),
            threshold=max(min_sites, least_threshold(len(roster), colluding_sites)),
            min_sites=min_sites,
            scored=scored,
            signature=b"",
        )
        signature = identity.sign("advert", _advert_digest(draft, context))
        self.advert = draft.model_copy(update={"signature": signature})

    def share(self, adverts: Mapping[str, Advert]) -> dict[str, bytes]:
        """Check the peers' keys against the roster, and give each peer its box of shares."""
        self._begin("share")
        if adverts.get(self._name) != self.advert:
            raise Unsafe("this site's keys were left out or changed")
        for name, advert in adverts.items():
            if name not in self._roster or not is_signed(advert, self._roster[name], self._context):
                raise Unsafe(f"{name!r} is not on the roster, or did not get the same model")
        keys = {key for advert in adverts.values() for key in (advert.share_key, advert.mask_key)}
        if len(keys) < 2 * len(adverts):
            raise Unsafe("two of the sites' keys are equal")
        self._adverts = dict(sorted(adverts.items()))
        self._require_threshold(adverts)
        own, pair = (
            split(seed, threshold=threshold_of(adverts), count=len(adverts))
            for seed in (self._own_seed, self._pair_seed)
        )
        shares = {name: own[i] + pair[i] for i, name in enumerate(self._adverts)}
        self._held = {self._name: shares.pop(self._name)}
        self._agreed = {
            name: _agree(self._share_key, self._adverts[name].share_key) for name in shares
        }
        return {
            name: self._cipher(name, sender=self._name).encrypt(bytes(12), share, None)
            for name, share in shares.items()
        }

    def mask(self, boxes: Mapping[str, bytes], vector: np.ndarray) -> np.ndarray:
        """``vector`` under this site's own mask, and one mask for each peer that sent a box."""
        self._begin("mask")
        for name, box in boxes.items():
            try:
                self._held[name] = self._cipher(name, sender=name).decrypt(bytes(12), box, None)
            except (InvalidTag, KeyError):
                raise Unsafe(f"the shares of {name!r} are not genuine") from None
            if len(self._held[name]) != 2 * SEED_BYTES:
                raise Unsafe(f"the box of {name!r} does not hold two shares")
        self._require_threshold(self._held)
        peers = {name: self._adverts[name] for name in boxes}
        self._view = _view(self._adverts, self._held)
        own = _stream(_derive(self._own_seed, "own mask"), len(vector))
        return vector + own + _pairwise(self._name, self._pair_seed, peers, self._view, len(vector))

    def confirm(self, survivors: Collection[str]) -> bytes:
        """Sign who is in the sum, so that the coordinator cannot show each site another list."""
        self._begin("confirm")
        self._survivors = set(survivors)
        if self._name not in self._survivors or not self._survivors <= self._held.keys():
            raise Unsafe("the survivors are not among the sites that this one masked with")
        self._require_threshold(self._survivors)
        # Every signer checks this, since the others can unmask a sum without the site concerned.
        if self.exposed_scores(self._survivors) - self.exposed_scores(self._held):
            raise Unsafe("too few of the sites that are left have test scores")
        self._signed_list = _digest(self._view, sorted(self._survivors))
        return self._identity.sign("survivors", self._signed_list)

    def reveal(self, signatures: Mapping[str, bytes]) -> dict[str, bytes]:
        """One share for each site, if enough survivors signed the same list as this one."""
        self._begin("reveal")
        signers = (
            name
            for name in self._survivors & signatures.keys()
            if self._roster[name].verifies("survivors", self._signed_list, signatures[name])
        )
        self._require_threshold(list(islice(signers, threshold_of(self._adverts))))
        return {
            name: shares[:SEED_BYTES] if name in self._survivors else shares[SEED_BYTES:]
            for name, shares in self._held.items()
        }

    def exposed_scores(self, sites: Iterable[str]) -> set[str]:
        """Those of ``sites`` whose test scores a sum over ``sites`` would add to too few others."""
        scored = {name for name in sites if name in self._adverts and self._adverts[name].scored}
        return {name for name in scored if len(scored) < self._adverts[name].min_sites}

    def _begin(self, step: str) -> None:
        if next(self._steps, None) != step:
            raise Unsafe(f"the step {step!r} was asked for twice, or out of order")

    def _require_threshold(self, sites: Collection[str]) -> None:
        if len(sites) < (needed := threshold_of(self._adverts)):
            raise Unsafe(f"only {len(sites)} sites take part, and the sum needs {needed}")

    def _cipher(self, peer: str, *, sender: str) -> ChaCha20Poly1305:
        """Its key serves one box in one direction, so the nonce can be fixed."""
        return ChaCha20Poly1305(
            _derive(self._agreed[peer], "box", sender, *sorted((self._name, peer)))
        )


def unmask(
    vectors: Mapping[str, np.ndarray],
    adverts: Mapping[str, Advert],
    shares: Mapping[str, Mapping[str, bytes]],
) -> np.ndarray:
    """The sum of the survivors' vectors, from the ``shares`` of at least a threshold of them."""
    places = {name: place for place, name in enumerate(sorted(adverts), start=1)}
    holders = sorted(shares)[: threshold_of(adverts)]
    weights = lagrange_weights([places[name] for name in holders])
    survivors = {name: adverts[name] for name in vectors}
    owners = shares[holders[0]].keys()
    total, view = add(vectors.values()), _view(adverts, owners)
    for owner in owners:
        seed = combine((shares[name][owner] for name in holders), weights)
        if owner in vectors:
            total -= _stream(_derive(seed, "own mask"), len(total))
        else:
            total += _pairwise(owner, seed, survivors, view, len(total))
    return total


def add(vectors: Iterable[np.ndarray]) -> np.ndarray:
    """The sum modulo 2^64."""
    first, *others = vectors
    total = first.copy()
    for vector in others:
        total += vector
    return total


def _view(adverts: Mapping[str, Advert], senders: Iterable[str]) -> str:
    """A digest of what a site was told before it masked: all keys, and who has sent boxes."""
    keys = [(name, adverts[name].model_dump_json()) for name in sorted(adverts)]
    return _digest(keys, sorted(senders)).hex()


def _pairwise(
    name: str, seed: bytes, peers: Mapping[str, Advert], view: str, length: int
) -> np.ndarray:
    """The sum of a site's masks with ``peers``. Of two sites, one adds and the other subtracts."""
    key, total = _mask_key(seed), np.zeros(length, np.uint64)
    for peer, advert in peers.items():
        apply = np.add if name < peer else np.subtract
        agreed = _agree(key, advert.mask_key)
        secret = _derive(agreed, "pairwise mask", view, *sorted((name, peer)))
        apply(total, _stream(secret, length), out=total)
    return total


def _stream(key: bytes, length: int) -> np.ndarray:
    cipher = Cipher(algorithms.ChaCha20(key, bytes(16)), mode=None)
    return np.frombuffer(cipher.encryptor().update(bytes(8 * length)), "<u8")


def _mask_key(seed: bytes) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(_derive(seed, "mask key"))


def _agree(key: X25519PrivateKey, public: bytes) -> bytes:
    try:
        return key.exchange(X25519PublicKey.from_public_bytes(public))
    except ValueError:
        raise Unsafe("a peer's key is degenerate") from None


def _derive(secret: bytes, purpose: str, *context: str) -> bytes:
    info = json.dumps(["tada", purpose, *context]).encode()
    return HKDF(hashes.SHA256(), 32, salt=None, info=info).derive(secret)


def _advert_digest(advert: Advert, context: bytes) -> bytes:
    return _digest(context.hex(), advert.model_dump_json(exclude={"signature"}))


def _digest(*parts: object) -> bytes:
    return hashlib.sha256(json.dumps(parts).encode()).digest()

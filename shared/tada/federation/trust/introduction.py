"""How a node of a stock Flower federation proves which site it is, with no gateway to vouch."""

from tada.federation.trust.identity import Identity
from tada.federation.trust.member import Member

INTRODUCTION = "introduction"
"""Names the query, the record of its reply, and the purpose of the signature."""


def introduce(site: Identity, run: int, node: int) -> bytes:
    """A signature that serves no other node, and no other of Flower's runs."""
    return site.sign(INTRODUCTION, _place(run, node))


def introduces(signature: bytes, site: Member, run: int, node: int) -> bool:
    return site.verifies(INTRODUCTION, _place(run, node), signature)


def _place(run: int, node: int) -> bytes:
    return f"run {run}, node {node}".encode()

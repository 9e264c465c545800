"""Warnings about the federation's certificates."""

from collections.abc import Iterator
from pathlib import Path

from tada.federation.trust import Member, Registry
from tada.federation.trust.identity import CERTIFICATE


def expiry_warnings(folder: Path) -> Iterator[str]:
    """One for each certificate that has expired or soon will, with its remedy."""
    registry, coordinator = Registry(folder), Member.read(folder / CERTIFICATE)
    if registry.authority.expires_soon:
        yield f"The federation's authority {registry.authority.expiry}. Create a new federation."
    if coordinator.expires_soon:
        yield f"The coordinator's certificate {coordinator.expiry}. Run `tada-server renew`."
    for name, site in registry.roster().items():
        if site.expires_soon:
            yield (
                f"The certificate of {name} {site.expiry}. Send it the kit from "
                f'`tada-server renew {folder} "{name}" --out KIT`.'
            )

"""``tada-client ledger`` and ``roster``: what left the site, and with whom it is summed."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from tada.runtime.console import console
from tada.runtime.logs import one_line
from tada_client.commands.options import SiteOption, site_config

if TYPE_CHECKING:
    from tada.federation.trust import Roster
    from tada_client.outgoing.ledger import Entry


def ledger(site: SiteOption) -> None:
    """Show every message that left this site, and verify that the record is whole."""
    from tada_client.outgoing.ledger import LEDGER, read_ledger
    from tada_client.rounds.membership import Membership

    privacy = site_config(site).privacy
    entries = read_ledger(site.parent)
    if not entries:
        console.print("Nothing has left this site.")
        return
    for entry in entries:
        _show(entry)
    console.print(
        f"\n{len(entries)} messages, {sum(entry.bytes for entry in entries):,} bytes. "
        f"The chain of {site.parent / LEDGER} is intact, and ends in {entries[-1].hash}."
    )

    from tada.equations.noise import epsilon_spent
    from tada_client.outgoing.budget import multipliers

    if spent := multipliers(site.parent).values():
        plan = Membership.load(site.parent).plan
        delta = (privacy.tightened(plan.privacy) if plan else privacy).delta
        console.print(
            f"Differential privacy: {len(spent)} noisy updates have spent epsilon "
            f"{epsilon_spent(spent, delta):.2f} at delta {delta:g}."
        )


def _show(entry: Entry) -> None:
    round = f"round {entry.round}" if entry.round else ""
    description = one_line(entry.description)
    console.print(f"{entry.time}  {round:<8}  {entry.bytes:>11,} bytes  {description}")
    if entry.tensors:
        shapes = (f"{name} ({' x '.join(map(str, s))})" for name, s in entry.tensors.items())
        console.print(f"    Holds: {', '.join(shapes)}")
    for note in entry.withheld:
        console.print(f"    Held back: {one_line(note)}")


def roster(
    site: SiteOption,
    approve: Annotated[
        str | None,
        typer.Option(metavar="FINGERPRINT", help="Accept the proposed roster that has this one."),
    ] = None,
) -> None:
    """Show the sites that this one masks with, to compare with them, or approve a change."""
    from tada.federation.trust import Identity
    from tada_client.rounds import peers

    site_config(site)
    folder, authority = site.parent, Identity.load(site.parent).authority
    if approve is not None:
        peers.approve(folder, approve, authority)
    pinned = peers.read_roster(folder / peers.APPROVED, authority)
    if pinned is None:
        console.print("No roster is pinned yet. The site pins one when its first run begins.")
        return
    _show_roster("Pinned", pinned)
    if proposed := peers.read_roster(folder / peers.PROPOSED, authority):
        _show_roster("\nProposed", proposed)
        console.print(
            f"New or with a new key: {', '.join(peers.newcomers(proposed, pinned)) or 'none'}. "
            f"Gone: {', '.join(sorted(pinned.keys() - proposed.keys())) or 'none'}.\n"
            "Comparing two runs can show the coordinator what the sites that differ contributed.\n"
            "Ask the other sites for the fingerprint that they see, and pass it to --approve."
        )


def _show_roster(title: str, members: Roster) -> None:
    console.print(f"{title} roster: {members.fingerprint}")
    for name, member in members.items():
        console.print(f"  {member.fingerprint}  {name}")

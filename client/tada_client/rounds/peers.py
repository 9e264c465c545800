"""The peers that a site masks with. It trusts its first roster; a new peer needs its approval.

The coordinator is also the certificate authority, so it could enrol sites of its own and subtract
their vectors from a sum. Comparing the roster's fingerprint with the peers rules that out.
"""

from pathlib import Path

from tada.federation.trust import Member, Roster
from tada.federation.trust.keys import same_fingerprint
from tada.runtime.errors import TadaError
from tada.runtime.files import Format

APPROVED = Path("state/roster.json")
PROPOSED = Path("state/proposed-roster.json")
_FORMAT = Format("roster", 1)


def read_roster(path: Path, authority: Member) -> Roster | None:
    return Roster.from_pems(_FORMAT.read_json(path)["sites"], authority) if path.exists() else None


def newcomers(roster: Roster, approved: Roster) -> list[str]:
    """The sites of ``roster`` whose name or key was not approved."""
    known = {(name, member.fingerprint) for name, member in approved.items()}
    return [name for name, member in roster.items() if (name, member.fingerprint) not in known]


def pin(folder: Path, roster: Roster, authority: Member) -> bool:
    """Whether ``roster`` is accepted for a run. If not, it is kept as a proposal."""
    approved = read_roster(folder / APPROVED, authority)
    if approved is not None and approved.fingerprint != roster.fingerprint:
        _FORMAT.write_json(folder / PROPOSED, {"sites": roster.pems()})
        return False
    _FORMAT.write_json(folder / APPROVED, {"sites": roster.pems()})
    (folder / PROPOSED).unlink(missing_ok=True)
    return True


def approve(folder: Path, fingerprint: str, authority: Member) -> None:
    proposed = read_roster(folder / PROPOSED, authority)
    if proposed is None:
        raise TadaError("No changed roster waits for approval.")
    if not same_fingerprint(fingerprint, proposed.fingerprint):
        raise TadaError(
            f"{fingerprint} is not the fingerprint of the proposed roster. If a peer read it to "
            "you, the coordinator has shown you different rosters: do not take part."
        )
    (folder / PROPOSED).replace(folder / APPROVED)

"""Who is who in a federation: its certificate authority, its members and their signatures."""

from tada.trust.authority import Authority
from tada.trust.identity import Identity
from tada.trust.member import Member, SiteName
from tada.trust.registry import Registry
from tada.trust.roster import Roster

__all__ = ["Authority", "Identity", "Member", "Registry", "Roster", "SiteName"]

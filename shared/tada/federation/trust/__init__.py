"""Who is who in a federation: its certificate authority, its members and their signatures."""

from tada.federation.trust.authority import Authority
from tada.federation.trust.identity import Identity
from tada.federation.trust.member import Member, SiteName
from tada.federation.trust.registry import Registry
from tada.federation.trust.roster import Roster

__all__ = ["Authority", "Identity", "Member", "Registry", "Roster", "SiteName"]

"""The sites of a run, as each of them can verify it."""

from collections.abc import Iterable, Iterator, Mapping

from tada.federation.trust import keys
from tada.federation.trust.member import Member
from tada.runtime.errors import TadaError


class Roster(Mapping[str, Member]):
    """Sites by name, in order of name."""

    def __init__(self, members: Iterable[Member]) -> None:
        ordered = sorted(members, key=lambda member: member.name)
        self._members = {member.name: member for member in ordered}
        if len({member.fingerprint for member in self._members.values()}) < len(ordered):
            raise TadaError("The roster lists one name or one key twice. Tell the coordinator.")

    @classmethod
    def from_pems(cls, pems: Iterable[str], authority: Member) -> "Roster":
        members = [Member.from_pem(pem, "The roster") for pem in pems]
        for member in members:
            if not member.is_site_of(authority):
                raise TadaError(
                    f"The roster lists {member.name!r}, which is not a site of this federation. "
                    "Tell the coordinator."
                )
        return cls(members)

    def pems(self) -> list[str]:
        return [member.pem for member in self.values()]

    @property
    def fingerprint(self) -> str:
        """Of the names and keys. Sites that see the same one have the same peers."""
        entries = (name.encode() + b"\0" + keys.public_bytes(m.key) for name, m in self.items())
        return keys.fingerprint(b"\0".join(entries))

    def __getitem__(self, name: str) -> Member:
        return self._members[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

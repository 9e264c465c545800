"""The coordinator's record of enrolled sites and revoked keys."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from filelock import FileLock

from tada.federation.trust.identity import AUTHORITY
from tada.federation.trust.member import Member
from tada.federation.trust.roster import Roster
from tada.runtime.errors import TadaError, did_you_mean
from tada.runtime.files import Format

_FORMAT = Format("site registry", 1)


class Registry:
    """Every call reads ``sites.json``, so that a revocation reaches a running coordinator."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._path = folder / "sites.json"

    @property
    def authority(self) -> Member:
        return Member.read(self._folder / AUTHORITY)

    def roster(self) -> Roster:
        """The sites that are enrolled now."""
        return _roster(tuple(self._read()["enrolled"]), self._path)

    def revoked(self) -> list[Member]:
        return [Member.from_pem(pem, self._path) for pem in self._read()["revoked"]]

    def site(self, name: str) -> Member:
        roster = self.roster()
        if name not in roster:
            raise TadaError(f'No site "{name}" is enrolled.{did_you_mean(name, roster)}')
        return roster[name]

    def enroll(self, member: Member) -> None:
        """Add a site, or replace its certificate by a new one for the same key."""
        with self._changing() as (enrolled, revoked):
            if any(other.key == member.key for other in revoked):
                raise TadaError(
                    f'The key of "{member.name}" was revoked. The site can make a new key and '
                    "request with `tada-client rekey`."
                )
            for other in enrolled.values():
                same_name = other.name.casefold() == member.name.casefold()
                if same_name and other.key != member.key:
                    raise TadaError(
                        f'"{other.name}" is already enrolled, with another key. Revoke it first, '
                        "or have the new site choose another name."
                    )
                if other.key == member.key and other.name != member.name:
                    raise TadaError(
                        f'This key is already enrolled as "{other.name}". Each site needs its '
                        "own, from `tada-client init`."
                    )
            enrolled[member.name] = member

    def revoke(self, name: str) -> None:
        with self._changing() as (enrolled, revoked):
            revoked.append(self.site(name))
            del enrolled[name]

    def _read(self) -> dict[str, list[str]]:
        if not self._path.exists():
            return {"enrolled": [], "revoked": []}
        return _FORMAT.read_json(self._path)

    @contextmanager
    def _changing(self) -> Iterator[tuple[dict[str, Member], list[Member]]]:
        with FileLock(self._folder / ".sites.lock"):
            enrolled, revoked = dict(self.roster()), self.revoked()
            yield enrolled, revoked
            pems = {
                "enrolled": [member.pem for member in enrolled.values()],
                "revoked": [member.pem for member in revoked],
            }
            _FORMAT.write_json(self._path, pems)


@lru_cache(maxsize=1)
def _roster(pems: tuple[str, ...], place: Path) -> Roster:
    """Cached, because the gateway consults the roster for every request."""
    return Roster(Member.from_pem(pem, place) for pem in pems)

"""A site's part of one round's sum, kept on disk so that a repeated round repeats it exactly."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from tada.package.file import Arrays
from tada.runtime.files import Format

PATH = Path("state/contribution.safetensors")
_FORMAT = Format("contribution", 1)


@dataclass(frozen=True)
class Screened:
    """Arrays that the policy allows into a sum, and what it held back, in words."""

    arrays: Arrays = field(default_factory=dict)
    withheld: tuple[str, ...] = ()

    def __or__(self, other: "Screened") -> "Screened":
        withheld = tuple(dict.fromkeys(self.withheld + other.withheld))
        return Screened(self.arrays | other.arrays, withheld)


@dataclass(frozen=True)
class Contribution:
    """What the site answers in one round of one run.

    Attributes:
        state: The digest of the shared model that it was computed from.
        policy: The privacy settings that it was screened with, as JSON.
        multiplier: Of the noise in it, under differential privacy.
    """

    run: str
    round: int
    state: str
    policy: str
    screened: Screened
    multiplier: float | None = None

    @property
    def digest(self) -> str:
        arrays = self.screened.arrays
        return hashlib.sha256(b"".join(arrays[k].tobytes() for k in sorted(arrays))).hexdigest()

    @classmethod
    def load(cls, folder: Path) -> "Contribution | None":
        if not (folder / PATH).exists():
            return None
        arrays, fields = _FORMAT.read_arrays(folder / PATH)
        return cls(screened=Screened(arrays, tuple(fields.pop("withheld"))), **fields)

    def save(self, folder: Path) -> None:
        fields = {
            name: getattr(self, name) for name in ("run", "round", "state", "policy", "multiplier")
        }
        fields["withheld"] = self.screened.withheld
        _FORMAT.write_arrays(folder / PATH, self.screened.arrays, fields, owner_only=True)

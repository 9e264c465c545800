"""What a running coordinator leaves on disk for ``tada-server status``."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from tada.runtime.files import Format
from tada.runtime.supervision import is_running

_FORMAT = Format("presence", 1)
_FILE = Path("logs/presence.json")


@dataclass(frozen=True)
class Presence:
    health: str
    """The address of the gRPC health service."""
    online: list[str]

    def write(self, folder: Path) -> None:
        with suppress(OSError):  # A full disk must fail the checkpoint, not a site's request.
            _FORMAT.write_json(folder / _FILE, asdict(self))

    @classmethod
    def read(cls, folder: Path) -> "Presence | None":
        """None unless the coordinator is running."""
        if (folder / _FILE).exists() and is_running(folder):
            return cls(**_FORMAT.read_json(folder / _FILE))
        return None

"""The record of what a site has spent of its differential-privacy budget, over all its runs."""

from pathlib import Path

from tada.equations.noise import epsilon_spent
from tada.runtime.files import Format

_PATH = Path("state/budget.json")
_FORMAT = Format("privacy budget", 1)


def multipliers(folder: Path) -> dict[str, float]:
    """The noise multiplier of every noisy update that has left, by the update's name."""
    return _FORMAT.read_json(folder / _PATH)["releases"] if (folder / _PATH).exists() else {}


def affords(folder: Path, multiplier: float, *, epsilon: float, delta: float) -> bool:
    """Whether one more update fits the budget, up to the accountant's rounding."""
    return epsilon_spent([*multipliers(folder).values(), multiplier], delta) <= epsilon + 1e-8


def charge(folder: Path, release: str, multiplier: float) -> None:
    """Count an update before it leaves. Sending the same noisy values again costs nothing."""
    _FORMAT.write_json(folder / _PATH, {"releases": multipliers(folder) | {release: multiplier}})

"""How a run ended, in the same words at the coordinator and at every site."""

from typing import Literal

from pydantic import NonNegativeInt

from tada.runtime.errors import TadaError
from tada.runtime.settings import Settings
from tada.runtime.wording import counted


class RunFailed(TadaError):
    """The run is over and its results are written, but it failed or is partial."""


class Ending(Settings):
    """``alone`` is no failure: the sites' terms allowed no sum, in a federation without a model.

    Attributes:
        rounds: Those that gave a shared model, of the ``planned`` ones.
    """

    state: Literal["complete", "partial", "failed", "alone"] = "complete"
    rounds: NonNegativeInt = 0
    planned: NonNegativeInt = 0

    @property
    def failed(self) -> bool:
        return self.state in ("partial", "failed")

    @property
    def sentence(self) -> str:
        rounds = f"{self.rounds} of its {counted(self.planned, 'round')}"
        return {
            "complete": "The run is complete.",
            "partial": f"The run is partial: only {rounds} succeeded.",
            "failed": "The run failed: it gave no shared model.",
            "alone": "Too few sites could be summed, so each site adapted alone.",
        }[self.state]

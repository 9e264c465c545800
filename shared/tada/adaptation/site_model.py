"""The model that a site keeps, and its file. Each task has a subclass that predicts."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import torch

from tada.adaptation.weights import Weights
from tada.data.sample import Sample
from tada.encoders.device import pick_device
from tada.encoders.preprocessing import Preprocessing
from tada.package.file import NO_LIMIT, Arrays, Package
from tada.runtime.files import Format

FORMAT = Format("site model", 1)
_RELEASED = Format("nuclei model", 1)
"""What release 0.2.0 called some site models. They differ only in having no calibration."""


@dataclass(frozen=True)
class Decision:
    """Which model the guard kept, why, and the held-out macro-F1 of those it compared."""

    chosen: str
    reason: str
    scores: dict[str, float] = field(default_factory=dict)


UNADAPTED = Decision("source-only", "This is the source's model, not adapted.")


@dataclass(frozen=True)
class Calibration:
    """How logits become probabilities and flags.

    Attributes:
        review_below: The confidence under which a person should look.
        unfamiliar_above: The strangeness over which an image is unlike the known ones.
    """

    temperature: float = 1.0
    review_below: float = 0.8
    unfamiliar_above: float = NO_LIMIT


@dataclass(frozen=True, eq=False)
class SiteModel:
    """A package's network with a site's weights, on the device named ``device``."""

    package: Package
    device: str
    classes: tuple[str, ...]
    weights: Weights
    decision: Decision
    calibration: Calibration = Calibration()

    @classmethod
    def source_only(cls, package: Package, device: str = "auto") -> Self:
        """The source's model as it is."""
        raise NotImplementedError

    @classmethod
    def of(cls, package: Package, arrays: Arrays, fields: dict[str, Any], device: str) -> Self:
        """The inverse of :meth:`stored`."""
        weights = {k: torch.tensor(a, device=pick_device(device)) for k, a in arrays.items()}
        decision, calibration = Decision(**fields["decision"]), Calibration(**fields["calibration"])
        return cls(package, device, tuple(fields["classes"]), weights, decision, calibration)

    def stored(self) -> tuple[Arrays, dict[str, Any]]:
        """The arrays and the fields of the model's file, which names its package by digest."""
        return {name: tensor.cpu().numpy() for name, tensor in self.weights.items()}, {
            "package": self.package.digest,
            "classes": self.classes,
            "calibration": asdict(self.calibration),
            "decision": asdict(self.decision),
        }

    def answerer(
        self, samples: Sequence[Sample], cache: Path, notes: list[str]
    ) -> Callable[[Sequence[int]], Any]:
        """Predict test samples once. The result gives the answers to any of them, for the scoring.

        Args:
            notes: Gets whatever the user should know about the scores.
        """
        raise NotImplementedError

    def save(self, path: Path) -> None:
        FORMAT.write_arrays(path, *self.stored())

    @property
    def preprocessing(self) -> Preprocessing:
        return self.package.preprocessing


def read_stored(path: Path) -> tuple[Arrays, dict[str, Any]]:
    """What :meth:`SiteModel.save` wrote, in this or an earlier release."""
    if not _RELEASED.is_of(path):
        return FORMAT.read_arrays(path)
    arrays, fields = _RELEASED.read_arrays(path)
    return arrays, fields | {"calibration": {}}

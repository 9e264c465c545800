"""All of a site's images as its task reads them: the part of the learner that a task supplies."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, NamedTuple

import numpy as np
from torch import Tensor

from tada.adaptation.method import MethodState, SiteT
from tada.adaptation.site_model import Decision, SiteModel
from tada.data.sample import Sample
from tada.package.file import Package
from tada.recipe import Recipe
from tada.runtime.errors import TadaError
from tada.scores.metrics import Answers


class Shown(NamedTuple):
    """Readable images at random, and what the source's and the site's heads read for them."""

    rows: np.ndarray
    before: np.ndarray
    after: np.ndarray


@dataclass(frozen=True)
class Outcome:
    """A site's own model, and its and the source's predictions, in the task's own type.

    Attributes:
        analysis, shown: The curves and the feature maps of the report.
    """

    model: SiteModel
    before: Any
    after: Any
    analysis: dict[str, list[float]] = field(default_factory=dict)
    shown: Shown | None = None

    @property
    def decision(self) -> Decision:
        return self.model.decision


@dataclass(eq=False)
class SiteData(ABC, Generic[SiteT]):
    """A subclass runs the frozen network over the images when it is made.

    Attributes:
        absent: Classes that the site never sees.
        unreadable: The cause, by position among the samples.
    """

    package: Package
    samples: Sequence[Sample]
    recipe: Recipe
    cache: Path | None
    device: str
    absent: Collection[str]
    unreadable: dict[int, str] = field(default_factory=dict)

    def seen(self, classes: Sequence[str]) -> list[bool]:
        """For each class, whether the site may have it."""
        lacking = [self.package.taxonomy.meanings(label, classes) for label in self.absent]
        seen = [not any(meaning[c] for meaning in lacking) for c in range(len(classes))]
        if not any(seen):
            raise TadaError("`absent` names every class, which leaves nothing to predict.")
        return seen

    @abstractmethod
    def site(self, rows: Sequence[int], classes: tuple[str, ...]) -> SiteT | None:
        """What a method learns from in these training samples; None if they hold nothing."""

    @abstractmethod
    def model(
        self, site: SiteT, state: MethodState, possible: Tensor, decision: Decision
    ) -> SiteModel:
        """A model that predicts only the ``possible`` classes."""

    def calibrated(self, site: SiteT, state: MethodState, model: Any) -> SiteModel:
        """The :meth:`model` of ``state``, ready to be kept."""
        return model

    @abstractmethod
    def predict(self, model: Any, *, every: bool = False) -> Any:
        """What a model of any package predicts: for the scored samples at least, or ``every``."""

    @abstractmethod
    def outcome(self, site: SiteT, model: Any) -> Outcome:
        """What the model says about every sample, and the source's about the scored ones."""

    @abstractmethod
    def write_predictions(self, path: Path, predictions: Any) -> None:
        """Write a table with a row for each sample, and any further ones beside it."""

    @abstractmethod
    def summary(self, outcome: Outcome, used: Any) -> dict[str, Any]:
        """``data``, ``predicted`` and any ``notes`` of the results, by the predictions in use."""

    def grouped(self, outcome: Outcome) -> dict[str, tuple[Answers, Answers]]:
        """The answers before and after for whole patients or slides, by the name of that level."""
        return {}

    def patient_sums(self, rows: Sequence[int], classes: tuple[str, ...]) -> Iterator[np.ndarray]:
        """Each patient's own term of the noisy sums, of length at most 1."""
        raise TadaError(
            f"Differential privacy is not available for {self.recipe.task}, and a site or the "
            "coordinator has set privacy.epsilon. Leave that out, or adapt alone with "
            "`tada-client adapt`."
        )

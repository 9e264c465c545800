"""What a task is: all that the rest of TADA knows about the folders of ``tada.tasks``.

Reading a config imports this module and the task's class, so neither loads PyTorch until it works.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from tada.adaptation.state import NOISY_SUMS, NoisySums, State
from tada.data.reading import read_samples
from tada.data.sample import Sample, Scale
from tada.data.settings import DataSettings
from tada.data.survey import Survey, survey
from tada.package.file import Arrays, Package
from tada.recipe import METHODS, TASKS, Recipe
from tada.runtime.errors import TadaError
from tada.runtime.settings import Settings
from tada.scores.scoring import Scoring

if TYPE_CHECKING:
    from tada.adaptation.exposure import Exposure
    from tada.adaptation.method import Method
    from tada.adaptation.site_data import SiteData
    from tada.adaptation.site_model import SiteModel
    from tada.package.contents import Contents


class Task(ABC):
    """What is predicted for an image, and how that is learnt and scored.

    Attributes:
        Options: The task's own settings, which a config gives in a section named after it.
        site_options: Those of them that may still change after ``prepare``.
        defaults: Where the task departs from the defaults of the recipe's other keys.
        masks: Whether images are annotated by masks, in place of a label each.
        one_label: Whether an image has one feature vector and one class. Dealing out a labelled
            set, the labelling page and ``predict``'s thresholds need that.
        parts: What each part of a package is that only this task has.
    """

    Options: ClassVar[type[Settings]] = Settings
    site_options: ClassVar[tuple[str, ...]] = ()
    defaults: ClassVar[dict[str, Any]] = {}
    masks: ClassVar[bool] = False
    one_label: ClassVar[bool] = False
    parts: ClassVar[dict[str, str]] = {}
    scoring: ClassVar[Scoring]

    def unfit(self, recipe: Recipe) -> list[str]:
        """Those of the recipe's settings that the task cannot honour."""
        return []

    def methods(self) -> "Mapping[str, type[Method[Any, Any]]]":
        """The task's own methods. Without any, it has the installed ones."""
        return {}

    def method(self, name: str) -> "type[Method[Any, Any]]":
        if (own := self.methods()) and name not in own:
            raise TadaError(f"method: {name} is not among this task's methods: {', '.join(own)}.")
        return own[name] if own else METHODS[name]

    def read(
        self,
        settings: DataSettings,
        *,
        known: Iterable[str] = (),
        scale: Scale | None = None,
        site: Path | None = None,
    ) -> list[Sample]:
        """A party's data with its labels, as :func:`read_samples` has the arguments."""
        return read_samples(settings, known=known, scale=scale, site=site, masks=self.masks)

    def survey(self, settings: DataSettings, **options: Any) -> Survey:
        """What ``init`` and ``check`` say about the data, with the options of :func:`survey`."""
        return survey(settings, masks=self.masks, **options)

    def recognises(self, settings: DataSettings) -> bool:
        """Whether the data is in a form that only this task can read."""
        return False

    @abstractmethod
    def prepare(
        self, samples: Sequence[Sample] | None, recipe: Recipe, cache: Path, device: str
    ) -> "Contents":
        """What the package holds, from the source's samples."""

    @abstractmethod
    def source_weights(self, package: Package, classes: Sequence[str], recipe: Recipe) -> Arrays:
        """The source's model over ``classes``, as the weights that sites train."""

    @abstractmethod
    def site_data(self) -> "type[SiteData[Any]]":
        """What turns a site's images into rows, and a method's weights into a model."""

    @abstractmethod
    def model(self) -> "type[SiteModel]":
        """What a site keeps, and predicts with."""

    def exposure(self) -> "type[Exposure] | None":
        """What the audit's attackers compute of images; None if the task cannot be audited."""
        return None

    def restated(self, samples: Sequence[Sample]) -> tuple[Sequence[Sample], dict[str, list[str]]]:
        """The rows and any further columns of a table from which :meth:`read` gives ``samples``."""
        return samples, {}

    def predict_files(
        self, model: Any, data: DataSettings, out: Path, inputs: Sequence[Path], counts_only: bool
    ) -> None:
        """``tada-client predict``, for a task without ``one_label``. It spares ``inputs``."""
        raise NotImplementedError


def task_for(name: str) -> Task:
    return TASKS[name]()


def survey_for(task: str | None, settings: DataSettings, **options: Any) -> Survey:
    """A site learns the task from its first run. Until then, the form of its data decides."""
    task = task or next((n for n in TASKS.names() if task_for(n).recognises(settings)), None)
    return task_for(task).survey(settings, **options) if task else survey(settings, **options)


def scoring_for(task: str) -> Scoring:
    return task_for(task).scoring


def method_for(recipe: Recipe) -> "Method[Any, Any]":
    return task_for(recipe.task).method(recipe.method)(recipe)


def initial_state(
    package: Package, classes: Sequence[str], recipe: Recipe, *, noisy: bool = False
) -> State:
    """What the first round starts from: the source's model or, if ``noisy``, empty sums."""
    package.check_task(recipe)
    if noisy:
        shape = len(classes), package.part("head")["weight"].shape[1] + 1
        return NoisySums(tuple(classes), {NOISY_SUMS: np.zeros(shape, np.float32)})
    import torch

    from tada.adaptation.method import MethodState

    arrays = task_for(recipe.task).source_weights(package, classes, recipe)
    weights = {name: torch.tensor(array).float() for name, array in arrays.items()}
    state = method_for(recipe).initial_state(MethodState.unlabelled(weights))
    return State(tuple(classes), {k: v.numpy().copy() for k, v in state.flat().items()})


def load_model(path: Path, packages: Path, device: str = "auto") -> "SiteModel":
    """Read a site's model, and from the folder ``packages`` the package that it builds on."""
    from tada.adaptation.site_model import read_stored

    arrays, fields = read_stored(path)
    package = Package.under(path, packages, fields["package"])
    return task_for(package.info.task).model().of(package, arrays, fields, device)


def current_model(site: Path, device: str = "auto") -> "SiteModel":
    """The model that the site folder uses now."""
    path = site / "models" / "current.safetensors"
    if not path.exists():
        raise TadaError(
            f"{site} has no model yet. Take part in a run, or adapt with `tada-client adapt`."
        )
    return load_model(path, site / "packages", device)

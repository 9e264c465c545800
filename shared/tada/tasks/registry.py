"""The way into each task. The tasks share package, rounds and losses, and differ behind these."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from tada.data.sample import Sample
from tada.package.file import Package
from tada.recipe import Recipe
from tada.runtime.files import Format

if TYPE_CHECKING:
    from tada.adaptation.learner import Learner, Outcome
    from tada.adaptation.site_model import SiteModel
    from tada.tasks.nuclei.learner import NucleiLearner, NucleiOutcome
    from tada.tasks.nuclei.model import NucleiModel

AnyLearner: TypeAlias = "Learner | NucleiLearner"
AnyOutcome: TypeAlias = "Outcome | NucleiOutcome"
AnyModel: TypeAlias = "SiteModel | NucleiModel"

NUCLEI_MODEL = Format("nuclei model", 1)


def learner_for(
    package: Package,
    samples: Sequence[Sample],
    recipe: Recipe,
    classes: Sequence[str],
    **options: Any,
) -> AnyLearner:
    """A site's learner, with the ``options`` of :class:`tada.adaptation.learner.Learner`."""
    package.check_task(recipe)
    if recipe.task == "nuclei":
        from tada.tasks.nuclei.learner import NucleiLearner

        return NucleiLearner(package, samples, recipe, classes, **options)
    from tada.adaptation.learner import Learner

    return Learner(package, samples, recipe, classes, **options)


def source_model(package: Package, device: str = "auto") -> AnyModel:
    """The source's model as it is."""
    return _model_type(package.info.task == "nuclei").source_only(package, device)


def load_model(path: Path, packages: Path, device: str = "auto") -> AnyModel:
    """Read a site's model, and from the folder ``packages`` the package that it builds on."""
    return _model_type(NUCLEI_MODEL.is_of(path)).load(path, packages, device)


def _model_type(nuclei: bool) -> "type[SiteModel] | type[NucleiModel]":
    if nuclei:
        from tada.tasks.nuclei.model import NucleiModel

        return NucleiModel
    from tada.adaptation.site_model import SiteModel

    return SiteModel

"""A package in the making, and the steps towards it that all tasks have in common."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from tada.data.taxonomy import Taxonomy, class_key
from tada.encoders.encoder import Encoder
from tada.equations.dither import Dither
from tada.package import statistics
from tada.package.file import Package, PackageInfo
from tada.recipe import PackageSettings, Recipe
from tada.runtime.console import notices
from tada.runtime.errors import TadaError
from tada.runtime.settings import validate

Part = dict[str, Tensor]

LAPLACE_RANK_DIVISOR = 5
"""The leading directions of features tell more about single images than those of gradients do,
so the Laplace factor gets that much fewer of them."""

WITHOUT_STATISTICS = (
    "So it has no Laplace posterior and no gradient subspaces: each site fits the posterior on its "
    "own images, and TADA's cross-domain and cross-class terms are left out."
)


@dataclass
class Contents:
    """What a task has made of the source.

    Attributes:
        header: Fields of :class:`PackageInfo`.
        withheld: The source's classes with too few patients, whose names are not written.
    """

    classes: list[str]
    parts: dict[str, Part]
    notes: list[str] = field(default_factory=list)
    header: dict[str, Any] = field(default_factory=dict)
    withheld: list[str] = field(default_factory=list)

    def add_encoder(self, encoder: Encoder) -> None:
        self.parts["backbone"] = encoder.model.state_dict()
        self.header |= encoder.spec.model_dump() | {"blocks": encoder.blocks()}

    def write(self, path: Path, recipe: Recipe) -> Package:
        taxonomy = taxonomy_of(self.classes, recipe, self.withheld)
        info = PackageInfo(
            task=recipe.task, taxonomy=taxonomy, notes=tuple(self.notes), **self.header
        )
        arrays = {
            f"{p}/{k}": v.cpu().numpy() for p, part in self.parts.items() for k, v in part.items()
        }
        return Package.write(path, info, arrays)


def head_statistics(
    data: statistics.SourceData, head: Part, settings: PackageSettings, dither: Dither | None = None
) -> dict[str, Part]:
    """A head's Laplace factors and gradient subspaces; nothing if there are too few patients."""
    if len(data.patients.unique()) < settings.min_statistics_patients:
        return {}
    source, anchor = statistics.gradient_statistics(data, head, settings, dither)
    rank = data.rank(settings) // LAPLACE_RANK_DIVISOR + 1
    posterior = statistics.fit_posterior(data, head, rank, dither)
    return {"laplace": posterior, "source": source, "anchor": anchor}


def large_classes(names: list[str], large: Tensor, settings: PackageSettings) -> Contents:
    """The classes with enough patients. The others' names are not written into the package."""
    contents = Contents([name for name, keep in zip(names, large, strict=True) if keep], {})
    floor = f"at least {settings.min_patients} patients (package.min_patients)"
    if len(contents.classes) < 2:
        raise TadaError(f"The source needs labelled images of two classes, each from {floor}.")
    if small := [name for name in names if name not in contents.classes]:
        contents.withheld = small
        notices.print(f"Left out of the package, for lack of {floor}: {', '.join(small)}.")
        contents.notes.append(f"Source classes without {floor} were withheld.")
    return contents


def taxonomy_of(classes: list[str], recipe: Recipe, withheld: Sequence[str] = ()) -> Taxonomy:
    """The taxonomy over ``classes``, without what the recipe says of the ``withheld``."""
    spelling = {class_key(name): name for name in (*classes, *withheld)}
    parts = {spelling.get(class_key(name), name): part for name, part in recipe.taxonomy.items()}
    parts = {name: part for name, part in parts.items() if name not in withheld}
    if len(classes) < 2:
        raise TadaError("The source needs labelled training images of at least two classes.")
    return validate(Taxonomy, {"source": classes, "parts": parts}, place="taxonomy")

"""The task ``bags``."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from tada.adaptation.task import Task
from tada.data.sample import Sample, Scale
from tada.data.settings import DataSettings
from tada.package.file import Arrays, Package
from tada.recipe import Recipe
from tada.runtime.settings import Settings
from tada.tasks.bags.predictions import BagScoring
from tada.tasks.bags.reading import Member, read_bags
from tada.tasks.bags.source_weights import source_weights

if TYPE_CHECKING:
    from tada.adaptation.exposure import Exposure
    from tada.adaptation.method import Method
    from tada.package.contents import Contents
    from tada.tasks.bags.model import BagModel
    from tada.tasks.bags.site_data import BagData


class BagTask(Task):
    class Options(Settings):
        background: str | None = None
        """The class of a bag in which no tile shows another. By default, its name tells."""

    scoring = BagScoring()
    parts = {
        "bags": "each class's noisy mean difference, the fraction of tiles that it pools, and the "
        "usual tile's distance from the mean"
    }
    defaults = {"rounds": 1}

    def unfit(self, recipe: Recipe) -> list[str]:
        given = {
            "taxonomy": recipe.taxonomy,
            "training.depth other than head": recipe.training.depth != "head",
        }
        return [key for key in given if given[key]]

    def methods(self) -> "Mapping[str, type[Method[Any, Any]]]":
        from tada.tasks.bags.methods import METHODS

        return METHODS

    def read(
        self,
        settings: DataSettings,
        *,
        known: Iterable[str] = (),
        scale: Scale | None = None,
        site: Path | None = None,
    ) -> list[Sample]:
        return [*read_bags(settings, tuple(known), scale, site)]

    def restated(self, samples: Sequence[Sample]) -> tuple[Sequence[Sample], dict[str, list[str]]]:
        rows = [(row, m.bag) for m in cast(Sequence[Member], samples) for row in m.as_rows()]
        return [row for row, _ in rows], {"bag": [bag for _, bag in rows]}

    def prepare(
        self, samples: Sequence[Sample] | None, recipe: Recipe, cache: Path, device: str
    ) -> "Contents":
        from tada.tasks.bags.prepare import prepare

        return prepare(cast(Sequence[Member] | None, samples), recipe, cache, device)

    def source_weights(self, package: Package, classes: Sequence[str], recipe: Recipe) -> Arrays:
        return source_weights(package, classes, recipe)

    def site_data(self) -> "type[BagData]":
        from tada.tasks.bags.site_data import BagData

        return BagData

    def model(self) -> "type[BagModel]":
        return self.site_data().Model

    def exposure(self) -> "type[Exposure]":
        from tada.tasks.bags.exposure import BagExposure

        return BagExposure

    def predict_files(
        self, model: Any, data: DataSettings, out: Path, inputs: Sequence[Path], counts_only: bool
    ) -> None:
        from tada.tasks.bags.command import predict_bags

        predict_bags(model, data, out, inputs)


TASK = BagTask

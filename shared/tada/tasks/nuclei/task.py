"""The task ``nuclei``."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tada.adaptation.task import Task
from tada.data.sample import Sample
from tada.data.settings import DataSettings
from tada.package.file import Arrays, Package
from tada.recipe import Recipe
from tada.tasks.nuclei.scoring import NUCLEI
from tada.tasks.nuclei.settings import NucleiSettings
from tada.tasks.nuclei.source_weights import source_weights

if TYPE_CHECKING:
    from tada.adaptation.method import Method
    from tada.package.contents import Contents
    from tada.tasks.nuclei.model import NucleiModel
    from tada.tasks.nuclei.site_data import NucleiData


class NucleiTask(Task):
    Options = NucleiSettings
    site_options = ("match_stain",)
    scoring = NUCLEI
    masks = True
    parts = {
        "foreground": "the same five parts for the head that tells nuclei from background",
        "distances": "the head that gives each pixel's place in its nucleus",
        "stain": "how much haematoxylin and eosin the source's usual image holds",
    }
    defaults = {
        "rounds": 3,
        "model": {"backbone": "resnet18.a1_in1k"},
        "training": {
            "steps": 10,
            "batch_size": 256,
            "learning_rate": 1e-4,
            "gradients": "backpack",
        },
        "pseudo_labels": {"teacher": "self"},
        "losses": {"supervised": 0.1, "dice": 1, "consistency": 0, "contrastive": 0},
    }

    def unfit(self, recipe: Recipe) -> list[str]:
        model = recipe.model
        given = {
            "pseudo_labels.teacher other than self": recipe.pseudo_labels.teacher != "self",
            "training.depth other than head": recipe.training.depth != "head",
            "losses.source": recipe.losses.source,
            "model.checkpoint": model.checkpoint,
            "model.arguments or ship_weights": model.arguments or not model.ship_weights,
            "model.centred": model.centred,
            "model.classes, taps, mean or std": any(
                (model.classes, model.taps, model.mean, model.std)
            ),
            "package.epsilon": recipe.package.epsilon,
        }
        return [key for key in given if given[key]]

    def methods(self) -> "Mapping[str, type[Method[Any, Any]]]":
        from tada.tasks.nuclei.methods import METHODS

        return METHODS

    def prepare(
        self, samples: Sequence[Sample] | None, recipe: Recipe, cache: Path, device: str
    ) -> "Contents":
        from tada.tasks.nuclei.source import prepare

        return prepare(samples, recipe, device)

    def source_weights(self, package: Package, classes: Sequence[str], recipe: Recipe) -> Arrays:
        return source_weights(package, classes, recipe)

    def site_data(self) -> "type[NucleiData]":
        from tada.tasks.nuclei.site_data import NucleiData

        return NucleiData

    def model(self) -> "type[NucleiModel]":
        from tada.tasks.nuclei.model import NucleiModel

        return NucleiModel

    def predict_files(
        self, model: Any, data: DataSettings, out: Path, inputs: Sequence[Path], counts_only: bool
    ) -> None:
        from tada.tasks.nuclei.command import find_nuclei

        find_nuclei(model, data, out, inputs, counts_only=counts_only)


TASK = NucleiTask

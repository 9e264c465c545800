"""The task ``classification``."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tada.adaptation.task import Task
from tada.data.sample import Sample
from tada.package.file import Arrays, Package
from tada.recipe import Recipe
from tada.runtime.errors import TadaError
from tada.scores.scoring import IMAGES
from tada.tasks.classification.source_weights import source_weights

if TYPE_CHECKING:
    from tada.adaptation.exposure import Exposure
    from tada.package.contents import Contents
    from tada.tasks.classification.model import Classifier
    from tada.tasks.classification.site_data import ImageData


class Classification(Task):
    scoring = IMAGES
    one_label = True

    def prepare(
        self, samples: Sequence[Sample] | None, recipe: Recipe, cache: Path, device: str
    ) -> "Contents":
        from tada.tasks.classification.checkpoint_score import score_checkpoint
        from tada.tasks.classification.prepare import prepare

        if samples is None and recipe.model.checkpoint and len(recipe.model.classes) < 2:
            raise TadaError(
                "Without source images, a checkpoint needs a head, and `classes`: its class names, "
                "in the model's order."
            )
        contents = prepare(samples, recipe, cache, device)
        score_checkpoint(contents, samples or (), cache, device)
        return contents

    def source_weights(self, package: Package, classes: Sequence[str], recipe: Recipe) -> Arrays:
        return source_weights(package, classes, recipe)

    def site_data(self) -> "type[ImageData]":
        from tada.tasks.classification.site_data import ImageData

        return ImageData

    def exposure(self) -> "type[Exposure]":
        from tada.tasks.classification.exposure import ImageExposure

        return ImageExposure

    def model(self) -> "type[Classifier]":
        return self.site_data().Model


TASK = Classification

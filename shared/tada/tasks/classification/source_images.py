"""The settings that are measured on the source's images: their size, and any central subject."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from statistics import median_low

from PIL import Image

from tada.data.feature_files import is_feature_file
from tada.data.loading import load_image
from tada.data.sample import Sample, UnreadableImage
from tada.encoders.centre import are_centred
from tada.encoders.loaders.features import measured
from tada.encoders.spec import IMPORTED
from tada.recipe import ModelSettings, Recipe
from tada.runtime.console import notices
from tada.runtime.errors import TadaError

SIZED_IMAGES, VIEWED_IMAGES = 16, 128


def suited(samples: Sequence[Sample], recipe: Recipe) -> tuple[ModelSettings, int | None]:
    """The model's settings for these source images, and the images' median shorter side.

    Under differential privacy nothing is read off the images, since it would have no noise.
    """
    settings = recipe.model
    if recipe.package.epsilon:  # A published model's own head was trained without it.
        settings = settings.model_copy(update={"keep_head": False})
    if samples and is_feature_file(samples[0].path):
        return _for_features(samples, recipe), None
    if any(sample.slide for sample in samples):
        return settings, settings.scale.side
    if recipe.package.epsilon:
        return settings, None
    if settings.centred is None and not settings.checkpoint:
        centred = are_centred(_some_images(samples, VIEWED_IMAGES))
        settings = settings.model_copy(update={"centred": centred})
        if centred:
            notices.print(
                "The images have their subject in the middle, so the model weighs that most. "
                "If all parts count, as in tissue, set `model.centred: false` and prepare anew."
            )
    sides = [min(image.size) for image in _some_images(samples, SIZED_IMAGES)]
    return settings, median_low(sides) if sides else None


def _for_features(samples: Sequence[Sample], recipe: Recipe) -> ModelSettings:
    needs_images = {
        "model.checkpoint": recipe.model.checkpoint,
        "package.epsilon": recipe.package.epsilon,
        "training.depth": recipe.training.depth != "head",
    }
    for key in filter(needs_images.get, needs_images):
        raise TadaError(f"{key} needs images, and {samples[0].path} holds features. Leave it out.")
    return ModelSettings(backbone=IMPORTED, arguments=measured(samples))


def _some_images(samples: Sequence[Sample], most: int) -> Iterator[Image.Image]:
    for sample in samples[:: len(samples) // most + 1]:
        with suppress(UnreadableImage):
            yield load_image(sample)

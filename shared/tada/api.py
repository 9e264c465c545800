"""TADA from Python. Each function imports what it needs, so that ``import tada`` stays quick."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from PIL.Image import Image

    from tada.package import Package
    from tada.predictions import Predictions
    from tada.site_model import SiteModel

AnyPath = str | PathLike[str]


class Model:
    """A classifier, from :func:`load_model`."""

    def __init__(self, model: "SiteModel") -> None:
        self._model = model

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, in the order of the probabilities."""
        return self._model.classes

    def predict(self, images: "Iterable[Image | AnyPath] | Image | AnyPath") -> "Predictions":
        """Classify Pillow images or image files. An unreadable file raises a TadaError."""
        from PIL import Image, ImageOps

        from tada.data import Sample
        from tada.data.images import load_image
        from tada.data.pixels import as_rgb
        from tada.data.slide import is_slide
        from tada.errors import TadaError

        def picture(image: "Image.Image | AnyPath") -> Image.Image:
            if isinstance(image, Image.Image):
                return as_rgb(ImageOps.exif_transpose(image))
            if is_slide(path := Path(image)):
                raise TadaError(f"{path} is a whole slide. Use predict_data, which tiles it.")
            return load_image(Sample(path.name, path, None, path.name))

        if isinstance(images, str | PathLike | Image.Image):
            images = [images]
        return self._model.predict(map(picture, images))

    def predict_data(self, data: AnyPath, **settings: Any) -> "tuple[list[str], Predictions]":
        """Classify a folder, table or slide. An unreadable image gets NaN.

        Args:
            settings: How to read the data, such as ``mpp=0.5`` or ``columns={"path": "ID"}``.

        Returns:
            The name of each image or tile, and the predictions in that order.
        """
        from tada.data import DataSettings
        from tada.data.reading import read_to_predict
        from tada.inference import predict_samples
        from tada.settings import validate

        reading = validate(DataSettings, {"data": data, **settings}, place="predict_data")
        samples = read_to_predict(reading, self._model.preprocessing.scale)
        return [sample.name for sample in samples], predict_samples(self._model, samples)[0]


def load_model(path: AnyPath, device: str = "auto") -> Model:
    """Load the model in use at a site, given its folder or config; or an exported safetensors."""
    path = Path(path)
    if path.suffix == ".safetensors":
        from tada.export import read_safetensors

        return Model(read_safetensors(path, device))
    from tada.inference import current_model

    return Model(current_model(path.parent if path.is_file() else path, device))


def prepare_package(
    data: AnyPath | dict[str, Any] | None,
    out: AnyPath,
    *,
    cache: AnyPath | None = None,
    device: str = "auto",
    **recipe: Any,
) -> "Package":
    """Write a source package to the file ``out``.

    Args:
        data: The labelled source images, or their data settings; None for a checkpoint alone.
        cache: Where to keep their features. By default they are not kept.
        recipe: Keys of the coordinator's config, such as ``model={"size": 160}``.
    """
    from tada.data import DataSettings, Scale, read_samples
    from tada.prepare import prepare
    from tada.recipe import Recipe
    from tada.settings import validate

    settings, samples = validate(Recipe, recipe, place="prepare_package"), None
    if data is not None:
        values = data if isinstance(data, dict) else {"data": data}
        reading = validate(DataSettings, values, place="prepare_package")
        scale = Scale(settings.model.size, settings.model.mpp)
        samples = read_samples(reading, known=settings.model.classes, scale=scale)
    with TemporaryDirectory() as scratch:
        return prepare(samples, settings, Path(out), cache=Path(cache or scratch), device=device)

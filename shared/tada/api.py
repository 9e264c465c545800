"""TADA from Python. Each function imports what it needs, so that ``import tada`` stays quick."""

from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from PIL.Image import Image

    from tada.data import DataSettings, Sample
    from tada.data.masks.instances import Nuclei
    from tada.data.sample import Levels
    from tada.package.file import Package
    from tada.scores.predictions import Predictions
    from tada.tasks.classification.model import Classifier
    from tada.tasks.nuclei.findings import Findings
    from tada.tasks.nuclei.model import NucleiModel

AnyPath = str | PathLike[str]


class Model:
    """A classifier, from :func:`load_model`."""

    def __init__(self, model: "Classifier", levels: "Levels | None" = None) -> None:
        self._model, self._levels = model, levels

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, in the order of the probabilities."""
        return self._model.classes

    def predict(self, images: "Iterable[Image | AnyPath] | Image | AnyPath") -> "Predictions":
        """Classify Pillow images or image files. An unreadable file raises a TadaError."""
        pictures = _pictures(images, self._levels, self._model.preprocessing.size)
        return self._model.predict(image for image, _ in pictures)

    def predict_data(self, data: AnyPath, **settings: Any) -> "tuple[list[str], Predictions]":
        """Classify a folder, table or slide. An unreadable image gets NaN.

        Args:
            settings: How to read the data, such as ``mpp=0.5`` or ``columns={"path": "ID"}``.

        Returns:
            The name of each image or tile, and the predictions in that order.
        """
        from tada.data.reading import read_to_predict
        from tada.tasks.classification.inference import predict_samples

        reading = _reading({"data": data, "pixel_range": self._levels, **settings}, "predict_data")
        samples = read_to_predict(reading, self._model.preprocessing.scale)
        return [sample.name for sample in samples], predict_samples(self._model, samples)[0]


class Segmenter:
    """A model of nuclei, from :func:`load_model`."""

    def __init__(self, model: "NucleiModel", levels: "Levels | None" = None) -> None:
        self._model, self._levels = model, levels

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, in the order of the counts."""
        return self._model.classes

    def predict(self, images: "Iterable[Image | AnyPath] | Image | AnyPath") -> "list[Nuclei]":
        """The nuclei of each Pillow image or image file, which may have any size."""
        from tada.tasks.nuclei.predicting import nuclei_of

        pictures = _pictures(images, self._levels)
        return [nuclei_of(self._model, image, sample) for image, sample in pictures]

    def predict_data(
        self, data: AnyPath, out: AnyPath | None = None, **settings: Any
    ) -> "tuple[list[str], Findings]":
        """Count the nuclei in a folder, table or slide.

        Args:
            out: A folder for each image's masks, outlines and picture.
            settings: How to read the data, such as ``mpp=0.25`` or ``columns={"path": "ID"}``.

        Returns:
            The name of each image or slide, and the findings in that order.
        """
        from tada.tasks.nuclei.predicting import plan_files, predict_nuclei, read_inputs

        reading = _reading({"data": data, "pixel_range": self._levels, **settings}, "predict_data")
        samples = read_inputs(reading, self._model.preprocessing.scale)
        files = plan_files(samples, Path(out)) if out else None
        findings, _ = predict_nuclei(self._model, samples, reading, files)
        return [sample.name for sample in samples], findings


def _pictures(
    images: "Iterable[Image | AnyPath] | Image | AnyPath",
    levels: "Levels | None",
    size: int | None = None,
) -> "Iterator[tuple[Image, Sample]]":
    from PIL import Image, ImageOps

    from tada.data import Sample
    from tada.data.images.loading import load_image
    from tada.data.images.pixels import as_rgb
    from tada.data.slides.slide import is_slide
    from tada.runtime.errors import TadaError

    for image in [images] if isinstance(images, str | PathLike | Image.Image) else images:
        path = Path("image" if isinstance(image, Image.Image) else image)
        sample = Sample(path.name, path, None, path.name, levels=levels)
        if isinstance(image, Image.Image):
            yield as_rgb(ImageOps.exif_transpose(image), levels), sample
        elif is_slide(path):
            raise TadaError(f"{path} is a whole slide. Use predict_data, which tiles it.")
        else:
            yield load_image(sample, size), sample


def _reading(values: dict[str, Any], place: str) -> "DataSettings":
    from tada.data import DataSettings
    from tada.runtime.settings import validate

    return validate(DataSettings, values, place=place)


def load_model(path: AnyPath, device: str = "auto") -> Model | Segmenter:
    """Load the model in use at a site, given its folder or config; or an exported safetensors."""
    from tada.adaptation.task import current_model
    from tada.data.images.depth import recorded_levels
    from tada.tasks.classification.export import read_safetensors
    from tada.tasks.classification.model import Classifier

    path = Path(path)
    if path.suffix == ".safetensors":
        return Model(cast(Classifier, read_safetensors(path, device)))
    site = path.parent if path.is_file() else path
    model, levels = current_model(site, device), recorded_levels(site)
    return (Model if isinstance(model, Classifier) else Segmenter)(cast(Any, model), levels)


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
    from tada.adaptation.task import task_for
    from tada.data import Scale
    from tada.recipe import Recipe
    from tada.runtime.settings import validate
    from tada.tasks.preparing import prepare

    settings, samples = validate(Recipe, recipe, place="prepare_package"), None
    if data is not None:
        values = data if isinstance(data, dict) else {"data": data}
        reading = _reading(values, "prepare_package")
        scale = Scale(settings.model.size, settings.model.mpp)
        samples = task_for(settings.task).read(reading, known=settings.model.classes, scale=scale)
    with TemporaryDirectory() as scratch:
        return prepare(samples, settings, Path(out), cache=Path(cache or scratch), device=device)

"""TADA from Python. Each function imports what it needs, so that ``import tada`` stays quick."""

from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from PIL.Image import Image
    from torch import nn

    from tada.adaptation.site_model import SiteModel
    from tada.data import DataSettings, Sample
    from tada.data.arrays import Normalisation
    from tada.data.masks.instances import Nuclei
    from tada.data.sample import Levels, Scale
    from tada.package.file import Package
    from tada.recipe import Recipe
    from tada.scores.predictions import Predictions
    from tada.tasks.classification.model import Classifier
    from tada.tasks.nuclei.findings import Findings
    from tada.tasks.nuclei.model import NucleiModel

AnyPath = str | PathLike[str]


class Model:
    """A classifier, from :func:`load_model` or :func:`adapt`."""

    def __init__(self, model: "Classifier", levels: "Levels | None" = None) -> None:
        self._model, self._levels = model, levels

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, in the order of the probabilities."""
        return self._model.classes

    @property
    def reason(self) -> str:
        """Whether the model is adapted, and why."""
        return self._model.decision.reason

    @property
    def module(self) -> "nn.Module":
        """The model as a PyTorch module, from normalised images to probabilities."""
        return self._model.module

    def predict(self, images: Any, *, normalised: bool = False) -> "Predictions":
        """Classify files, Pillow images, arrays or tensors: one, a batch, or any iterable.

        Args:
            normalised: Whether floating-point images have the model's mean and std applied.
        """
        from tada.data.arrays import as_array, is_array
        from tada.tasks.classification.inference import predict_vectors

        if is_array(images) and not self._model.package.info.reads_images:
            return predict_vectors(self._model, as_array(images))
        steps = self._model.preprocessing
        undone = (steps.mean, steps.std) if normalised else None
        pictures = _pictures(images, self._levels, steps.size, undone)
        return self._model.predict(image for image, _ in pictures)

    def save(self, path: AnyPath) -> None:
        """Write a ``.safetensors`` file for :func:`load_model`, or an ``.onnx`` file."""
        from tada.runtime.errors import TadaError
        from tada.tasks.classification import export

        if (path := Path(path)).suffix == ".onnx":
            export.write_onnx(self._model, path)
        elif path.suffix == ".safetensors":
            export.write_safetensors(self._model, path)
        else:
            raise TadaError(f"{path}: the name must end in .safetensors or .onnx.")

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

    def predict(self, images: Any) -> "list[Nuclei]":
        """The nuclei of each file, Pillow image, array or tensor, which may have any size."""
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
    images: Any,
    levels: "Levels | None",
    size: int | None = None,
    normalised: "Normalisation | None" = None,
) -> "Iterator[tuple[Image, Sample]]":
    from PIL import Image, ImageOps

    from tada.data import Sample
    from tada.data.arrays import is_array, pictures_in
    from tada.data.images.pixels import as_rgb
    from tada.data.loading import load_image
    from tada.data.slides.slide import is_slide
    from tada.runtime.errors import TadaError

    single = is_array(images) or isinstance(images, str | PathLike | Image.Image)
    for image in [images] if single else images:
        if is_array(image):
            yield from _pictures(pictures_in(image, normalised), levels)
            continue
        if not isinstance(image, str | PathLike | Image.Image):
            raise TadaError(f"A {type(image).__name__} is no file, Pillow image, array or tensor.")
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


def _samples(
    data: Any, place: str, recipe: "Recipe", known: Sequence[str], scale: "Scale"
) -> "list[Sample]":
    from tada.adaptation.task import task_for

    reading = _reading(data if isinstance(data, dict) else {"data": data}, place)
    return task_for(recipe.task).read(reading, known=known, scale=scale)


def _wrapped(model: "SiteModel", levels: "Levels | None" = None) -> Model | Segmenter:
    from tada.tasks.classification.model import Classifier

    return (Model if isinstance(model, Classifier) else Segmenter)(cast(Any, model), levels)


def load_model(
    path: AnyPath,
    device: str = "auto",
    *,
    module: "nn.Module | None" = None,
    weights: AnyPath | None = None,
) -> Model | Segmenter:
    """Load a site's model or a coordinator's shared model, given the folder; or a saved file.

    Args:
        module: For a model that :func:`adapt` made of a module, one of the same architecture.
        weights: For a shared model whose package only names its weights, your copy of them.
    """
    from tada.adaptation.shared_model import read_shared_model
    from tada.adaptation.state import SHARED_MODEL
    from tada.adaptation.task import current_model
    from tada.data.bit_depth import recorded_levels
    from tada.encoders.loaders.module import lend
    from tada.tasks.classification.export import read_safetensors

    if module is not None:
        lend(module)
    if (path := Path(path)).suffix != ".safetensors":
        folder = path.parent if path.is_file() else path
        if not (path := folder / "model.safetensors").exists() or (folder / "models").exists():
            return _wrapped(current_model(folder, device), recorded_levels(folder))
    if SHARED_MODEL.is_of(path):
        return _wrapped(read_shared_model(path, device, Path(weights) if weights else None))
    return _wrapped(read_safetensors(path, device))


def adapt(
    model: "nn.Module | dict[str, Any] | AnyPath",
    data: Any,
    *,
    classes: Sequence[str] = (),
    source: Any = None,
    size: int | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    normalised: bool = False,
    cache: AnyPath | None = None,
    device: str = "auto",
    **recipe: Any,
) -> Model | Segmenter:
    """Adapt a trained model to your images, on this machine alone. The model is not changed.

    Example:
        ``tada.adapt(net, "scans", classes=["normal", "tumour"], size=224).predict(tensor)``

    Args:
        model: A module; a backbone's name; the config's ``model`` section; or a package's file.
        data: A folder or table, a dictionary of data settings, a ``Dataset``, or an array.
        classes: What the model's outputs stand for, in their order.
        source: Labelled images like those it was trained on. A model with no head needs them.
        size, mean, std: The model's input. By default its own, or else 224 and ImageNet's.
        normalised: Whether a dataset's floating-point images have that mean and std applied.
        cache: Where to keep the features. By default they are not kept.
        recipe: Keys of the coordinator's config, such as ``method="shot"``.
    """
    from tada.adaptation.learner import Learner
    from tada.data.arrays import write_dataset
    from tada.encoders.encoder import source_spec
    from tada.package.file import Package
    from tada.recipe import Recipe
    from tada.runtime.settings import validate
    from tada.tasks.preparing import prepare

    is_package = isinstance(model, str | PathLike) and Path(model).suffix == ".safetensors"
    package = Package.load(Path(cast(AnyPath, model))) if is_package else None
    given = {"classes": tuple(classes) or None, "size": size, "mean": mean, "std": std}
    with TemporaryDirectory() as scratch:
        kept = Path(cache or scratch)
        own = {} if package else _model_settings(model, Path(scratch) if source is None else None)
        own |= {key: value for key, value in given.items() if value is not None}
        task = {"task": package.info.task} if package else {}
        settings = validate(Recipe, task | recipe | {"model": own}, place="adapt")

        def read(images: Any, name: str, known: Sequence[str], scale: "Scale") -> "list[Sample]":
            if not isinstance(images, str | PathLike | dict):
                steps = (package.info if package else source_spec(settings.model)).preprocessing
                undone = (steps.mean, steps.std) if normalised else None
                images = write_dataset(images, Path(scratch, name), known, undone)
            return _samples(images, f"adapt: {name}", settings, known, scale)

        if package is None:
            known = (
                None
                if source is None
                else read(source, "source", settings.model.classes, settings.model.scale)
            )
            package = prepare(known, settings, Path(scratch, "package"), cache=kept, device=device)
        samples = read(data, "data", package.taxonomy.known, package.preprocessing.scale)
        labels = {label for sample in samples if sample.split == "train" for label in sample.labels}
        names = package.taxonomy.classes(labels)
        learner = Learner(package, samples, settings, names, cache=kept, device=device)
        return _wrapped(learner.site_model(None), samples[0].levels)


def _model_settings(model: Any, folder: Path | None) -> dict[str, Any]:
    """With a ``folder``, a module is also saved there, as a source's checkpoint."""
    import torch

    from tada.encoders.loaders.module import settings_of

    if not isinstance(model, torch.nn.Module):
        return dict(model) if isinstance(model, dict) else {"backbone": model}
    if folder:
        torch.save(model.state_dict(), folder / "module.pt")
    return settings_of(model) | {"checkpoint": folder and folder / "module.pt"}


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
    from tada.recipe import Recipe
    from tada.runtime.settings import validate
    from tada.tasks.preparing import prepare

    settings, samples = validate(Recipe, recipe, place="prepare_package"), None
    if data is not None:
        samples = _samples(
            data, "prepare_package", settings, settings.model.classes, settings.model.scale
        )
    with TemporaryDirectory() as scratch:
        return prepare(samples, settings, Path(out), cache=Path(cache or scratch), device=device)

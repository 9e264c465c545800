"""One uploaded file through the site's model, by the same route as ``predict``."""

import re
from pathlib import Path
from threading import Lock

from PIL import Image
from pydantic import BaseModel, Field

from tada.adaptation.task import task_for
from tada.data.reading import read_rows, read_to_predict
from tada.data.slides.slide import is_whole_slide
from tada.runtime.errors import TadaError
from tada.tasks.classification.inference import predict_samples
from tada_client.config import SiteConfig
from tada_client.predicting.thresholds import Targets
from tada_client.site.models import Models, current_classifier
from tada_client.site.other_data import settings_for

_TIFF = re.compile(rb"II[*+]\0|MM\0[*+]")
_DICOM_WITHOUT_PREAMBLE = re.compile(rb"[\x02\x08]\x00|\x00\x08")


class Prediction(BaseModel):
    """A row of `tada-client predict`."""

    label: str = Field(description="The likeliest class.")
    confidence: float = Field(description="Its probability.")
    uncertainty: float = Field(description="From 0 to 1.")
    review: bool = Field(description="Whether a person should look at the image.")
    unfamiliar: bool = Field(description="Whether it is unlike those that the model knows.")
    probabilities: dict[str, float] = Field(description="By class.")
    positive: bool | None = Field(None, description="Only with --sensitivity.")
    set: list[str] | None = Field(None, description="Only with --error. It can be empty.")
    model: int | None = Field(description="The number that `tada-client models` gives it.")


class ModelInUse(BaseModel):
    number: int | None
    classes: tuple[str, ...]


class BadImage(Exception):
    """The fault is in the request, and not at the site."""


class Service:
    """Predicts with the model in use, one image at a time, and follows a change of model."""

    def __init__(self, config: SiteConfig, folder: Path, targets: Targets) -> None:
        self._config, self._folder, self._targets = config, folder, targets
        self._lock, self._models = Lock(), Models(folder)
        self._loaded: object = None
        self._refresh()

    def describe(self) -> ModelInUse:
        with self._lock:
            self._refresh()
            return ModelInUse(number=self._number, classes=self._model.classes)

    def predict(self, upload: Path) -> Prediction:
        """Predict the file, which gets the extension of its kind."""
        path = upload.rename(_named(upload))
        with self._lock:
            self._refresh()
            settings = settings_for(self._config, self._folder, path)
            try:
                if is_whole_slide(read_rows(settings)[0]):
                    raise TadaError("This is a whole slide. Use `tada-client predict`.")
                samples = read_to_predict(settings, self._model.preprocessing.scale)
                found, _ = predict_samples(self._model, samples)
            except TadaError as error:
                raise BadImage(str(error).replace(str(path), "The file")) from error
            point, sets = self._thresholds.point, self._thresholds.sets
            return Prediction(
                label=found.labels[0],
                confidence=found.confidence[0],
                uncertainty=found.uncertainty[0],
                review=found.review[0],
                unfamiliar=found.unfamiliar[0],
                probabilities=dict(zip(found.classes, found.probabilities[0], strict=True)),
                positive=point.positives(found)[0] if point else None,
                set=sets.names(found)[0] if sets else None,
                model=self._number,
            )

    def _refresh(self) -> None:
        current = self._models.current
        stamp = current.exists() and ((status := current.stat()).st_ino, status.st_mtime_ns)
        if stamp == self._loaded:
            return
        limit, instead = "Only a classifier can be served", "Use `tada-client predict`."
        version = self._models.in_use()
        model = current_classifier(self._folder, self._config.device, limit, instead)
        if self._targets != Targets() and not task_for(task := model.package.info.task).one_label:
            raise TadaError(f"--positive and --error are for classified images, not {task}.")
        self._thresholds = self._targets.thresholds(model, self._config, self._folder)
        model.predict([Image.new("RGB", (8, 8))])  # The first image takes longest.
        self._model, self._number, self._loaded = model, version and version.number, stamp


def _named(upload: Path) -> Path:
    """Other pictures are told apart by their content, whatever their extension."""
    with upload.open("rb") as file:
        start = file.read(132)
    if start[128:] == b"DICM" or _DICOM_WITHOUT_PREAMBLE.match(start):
        return upload.with_suffix(".dcm")
    return upload.with_suffix(".tif" if _TIFF.match(start) else ".png")

"""What ``--sensitivity`` and ``--error`` add to predictions, and the labelled rows behind it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tada.data import DataSettings, Sample
from tada.data.taxonomy import class_key
from tada.runtime.console import console, notices
from tada.runtime.errors import TadaError
from tada.runtime.wording import counted
from tada.scores.conformal import PredictionSets, patients_needed
from tada.scores.metrics import positions
from tada.scores.operating_point import OperatingPoint
from tada.scores.predictions import Predictions
from tada.tasks.classification.model import Classifier
from tada_client.config import SiteConfig
from tada_client.predicting.sensitivity import assess, calibrate, positive_classes, readable
from tada_client.site.other_data import is_own, own_samples, read_for, unlearned


@dataclass(frozen=True)
class Thresholds:
    """The classes of ``--positive``, and what was calibrated."""

    positive: tuple[str, ...] = ()
    point: OperatingPoint | None = None
    sets: PredictionSets | None = None


@dataclass(frozen=True)
class Targets:
    """The rates that the user asks for."""

    positive: Sequence[str] = ()
    sensitivity: float | None = None
    error: float | None = None
    calibration: DataSettings | None = None

    def __post_init__(self) -> None:
        if self.sensitivity is not None and not (self.positive and 0 < self.sensitivity < 1):
            raise TadaError(
                "--sensitivity takes a share such as 0.95, and needs --positive CLASS. No number "
                "of images supports a sensitivity of 1."
            )
        if self.error is not None and not (self.calibration and 0 < self.error < 1):
            raise TadaError(
                "--error takes a share such as 0.1, and needs --calibration: labelled images that "
                "the model has not learned from."
            )
        if self.calibration and self.sensitivity is None and self.error is None:
            raise TadaError("--calibration needs --sensitivity or --error.")

    def thresholds(self, model: Classifier, config: SiteConfig, folder: Path) -> Thresholds:
        """Calibrate the model, and print how it does."""
        classes = positive_classes(model, self.positive) if self.positive else ()
        if self.sensitivity is None and self.error is None:
            return Thresholds(classes)
        settings = self.calibration or config
        given = read_for(model, settings, config, folder)
        own = own_samples(model, config, folder) if self.calibration else given
        rows, predictions = readable(model, self._rows(settings, config, given, own))
        point = sets = None
        if self.sensitivity is not None:
            point = calibrate(model, rows, predictions, classes, self.sensitivity)
            used = {(os.path.realpath(sample.path), sample.part) for sample in rows}
            test = (sample for sample in own if sample.is_scored)
            assess(
                model, [s for s in test if (os.path.realpath(s.path), s.part) not in used], point
            )
        if self.error is not None:
            sets = _sets(rows, predictions, self.error)
        return Thresholds(classes, point, sets)

    def _rows(
        self, settings: DataSettings, config: SiteConfig, given: list[Sample], own: list[Sample]
    ) -> list[Sample]:
        """Test rows are only scored, unless a table of nothing else is given for calibration."""
        labelled = [sample for sample in given if sample.label]
        rows = [sample for sample in labelled if sample.split == "train"]
        if not is_own(config, settings.data) and all(s.split == "test" for s in given):
            rows = labelled
        if not rows:
            raise TadaError(
                f"{settings.data} has no labelled image to choose a threshold on; test rows are "
                "only scored. Label some, or give a labelled set with --calibration."
            )
        if not self.calibration:
            notices.print(
                "Warning: the threshold is chosen on images that the model has learned from, so it "
                "will find fewer new cases. Give other labelled images with --calibration."
            )
        elif not (rows := unlearned(rows, own)):
            raise TadaError(
                f"{settings.data}: the model has learned from its labelled training images, so "
                "they say nothing of new ones. Give other labelled images with --calibration."
            )
        return rows


def _sets(samples: Sequence[Sample], predictions: Predictions, error: float) -> PredictionSets:
    classes = predictions.classes
    keys = set(map(class_key, classes))
    rows = [row for row, sample in enumerate(samples) if class_key(str(sample.label)) in keys]
    if others := {str(s.label) for s in samples if class_key(str(s.label)) not in keys}:
        notices.print(
            f"Warning: the model cannot answer {', '.join(sorted(others))}, so no set holds that. "
            "The error rate is for images of the model's own classes."
        )
    patients = np.array([samples[row].patient for row in rows])
    if (count := len(set(patients))) < patients_needed(error):
        raise TadaError(
            f"--error {error:g} needs labelled images of at least {patients_needed(error):,} "
            f"patients, and --calibration has {count:,}. Label more, or allow a larger error."
        )
    truth = positions([str(samples[row].label) for row in rows], classes)
    probabilities = predictions.probabilities[rows]
    sets = PredictionSets.calibrated(probabilities, truth, patients, error)
    console.print(
        f"Sets miss the true class in {100 * error:g}% of images like the {len(rows):,} they were "
        f"calibrated on, of {counted(count, 'patient')}."
    )
    for index, name in enumerate(classes):
        images = int((truth == index).sum())
        how = "holds by itself" if sets.by_class[index] else "holds only together with others"
        console.print(
            f"  {name}: p >= {sets.thresholds[index]:.6g}, from {counted(images, 'image')}; "
            f"the rate {how if images else 'is not known to hold'}"
        )
    return sets

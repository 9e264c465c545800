"""DICOM images, as a viewer shows them."""

import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from tada.data.images.pixels import check_area, stretch
from tada.data.sample import UnreadableImage
from tada.runtime.extras import require

_WHOLE_SLIDE = "1.2.840.10008.5.1.4.1.1.77.1.6"


class Description(NamedTuple):
    """The patient id, and the series id if the file is a part of a whole slide; or empty."""

    patient: str = ""
    slide: str = ""


def describe(path: Path) -> Description:
    """Read the header. A damaged one says nothing; decoding the image then gives the cause."""
    pydicom = require("pydicom", extra="dicom")
    tags = ["PatientID", "SOPClassUID", "SeriesInstanceUID"]
    try:
        with warnings.catch_warnings(action="ignore"):
            header = pydicom.dcmread(path, stop_before_pixels=True, specific_tags=tags)
            patient, kind, series = (str(header.get(tag) or "").strip() for tag in tags)
    except Exception:
        return Description()
    return Description(patient, (series or path.name) if kind == _WHOLE_SLIDE else "")


def decode(path: Path) -> Image.Image:
    """Apply the palette; or the rescale, the first window and the polarity."""
    pydicom = require("pydicom", extra="dicom")
    dataset = pydicom.dcmread(path, defer_size="1 MB", force=True)
    if not {"PixelData", "FloatPixelData", "DoubleFloatPixelData"} & set(dataset.dir()):
        raise UnreadableImage(path, "it is not DICOM, is cut short, or holds no image")
    if (frames := int(dataset.get("NumberOfFrames") or 1)) > 1:
        raise UnreadableImage(path, f"it holds {frames} frames. Export the one that you mean")
    check_area(path, dataset.Columns, dataset.Rows)
    values = dataset.pixel_array
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        colours = pydicom.pixels.apply_color_lut(values, dataset)[..., :3]
        return Image.fromarray(stretch(colours, 0, np.iinfo(colours.dtype).max))
    if values.ndim == 3:
        return Image.fromarray(stretch(values, 0, 2**dataset.BitsStored - 1))
    grey = _windowed(pydicom.pixels.apply_modality_lut(values, dataset), dataset, pydicom)
    inverted = dataset.PhotometricInterpretation == "MONOCHROME1"
    return Image.fromarray(255 - grey if inverted else grey).convert("RGB")


def _windowed(values: np.ndarray, dataset: Any, pydicom: Any) -> np.ndarray:
    """The VOI step of DICOM PS3.3 C.11.2, onto 0..255."""
    if tables := dataset.get("VOILUTSequence"):
        looked_up = pydicom.pixels.apply_voi(values.astype(int), dataset)
        return stretch(looked_up, 0, 2 ** tables[0].LUTDescriptor[2] - 1)
    window = [dataset.get(tag) for tag in ("WindowCenter", "WindowWidth")]
    if None in window or not np.ravel(window[1])[0] > 0:
        return stretch(values, float(values.min()), float(values.max()))
    centre, width = (float(np.ravel(value)[0]) for value in window)
    function = dataset.get("VOILUTFunction")
    if function == "SIGMOID":
        return stretch(np.tanh(2 * (values - centre) / width), -1, 1)
    return stretch(values, centre - width / 2, centre + width / 2 - (function != "LINEAR_EXACT"))

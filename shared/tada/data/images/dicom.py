"""DICOM files: their headers, and their stored values."""

import io
import re
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from tada.data.images.dicom_display import displayed, has_window
from tada.data.images.pictures import coarse_jpeg2000
from tada.data.images.pixels import check_area
from tada.data.sample import UnreadableImage
from tada.runtime.extras import require

_WHOLE_SLIDE = "1.2.840.10008.5.1.4.1.1.77.1.6"
_READ = {"MONOCHROME1", "MONOCHROME2", "PALETTE COLOR", "RGB"}
_READ |= {"YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT"}
_ADOBE_YCBCR = re.compile(rb"\xff\xee\x00\x0eAdobe.{6}\x01", re.DOTALL)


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
            header = pydicom.dcmread(path, stop_before_pixels=True, specific_tags=tags, force=True)
            patient, kind, series = (str(header.get(tag) or "").strip() for tag in tags)
    except Exception:
        return Description()
    return Description(patient, (series or path.name) if kind == _WHOLE_SLIDE else "")


def decode(path: Path, side: int | None = None) -> Image.Image:
    """The image as a viewer shows it; a large one reduced, to no less than ``side`` if given."""
    pydicom = _pydicom()
    dataset = pydicom.dcmread(path, defer_size="1 MB", force=True)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        implicit, little = dataset.original_encoding
        syntax = "" if implicit else ".1" if little else ".2"
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian + syntax
    if fault := _fault(dataset):
        raise UnreadableImage(path, fault)
    check_area(path, dataset.Columns, dataset.Rows)
    values = _reduced(dataset, side) if side else None
    image = Image.fromarray(displayed(_stored(dataset) if values is None else values, dataset))
    return image.reduce(max(1, min(image.size) // side) if side else 1).convert("RGB")


def _fault(dataset: Any) -> str:
    """Why this is no single image that can be read, or nothing."""
    if not {"PixelData", "FloatPixelData", "DoubleFloatPixelData"} & set(dataset.dir()):
        if not (kind := dataset.get("SOPClassUID")):
            return "it is not DICOM, is cut short, or holds no image"
        return f"it has no pixel data: it is cut short, or is no image ({kind.name})"
    needed = ("Rows", "Columns", "SamplesPerPixel", "BitsAllocated", "PhotometricInterpretation")
    if missing := [keyword for keyword in needed if not dataset.get(keyword)]:
        return f"its header lacks {', '.join(missing)}"
    if (frames := str(dataset.get("NumberOfFrames") or 1)).lstrip("+0") != "1":
        return f"it holds {frames} frames. Export the one that you mean"
    if (colours := dataset.PhotometricInterpretation) not in _READ:
        return f"its colours are stored as {colours}, which is not read. Export it as RGB"
    return ""


def _stored(dataset: Any) -> np.ndarray:
    """Grey values, palette indices or RGB."""
    pydicom, syntax = _pydicom(), dataset.file_meta.TransferSyntaxUID
    plugin = "imagecodecs" if is_available(syntax) else ""
    if syntax in pydicom.uid.JPEG2000TransferSyntaxes:
        plugin = "pylibjpeg"
    # Lossless RGB is stored as it is, even behind a JFIF marker, which pydicom takes for YBR.
    raw = dataset.PhotometricInterpretation == "RGB" and "Lossless" in syntax.name
    bits = dataset.get("BitsStored") or dataset.BitsAllocated
    shift = max(0, (dataset.get("HighBit") or 0) + 1 - bits) * (not syntax.is_compressed)
    options = {"raw": raw, "bits_stored": bits + shift, "decoding_plugin": plugin}
    values = pydicom.pixels.pixel_array(dataset, index=0, **options)
    return values >> shift if shift else values


def _reduced(dataset: Any, side: int) -> np.ndarray | None:
    """The stored values at half their size or less, where the compression gives that cheaply.

    They are means, so the display must not depend on exact or extreme values.
    """
    pydicom, syntax = _pydicom(), dataset.file_meta.TransferSyntaxUID
    size, colours = (dataset.Columns, dataset.Rows), dataset.PhotometricInterpretation
    grey = colours.startswith("MONO") and has_window(dataset) and not dataset.PixelRepresentation
    jpeg = syntax == pydicom.uid.JPEGBaseline8Bit and (grey or colours == "YBR_FULL_422")
    rgb = colours in ("RGB", "YBR_ICT", "YBR_RCT") and dataset.get("BitsStored") == 8
    wavelets = syntax in pydicom.uid.JPEG2000TransferSyntaxes and (grey or rgb)
    padding = dataset.get("PixelPaddingValue")  # Any but black would leave a rim in the means.
    black = padding == 0 and colours == "MONOCHROME2" and "PixelPaddingRangeLimit" not in dataset
    if min(size) < 2 * side or not (padding is None or black) or not (jpeg or wavelets):
        return None
    frame = pydicom.encaps.get_frame(dataset.PixelData, 0, number_of_frames=1)
    with suppress(OSError):  # The full decoding then says what is wrong, if anything is.
        image = Image.open(io.BytesIO(frame), formats=("JPEG", "JPEG2000"))
        if image.size != size or len(image.getbands()) != dataset.SamplesPerPixel:
            return None
        if jpeg:
            image.draft(None, (side, side))
            return np.asarray(image)
        stated = pydicom.pixels.utils.get_j2k_parameters(frame)
        if not stated.get("is_signed", True) and (coarse := coarse_jpeg2000(frame, side)):
            values = np.asarray(coarse)
            spare = 8 * values.itemsize - stated["precision"]  # Pillow fills all bits
            return values >> spare if spare >= 0 else None
    return None


@cache
def _pydicom() -> Any:
    """With this module as its decoder of JPEG and JPEG-LS.

    Of pydicom's own, Pillow reads neither lossless nor 12-bit JPEG, libjpeg is under the GPL, and
    GDCM ends the whole process at some damaged files.
    """
    pydicom = require("pydicom", extra="dicom")
    for syntax in filter(is_available, pydicom.uid.AllTransferSyntaxes):
        with suppress(ValueError):  # Another thread was first.
            decoder = pydicom.pixels.get_decoder(syntax)
            decoder.add_plugin("imagecodecs", (__name__, decode_frame.__name__))
    return pydicom


def is_available(syntax: str) -> bool:
    """Whether :func:`decode_frame` reads this transfer syntax. pydicom asks by this name."""
    return syntax.removeprefix("1.2.840.10008.1.2.4.") in ("50", "51", "57", "70", "80", "81")


def decode_frame(frame: bytes, runner: Any) -> bytes:
    """The samples of a JPEG or JPEG-LS frame, pixel by pixel, in their own colour space."""
    import imagecodecs

    if b"\xff\xd9" not in frame[-64:] and not frame.rstrip(b"\0").endswith(b"\xff\xd9"):
        raise ValueError("the compressed image is cut short")
    shape = runner.rows, runner.columns, runner.samples_per_pixel
    room: Any = bytearray(2 * np.prod(shape))  # so that a damaged frame cannot claim more
    if "JPEG-LS" in runner.transfer_syntax.name:
        values = imagecodecs.jpegls_decode(frame, out=room)
    else:
        space = "RGB" if runner.samples_per_pixel == 3 else None  # the same twice converts nothing
        values = imagecodecs.jpeg8_decode(frame, colorspace=space, outcolorspace=space, out=room)
        if space and _ADOBE_YCBCR.search(frame[:1024]):
            runner.set_option("photometric_interpretation", "YBR_FULL")
    if np.atleast_3d(values).shape != shape:
        raise ValueError(f"the compressed image is {values.shape}, and the header says {shape}")
    runner.set_option("planar_configuration", 0)
    return values.astype(runner.pixel_dtype).tobytes()

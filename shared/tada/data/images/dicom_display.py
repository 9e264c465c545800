"""From the stored values of a DICOM image to the displayed ones (PS3.3 C.11 and PS3.4 N.2)."""

from typing import Any, NamedTuple

import numpy as np

from tada.data.images.pixels import stretch
from tada.runtime.extras import require

_COLOURS = ("Red", "Green", "Blue")


class _Table(NamedTuple):
    """A look-up table: its entries, the input that the first is for, and the output for white."""

    entries: np.ndarray
    first: int
    white: int

    def __call__(self, values: np.ndarray) -> np.ndarray:
        index = np.rint(values.astype(float)) - self.first
        return self.entries[index.clip(0, len(self.entries) - 1).astype(int)]

    def shown(self, values: np.ndarray) -> np.ndarray:
        return stretch(self(values), 0, self.white)


def displayed(stored: np.ndarray, dataset: Any) -> np.ndarray:
    """Bytes, grey or RGB. Up to 16 bits, each value that occurs is worked out only once."""
    if stored.ndim == 3:
        top = 2 ** (dataset.get("BitsStored") or dataset.BitsAllocated) - 1
        return stored if stored.dtype == np.uint8 and top == 255 else stretch(stored, 0, top)
    if stored.itemsize > 2:
        return _shown(stored, dataset)
    codes, occurs = stored.astype(np.uint16, copy=False), np.zeros(2**16, bool)
    occurs[codes] = True
    shown = _shown(np.flatnonzero(occurs).astype(stored.dtype), dataset)
    table = np.zeros((2**16, *shown.shape[1:]), np.uint8)
    table[occurs] = shown
    return table[codes]


def has_window(dataset: Any) -> bool:
    """Whether the header says which values are black and white."""
    voi = _group(dataset, "FrameVOILUTSequence")
    return bool(voi.get("VOILUTSequence") or _window(voi))


def _shown(stored: np.ndarray, dataset: Any) -> np.ndarray:
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        return _coloured(stored, dataset)
    padding = _padding(stored, dataset)
    values = _modality(np.where(padding, 0, stored), dataset)
    grey = _presented(_voi(values, values[~padding], dataset), dataset)
    grey[padding] = 0
    if dataset.get("PixelPresentation") not in ("COLOR", "MIXED"):
        return grey
    # A supplemental palette colours the stored values from its first one up.
    in_palette = stored >= dataset.RedPaletteColorLookupTableDescriptor[1]
    return np.where(in_palette[..., None], _coloured(stored, dataset), grey[..., None])


def _padding(stored: np.ndarray, dataset: Any) -> np.ndarray:
    """The stored values that are no part of the picture."""
    prefix = {"float32": "Float", "float64": "DoubleFloat"}.get(stored.dtype.name, "")
    stated = [dataset.get(f"{prefix}PixelPadding{end}") for end in ("Value", "RangeLimit")]
    # The cast mends a negative value that was written as unsigned.
    ends = np.array([end for end in stated if end is not None]).astype(stored.dtype)
    within = ends.size > 0 and (ends.min() <= stored) & (stored <= ends.max())
    return within | ~np.isfinite(stored)


def _modality(stored: np.ndarray, dataset: Any) -> np.ndarray:
    group = _group(dataset, "PixelValueTransformationSequence")
    if tables := group.get("ModalityLUTSequence"):
        return _lut(tables[0], dataset, signed=stored.dtype.kind == "i")(stored)
    return stored * np.float64(group.get("RescaleSlope") or 1) + (
        group.get("RescaleIntercept") or 0
    )


def _voi(values: np.ndarray, of_picture: np.ndarray, dataset: Any) -> np.ndarray:
    """The first table, else the first window, else the picture's lowest to its highest value."""
    group = _group(dataset, "FrameVOILUTSequence")
    if tables := group.get("VOILUTSequence"):
        negative = _modality(np.zeros(1), dataset)[0] < 0 or dataset.get("PixelRepresentation")
        signed = bool(negative) and "ModalityLUTSequence" not in dataset
        return _lut(tables[0], dataset, signed=signed).shown(values)
    if not (window := _window(group)):
        return stretch(
            values, *((of_picture.min(), of_picture.max()) if of_picture.size else (0, 1))
        )
    centre, width = window
    if (function := group.get("VOILUTFunction")) == "SIGMOID":
        return stretch(np.tanh(2 * (values - centre) / width), -1, 1)
    exact = function == "LINEAR_EXACT" or width < 1 or "PixelData" not in dataset
    return stretch(values, centre - width / 2, centre + width / 2 - (not exact))


def _presented(grey: np.ndarray, dataset: Any) -> np.ndarray:
    """MONOCHROME1 and the shape INVERSE state the same inversion, so it is done once."""
    if tables := dataset.get("PresentationLUTSequence"):
        table = _lut(tables[0], dataset, signed=False)
        return table.shown(grey * ((len(table.entries) - 1) / 255))
    inverse = dataset.get("PresentationLUTShape") == "INVERSE"
    return 255 - grey if inverse or dataset.PhotometricInterpretation == "MONOCHROME1" else grey


def _coloured(stored: np.ndarray, dataset: Any) -> np.ndarray:
    if "SegmentedRedPaletteColorLookupTableData" in dataset:
        colours = require("pydicom", extra="dicom").pixels.apply_color_lut(stored, dataset)[..., :3]
        return stretch(colours, 0, np.iinfo(colours.dtype).max)
    names = (f"{colour}PaletteColorLookupTable" for colour in _COLOURS)
    tables = [_lut(dataset, dataset, name, signed=stored.dtype.kind == "i") for name in names]
    # Some devices state 16 bits for entries of 8.
    deep = any(table.entries.max() > 255 for table in tables)
    return np.stack([stretch(table(stored), 0, 65535 if deep else 255) for table in tables], -1)


def _lut(item: Any, dataset: Any, name: str = "LUT", *, signed: bool) -> _Table:
    """pydicom's own look-ups wrap around in long 8-bit tables, and ignore the byte order."""
    (count, first, bits), data = item[f"{name}Descriptor"].value, item[f"{name}Data"].value
    count = count % 2**16 or 2**16
    little = dataset.file_meta.TransferSyntaxUID.is_little_endian
    words = np.frombuffer(data, "><"[little] + "u2") if isinstance(data, bytes) else np.ravel(data)
    if len(words) < count == 2 * len(words) - count % 2:  # two entries to a word
        words = words.astype("<u2").view(np.uint8)
    if len(words) < count:
        raise ValueError(f"its {name}Data has {len(words):,} of {count:,} entries")
    white = 2 ** max(bits, int(words.max()).bit_length()) - 1
    return _Table(words[:count], first - 2**16 * (signed and first >= 2**15), white)


def _window(group: Any) -> tuple[float, float] | None:
    centre, width = group.get("WindowCenter"), group.get("WindowWidth")
    if centre is None or width is None or not np.ravel(width)[0] > 0:
        return None
    return float(np.ravel(centre)[0]), float(np.ravel(width)[0])


def _group(dataset: Any, name: str) -> Any:
    """An enhanced object keeps in a functional group what a classic one has at the top."""
    for groups in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        if (frames := dataset.get(groups)) and (items := frames[0].get(name)):
            return items[0]
    return dataset

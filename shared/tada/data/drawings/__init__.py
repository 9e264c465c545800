"""Outlines that people drew in QuPath, ASAP, ImageScope or HALO, or that HoVer-Net found."""

import json
from pathlib import Path
from xml.etree import ElementTree

from tada.data.drawings import from_json, from_xml
from tada.data.drawings.files import head_of
from tada.data.drawings.shape import Shape
from tada.data.tables.spreadsheet import check_size
from tada.runtime.errors import TadaError

_FAULTS = (ValueError, LookupError, TypeError, AttributeError, RecursionError, SyntaxError)


def read_shapes(path: Path, corner: tuple[int, int] = (0, 0)) -> list[Shape]:
    """The objects of a file, in pixels from the ``corner`` of the slide's scanned area."""
    check_size(path, path.stat().st_size)
    is_xml = path.suffix.lower() == ".xml" or head_of(path).startswith(b"<")
    try:
        if is_xml:
            return list(from_xml.shapes(ElementTree.parse(path).getroot(), corner))
        return list(from_json.shapes(json.loads(path.read_bytes())))
    except _FAULTS as error:
        expected = "XML as ASAP or ImageScope" if is_xml else "GeoJSON as QuPath"
        raise TadaError(
            f"{path} is not {expected} writes it ({type(error).__name__}: {error}). "
            'Save it again, or in QuPath use "File > Export objects as GeoJSON".'
        ) from error

"""Which files hold the outlines of an image, and which only look as if they did."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from tada.data.kinds import SUFFIXES as IMAGES
from tada.data.kinds import suffix
from tada.runtime.console import notices
from tada.runtime.errors import TadaError

SUFFIXES = (".geojson", ".json", ".xml", ".annotations")
"""Of the files that are read, the preferred first."""

_UNREAD = (".ndpa", ".qpdata", ".geojson.gz", ".json.gz", ".geojson.zip")
_NAME = re.compile(rf"(.+?)([-_. ]annotations?)?({'|'.join(map(re.escape, SUFFIXES + _UNREAD))})")
_READ = re.compile(
    rb'<(ASAP_)?Annotations[\s/>]|"(features|geometry|coordinates|nuc)"\s*:|"Feature|\A\[\s*\]'
)
_OF_OUTLINES = re.compile(rb"annotation|polygon|vert(ex|ices)|contour|shapes", re.IGNORECASE)
_PREDICTED = re.compile(rb'"format": "(slide map|outlines of nuclei)"|Software\0?slide map')


def head_of(path: Path) -> bytes:
    """The start of a text, good enough to recognise ASCII words in UTF-8 or UTF-16."""
    with path.open("rb") as file:
        return file.read(4096).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")


def is_prediction(path: Path) -> bool:
    """Whether TADA wrote this map or these outlines. Saving them in QuPath drops the mark."""
    return path.is_file() and bool(_PREDICTED.search(head_of(path)[:200]))


def subject(name: str) -> str | None:
    """``a`` for ``a.xml`` or ``A_annotations.json``; None if the name is not of such a file."""
    return match[1] if (match := _NAME.fullmatch(name.lower())) else None


def subjects(image: str) -> list[str]:
    """What a file of outlines may call the image: ``a.ome.tif``, ``a.ome`` or ``a``."""
    stem = image.lower().removesuffix(suffix(image))
    return list(dict.fromkeys([image.lower(), stem, stem.removesuffix(".ome")]))


def readable(paths: Iterable[Path]) -> list[Path]:
    """Those that hold outlines in a format that is read and are no prediction, the best first."""

    def holds_outlines(path: Path) -> bool:
        if suffix(path.name) not in SUFFIXES or not path.is_file() or is_prediction(path):
            return False
        return suffix(path.name) == ".geojson" or bool(_READ.search(head_of(path)))

    return sorted(filter(holds_outlines, paths), key=lambda p: SUFFIXES.index(suffix(p.name)))


def drawing_beside(image: Path, *, strict: bool = False) -> Path | None:
    """The file of outlines that is named after the image.

    Args:
        strict: Warn of any other file that may annotate it, and refuse one that surely does if
            none is read.
    """
    own, names = subjects(image.name), sorted(os.listdir(image.parent))  # noqa: PTH208
    alike = [name for name in names if name.lower().startswith(own[-1])]
    named = [image.with_name(name) for meant in own for name in alike if subject(name) == meant]
    found = next(iter(readable(named)), None)
    if not strict:
        return found
    longer = {subjects(name)[-1] for name in alike if suffix(name) in IMAGES} - {own[-1]}
    for path in map(image.with_name, filter(subject, alike)):
        name = path.name.lower()
        of_another = name[len(own[-1])].isalnum() or name.startswith(tuple(longer))
        if path == found or (of_another and path not in named) or is_prediction(path):
            continue
        sure = path in named and (name.endswith(_UNREAD) or _OF_OUTLINES.search(head_of(path)))
        if sure and not found:
            raise TadaError(
                f"{path} annotates {image.name} in a form that is not read. Export it as plain "
                "GeoJSON from QuPath, or as XML from ASAP or ImageScope; or move it away."
            )
        remedy = f"{found.name} is" if found else "To read it, list it under `annotations`"
        notices.print(f"Warning: {path} is not read as annotations of {image.name}. {remedy}.")
    return found

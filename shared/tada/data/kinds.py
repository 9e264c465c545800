"""What kind of file a path holds."""

from importlib.util import find_spec
from pathlib import Path

PICTURES = {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".webp", ".jp2", ".gif"}
TIFFS = {".tif", ".tiff"}
DICOMS = {".dcm", ".dicom", ".ima"}
SLIDES = {".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".vmu", ".svslide"}
UNSUPPORTED = {".heic", ".heif", ".czi", ".nd2", ".lif", ".vsi", ".isyntax", ".nii", ".nrrd"}
"""Images all the same: they are listed as unreadable, and not passed over as stray files."""

SUFFIXES = PICTURES | TIFFS | DICOMS | SLIDES | UNSUPPORTED

HAS_OPENSLIDE = find_spec("openslide") is not None


def suffix(name: str) -> str:
    """The extension in lower case; faster than pathlib's, which counts in a million rows."""
    _, dot, extension = name.rpartition("/")[2].rpartition(".")
    return dot and f".{extension.lower()}"


def is_dicom(path: Path) -> bool:
    """Archives store DICOM files under any name, so an unknown extension takes a look inside."""
    if (extension := suffix(path.name)) in SUFFIXES:
        return extension in DICOMS
    try:
        with path.open("rb") as file:
            return file.read(132)[128:] == b"DICM" and path.name.upper() != "DICOMDIR"
    except OSError:
        return False


def is_image(path: Path) -> bool:
    """Whether the file is meant as an image or a slide, whether or not it can be read."""
    return suffix(path.name) in SUFFIXES or is_dicom(path)

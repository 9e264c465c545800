"""What kind of file a path holds."""

from importlib.util import find_spec
from pathlib import Path

PICTURES = {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".webp", ".jp2", ".gif"}
TIFFS = {".tif", ".tiff", ".btf", ".tf2", ".tf8", ".qptiff"}
DICOMS = {".dcm", ".dicom", ".ima"}
SLIDES = {".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".vmu", ".svslide"}
UNSUPPORTED = {".heic", ".heif", ".czi", ".nd2", ".lif", ".vsi", ".isyntax", ".nii", ".nrrd"}
"""Images all the same: they are listed as unreadable, and not passed over as stray files."""

SUFFIXES = PICTURES | TIFFS | DICOMS | SLIDES | UNSUPPORTED

FEATURES = {".h5", ".hdf5", ".npy"}
"""Files that may hold features, in place of images."""

CONTACT_SHEET = "contact-sheet.png"
"""What ``check`` writes into a site folder, which may hold the site's images too."""

LEGEND_NAME = "class-numbers.json"
"""It marks a folder of predicted nuclei."""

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
            head = file.read(512)
    except OSError:
        return False
    # Without a preamble, a file starts with a tag of group 2 or 8, and soon names its class.
    bare = head.startswith((b"\2\0", b"\10\0", b"\0\10")) and b"1.2.840.10008." in head
    return (bare or head[128:132] == b"DICM") and path.name.upper() != "DICOMDIR"


def is_image(path: Path) -> bool:
    """Whether the file is meant as an image or a slide, whether or not it can be read."""
    return suffix(path.name) in SUFFIXES or is_dicom(path)

"""One image of a party's data."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

from tada.data.taxonomy import class_key
from tada.runtime.errors import TadaError

Split = Literal["train", "test"]

Levels = tuple[float, float]
"""The stored values that stand for black and for white, in an image of more than 8 bits."""


class UnreadableImage(TadaError):
    """An image that cannot be used. It is listed and skipped, and does not end a run."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path}: {cause.rstrip('.')}.")
        self.path, self.cause = path, cause


class Scale(NamedTuple):
    """The side in pixels, and the microns per pixel, of a model's source images before resizing."""

    size: int | None
    mpp: float | None

    @property
    def side(self) -> int:
        """``size``, or the usual side of a tile where the source is slides and nothing sets it."""
        return self.size or 224


class Tile(NamedTuple):
    """A square of a slide, in pixels of its finest level from the corner of the scanned area."""

    x: int
    y: int
    side: int

    def __str__(self) -> str:
        return f"{self.x},{self.y},{self.side}"


class Masks(NamedTuple):
    """Where an image's annotated nuclei are.

    Attributes:
        classes: The class mask, where ``instances`` is a format without classes.
        part: The index into a stack of masks.
        complete: Whether every nucleus is outlined; None if the user has not said.
        numbers: The name of each class number.
        spellings: Each class in the masks that is not ignored, and the class that it means.
        class_part: The index into a stack of class masks, if it is not ``part``.
        corner: Of the scanned area, if the image is a slide.
    """

    instances: Path
    classes: Path | None = None
    part: int | None = None
    complete: bool | None = None
    numbers: tuple[tuple[int, str], ...] = ()
    spellings: tuple[tuple[str, str | None], ...] = ()
    class_part: int | None = None
    corner: tuple[int, int] = (0, 0)


class Row(NamedTuple):
    """What a table or a folder says about an image or a slide; empty where it says nothing."""

    name: str
    path: Path
    place: str
    label: str = ""
    patient: str = ""
    split: Split = "train"
    part: Tile | int | None = None
    annotations: Path | None = None
    problem: str = ""
    masks: Masks | None = None
    audit: int | None = None


@dataclass(frozen=True, slots=True)
class Sample:
    """A row of a table, an image in a folder, or a tile of a slide.

    Attributes:
        name: The path exactly as the user gave it, followed by ``#`` and the part if there is one.
        path: Where the file is.
        label: The class, or None for an unlabelled image.
        patient: Never empty: an image or slide of an unknown patient is a patient of its own.
        split: A test row is only predicted and scored.
        place: Where the user finds the row, such as ``labels.csv, row 14``.
        patient_known: Whether the table or the file's header named the patient.
        part: The tile of a slide, or the index into an HDF5 file of patches.
        problem: Why a slide gave no tiles. Such a slide is one unreadable image.
        masks: The image's annotated nuclei.
        zoom: What enlarges the image to the scale of a model of nuclei.
        levels: Those of the party's images, if any has more than 8 bits.
        audit: The image's number in the audit sample, from 1; or 0 if it is only set aside with it.
    """

    name: str
    path: Path
    label: str | None
    patient: str
    split: Split = "train"
    place: str = ""
    patient_known: bool = True
    part: Tile | int | None = None
    problem: str = ""
    masks: Masks | None = None
    zoom: float = 1
    levels: Levels | None = None
    audit: int | None = None

    @property
    def labels(self) -> tuple[str, ...]:
        """The image's class, or the classes of its annotated nuclei."""
        if self.masks:
            return tuple(dict.fromkeys(name for _, name in self.masks.spellings if name))
        return (self.label,) if self.label else ()

    @property
    def is_scored(self) -> bool:
        """Whether this is a test image with a known answer."""
        return self.split == "test" and bool(self.label or self.masks)

    def without(self, keys: Collection[str]) -> "Sample":
        """The sample with no class in place of each one whose :func:`class_key` is given."""

        def kept(label: str | None) -> str | None:
            return None if label and class_key(label) in keys else label

        masks = self.masks and self.masks._replace(
            spellings=tuple((typed, kept(label)) for typed, label in self.masks.spellings)
        )
        return replace(self, label=kept(self.label), masks=masks)

    @property
    def slide(self) -> str | None:
        """The name of the slide that this is a tile of."""
        return self.name.rpartition("#")[0] if isinstance(self.part, Tile) else None

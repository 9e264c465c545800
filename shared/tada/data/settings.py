"""Where a party's data is, and how to read it."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    FiniteFloat,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from tada.data.taxonomy import class_key
from tada.runtime.settings import ConfigPath, Settings


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] >= ends[1]:
        raise ValueError("give the value of black and then a higher one for white: [0, 4095]")
    return ends


Names = Annotated[tuple[str, ...], BeforeValidator(_as_list)]
"""One name, or a list of names."""


class Columns(Settings):
    """The table's own names for the columns, where they are not among the usual ones.

    An empty list says that the table has no such column.
    """

    path: str | None = None
    label: Names | None = None
    """One column; or one for each class, which holds 1 or 0."""
    patient: Annotated[Names, Field(max_length=1)] | None = None
    split: Annotated[Names, Field(max_length=1)] | None = None
    annotations: str | None = None
    instances: str | None = None
    classes: str | None = None
    complete: str | None = None


class DataSettings(Settings):
    """Base of the settings of a site and of the source."""

    data: ConfigPath
    """A table, a folder with a subfolder for each class, or one image or slide."""
    columns: Columns = Columns()
    sheet: str | None = None
    """The sheet of an Excel workbook, where several hold a table of images."""
    images: ConfigPath | None = None
    """The folder that the table's paths start from, where that is not the table's own."""
    where: dict[str, Names] = {}
    """Read only the rows that have one of these values in each of these columns."""
    classes: Names = ()
    """New classes that a site shares. Each is meant as spelled, however like another it looks."""
    synonyms: dict[str, Names] = {}
    """For a class, the other names that it has in this data."""
    ignore: Names = ()
    """Labels whose images are left out."""
    copies: Literal["refuse", "unlabel"] = "refuse"
    """What to do about one image that is in both splits, or has two labels."""
    label_tiles: bool | Names | None = None
    """The labels that a slide without annotations passes to all of its tiles; true for any."""
    mpp: PositiveFloat | None = None
    """Microns per pixel of the model's source images, in place of what the package says."""
    slide_mpp: PositiveFloat | dict[str, PositiveFloat] | None = None
    """Microns per pixel of slides, in place of what they state: of all, or by pattern of path."""
    pixel_range: Annotated[tuple[FiniteFloat, FiniteFloat], AfterValidator(_rising)] | None = None
    """Black and white in images of more than 8 bits, in place of what the training images show."""
    image_mpp: PositiveFloat | None = None
    """For nuclei: microns per pixel of the images that are no slides, if not the source's."""
    class_numbers: dict[PositiveInt, str] = {}
    """For nuclei: the class that each number in the masks stands for."""
    complete: bool | None = None
    """For nuclei: whether an annotated image has every nucleus outlined."""

    @model_validator(mode="after")
    def _check_synonyms(self) -> Self:
        meanings = {class_key(name): name for name in self.synonyms}
        for name, others in self.synonyms.items():
            for other in others:
                if (first := meanings.setdefault(class_key(other), name)) != name:
                    raise ValueError(f'synonyms: "{other}" stands for both "{first}" and "{name}"')
        return self

    @property
    def root(self) -> Path:
        """The folder that the names of the images start from."""
        return self.data if self.data.is_dir() else self.images or self.data.parent

"""One image of a party's data."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True, slots=True)
class Sample:
    """A row of a table, or an image in a folder.

    Attributes:
        name: The path exactly as the user gave it.
        path: Where the file is.
        label: The class, or None for an unlabelled image.
        patient: Never empty: an image of an unknown patient counts as a patient of its own.
        split: A test row is only predicted and scored.
        place: Where the user finds the row, such as ``labels.csv, row 14``.
    """

    name: str
    path: Path
    label: str | None
    patient: str
    split: Literal["train", "test"] = "train"
    place: str = ""

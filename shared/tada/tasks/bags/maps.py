"""The tiles of bags as they were judged, and their maps for QuPath."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np

from tada.scores.destination import remove_maps
from tada.scores.predictions import Predictions
from tada.tasks.bags.reading import Member

MOST_DECIDING = 200
"""A run keeps so many of a slide's deciding tiles. ``predict`` maps all its tiles."""


@dataclass(frozen=True)
class Judged:
    """The readable tiles of some bags: their members' positions, and their places in those."""

    rows: np.ndarray
    places: np.ndarray
    predictions: Predictions
    deciding: np.ndarray

    def slides(self, members: Sequence[Member]) -> dict[str, np.ndarray]:
        """The positions here of each slide's tiles."""
        order = self.rows.argsort(stable=True)
        rows, starts = np.unique(self.rows[order], return_index=True)
        found: dict[str, list[np.ndarray]] = {}
        for row, own in zip(rows, np.split(order, starts[1:]), strict=False):
            if slide := members[row].slide:
                found.setdefault(slide, []).append(own)
        return {slide: np.concatenate(parts) for slide, parts in found.items()}

    def only(self, index: np.ndarray) -> "Judged":
        rows, places, deciding = self.rows[index], self.places[index], self.deciding[index]
        return Judged(rows, places, self.predictions.rows(index), deciding)

    def decided(self, members: Sequence[Member]) -> list["Judged"]:
        """For each slide that has any, its deciding tiles that are least like the background."""
        tiles = self.only(np.flatnonzero(self.deciding))
        background = tiles.predictions.probabilities[:, 0]
        return [
            tiles.only(own[background[own].argsort(stable=True)[:MOST_DECIDING]])
            for own in tiles.slides(members).values()
        ]

    def write(
        self, members: Sequence[Member], files: Mapping[str, Path], *, pictures: bool = True
    ) -> list[Path]:
        """Write each slide's map to its entry in ``files``."""
        from tada.scores.slide_map import write_geojson, write_maps  # Matplotlib loads slowly.

        written = []
        for slide, index in self.slides(members).items():
            own = self.only(index)
            places = zip(own.rows.tolist(), own.places.tolist(), strict=True)
            tiles = [members[row].parts(slice(place, place + 1))[0] for row, place in places]
            figures, found = {"deciding": own.deciding}, own.predictions
            if pictures:
                positive = found.classes[1:]
                written += write_maps({slide: files[slide]}, tiles, found, positive, figures)
            else:
                write_geojson(files[slide], [tile.part for tile in tiles], found, figures)
        return written


def write_decided(folder: Path, members: Sequence[Member], slides: Iterable[Judged]) -> None:
    """Replace the maps in ``folder`` by one for each of :meth:`Judged.decided`."""
    remove_maps(folder)
    for tiles in slides:
        member = members[tiles.rows[0]]
        names = (f"{member.path.stem}{f' ({n})' * (n > 1)}.geojson" for n in count(1))
        path = next(folder / name for name in names if not (folder / name).exists())
        folder.mkdir(exist_ok=True)
        tiles.write(members, {str(member.slide): path}, pictures=False)

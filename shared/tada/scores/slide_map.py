"""A slide's predictions as a map: GeoJSON for QuPath, and a picture."""

import math
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from tada.data import geojson
from tada.data.feature_files import is_feature_file
from tada.data.sample import Sample, Tile, UnreadableImage
from tada.data.slides.slide import Slide, open_slide
from tada.runtime.console import notices
from tada.runtime.files import Format, replacing
from tada.scores.operating_point import score
from tada.scores.predictions import Predictions

MAP = Format("slide map", 1)

_PICTURE_SIDE = 1000
_MOST_IN_LEGEND = 20


def write_maps(
    maps: Mapping[str, Path],
    samples: Sequence[Sample],
    predictions: Predictions,
    positive: tuple[str, ...],
    figures: Mapping[str, np.ndarray] = {},
) -> list[Path]:
    """Write each slide's GeoJSON to its file in ``maps``, and its picture beside that.

    Args:
        positive: The classes whose probability the picture shows. Otherwise, the uncertainty.
        figures: Further measurements of each sample.
    """
    slides: dict[str, dict[int, Tile]] = defaultdict(dict)
    for index, sample in enumerate(samples):
        if sample.slide and isinstance(sample.part, Tile):
            slides[sample.slide][index] = sample.part
    written = []
    for name, path in maps.items():
        rows, tiles = list(slides[name]), list(slides[name].values())
        these = predictions.rows(rows)
        heat = "Uncertainty", these.uncertainty
        if positive:
            heat = f"Probability of {' or '.join(positive)}", score(these, positive)
        write_geojson(path, tiles, these, {key: values[rows] for key, values in figures.items()})
        written.append(path)
        if is_feature_file(samples[rows[0]].path):
            continue
        picture = path.with_suffix(".png")
        try:
            write_heat_map(picture, open_slide(samples[rows[0]].path), tiles, these, heat)
            written.append(picture)
        except UnreadableImage as error:
            picture.unlink(missing_ok=True)
            notices.print(f"Warning: {picture} cannot be drawn. {error}")
    return written


def write_geojson(
    path: Path,
    tiles: Sequence[Tile],
    predictions: Predictions,
    figures: Mapping[str, np.ndarray] = {},
) -> None:
    """One QuPath tile object for each tile, with its class, and its figures as measurements."""
    colours = dict(
        zip(predictions.classes, _colours(len(predictions.classes)).tolist(), strict=True)
    )
    with geojson.writing(path, MAP) as add:
        for index, (tile, label) in enumerate(zip(tiles, predictions.labels, strict=True)):
            properties: dict[str, Any] = {"objectType": "tile", "name": "unreadable"}
            if label:
                properties = {
                    "objectType": "tile",
                    "classification": {"name": label, "color": colours[label]},
                    "measurements": _measurements(predictions, index, figures),
                }
            add([[_square(tile)]], properties)


def write_heat_map(
    path: Path,
    slide: Slide,
    tiles: Sequence[Tile],
    predictions: Predictions,
    heat: tuple[str, np.ndarray],
) -> None:
    """The slide; its tiles by class; and ``heat``, a title and a figure in 0..1 for each tile."""
    step = max(1, max(slide.size) / _PICTURE_SIDE)
    width, height = (max(1, round(length / step)) for length in slide.size)
    overview = slide.overview(step, (width, height))
    side = tiles[0].side
    columns, rows = (math.ceil(length / side) for length in slide.size)
    y, x = np.array([(tile.y // side, tile.x // side) for tile in tiles]).T
    read = ~np.isnan(predictions.confidence)
    best = predictions.probabilities.argmax(axis=1)
    colours = _colours(len(predictions.classes))
    classes = np.zeros((rows, columns, 4), np.uint8)
    classes[y, x] = np.column_stack([colours[best], 170 * read])
    values = np.full((rows, columns), np.nan)
    values[y, x] = heat[1]

    figure = Figure((15, 1.4 + 4.6 * min(height / width, 1.6)), layout="compressed")
    panels = figure.subplots(1, 3)
    for panel, title in zip(panels, (slide.path.name, "Class", heat[0]), strict=True):
        shown = overview if panel is panels[0] else overview.mean(axis=2)
        panel.imshow(shown, "gray", vmin=0, vmax=255, extent=(0, slide.size[0], slide.size[1], 0))
        panel.set_title(title, parse_math=False)
        panel.set(xticks=[], yticks=[], xlim=(0, slide.size[0]), ylim=(slide.size[1], 0))
    grid: dict[str, Any] = {"extent": (0, columns * side, rows * side, 0), "interpolation": "none"}
    panels[1].imshow(classes, **grid)
    figure.colorbar(panels[2].imshow(values, "viridis", vmin=0, vmax=1, alpha=0.8, **grid))
    fractions = np.bincount(best[read], minlength=len(colours)) / len(tiles)
    listed = [index for index in np.argsort(-fractions)[:_MOST_IN_LEGEND] if fractions[index]]
    legend = figure.legend(
        [Patch(color=colours[index] / 255) for index in listed],
        [f"{fractions[index]:.1%} {predictions.classes[index][:30]}" for index in listed],
        loc="outside lower center",
        ncols=5,
        frameon=False,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    with replacing(path) as draft, warnings.catch_warnings(action="ignore"):  # missing glyphs
        figure.savefig(draft, format="png", dpi=130, metadata={"Software": MAP.name})


def _colours(count: int) -> np.ndarray:
    """``(count, 3)`` bytes."""
    palette = colormaps["tab10"] if count <= 10 else colormaps["turbo"].resampled(count)
    return palette(np.arange(count), bytes=True)[:, :3]


def _square(tile: Tile) -> list[list[int]]:
    left, top, right, bottom = tile.x, tile.y, tile.x + tile.side, tile.y + tile.side
    return [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]


def _measurements(
    predictions: Predictions, index: int, more: Mapping[str, np.ndarray]
) -> dict[str, float]:
    probabilities = predictions.probabilities[index]
    figures = {
        "confidence": probabilities.max(),
        "uncertainty": predictions.uncertainty[index],
        "review": predictions.review[index],
        "unfamiliar": predictions.unfamiliar[index],
        **{f"p_{name}": p for name, p in zip(predictions.classes, probabilities, strict=True)},
        **{name: values[index] for name, values in more.items()},
    }
    return {name: round(float(value), 6) for name, value in figures.items()}

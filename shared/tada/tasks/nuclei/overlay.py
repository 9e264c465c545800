"""Pictures of found nuclei: outlines on an image, and dots on the overview of a slide."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps, get_data_path
from matplotlib.colors import ListedColormap
from PIL import Image, ImageDraw, ImageFont

from tada.data.masks.instances import Nuclei
from tada.runtime.files import replacing

_COLOURS = ("#00e000", "#ffd500", "#00c8ff", "#ff3000", "#ff9000", "#0030ff", "#101010", "#00806a")
"""Those that stand out from pink and purple."""

_LINE, _MOST_IN_LEGEND = 20, 20


def colours(count: int) -> np.ndarray:
    """``(count, 3)`` bytes."""
    few = count <= len(_COLOURS)
    palette = ListedColormap(_COLOURS) if few else colormaps["turbo"].resampled(count)
    return palette(np.arange(count), bytes=True)[:, :3]


def font_of(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's font, which has more scripts than Pillow's own."""
    return ImageFont.truetype(Path(get_data_path()) / "fonts/ttf/DejaVuSans.ttf", size)


def outlined(image: Image.Image, nuclei: Nuclei, classes: Sequence[str]) -> Image.Image:
    """The image with the rim of each nucleus in the colour of its class."""
    numbers, pixels = nuclei.instances, np.array(image)
    around = np.pad(numbers, 1)
    rim = (around[:-2, 1:-1] != numbers) | (around[2:, 1:-1] != numbers)
    rim |= (around[1:-1, :-2] != numbers) | (around[1:-1, 2:] != numbers)
    rim &= numbers > 0
    pixels[rim] = colours(len(classes))[nuclei.positions(classes)[numbers[rim] - 1]]
    return Image.fromarray(pixels)


def write_overlay(
    path: Path, picture: Image.Image, classes: Sequence[str], counts: np.ndarray
) -> None:
    """Write the picture with a legend below it, so that its own pixels keep their places."""
    font = font_of(13)
    listed = np.argsort(-counts, kind="stable")[:_MOST_IN_LEGEND]
    lines = [f"{counts[index]:,} {classes[index][:40]}" for index in listed]
    width = max(picture.width, _LINE + 8 + int(max(map(font.getlength, lines))))
    page = Image.new("RGB", (width, picture.height + _LINE * len(lines) + 8), "white")
    page.paste(picture)
    draw, top = ImageDraw.Draw(page), picture.height + 4
    for line, colour in zip(lines, colours(len(classes))[listed].tolist(), strict=True):
        draw.rectangle((4, top + 3, 16, top + 15), tuple(colour))
        draw.text((_LINE + 2, top + 1), line, "black", font)
        top += _LINE
    with replacing(path) as draft:
        page.save(draft, "PNG", compress_level=1)

"""A picture of what the model will see, on which a misread is plain at a glance."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from tada.data import DataSettings, Sample, Scale
from tada.data.bit_depth import spread
from tada.data.loading import load_image, reading
from tada.data.masks import drawn
from tada.data.sample import Row, Tile
from tada.data.slides import annotations
from tada.data.slides.labels import label_of_tiles
from tada.data.slides.slide import is_whole_slide, open_slide
from tada.data.slides.tiling import tile_side, tissue_tiles
from tada.data.survey import Survey
from tada.runtime.console import notices
from tada.runtime.errors import TadaError
from tada.runtime.files import replacing
from tada.runtime.wording import counted
from tada.tasks.nuclei.fields import load_field
from tada.tasks.nuclei.overlay import colours, font_of, outlined

USUAL_SCALE = Scale(224, 0.5)
"""What slides are tiled at until the site has a package."""

MOST_CLASSES, MOST_SLIDES, PER_CLASS = 30, 6, 8

_SIDE, _GAP, _LINE = 160, 8, 22
_WIDTH = PER_CLASS * (_SIDE + _GAP) + _GAP
_PANEL = (_WIDTH - 3 * _GAP) // 2, 480
_NO_LABEL, _GREY = "(no label)", (110, 110, 110)


def write_contact_sheet(
    path: Path, found: Survey, settings: DataSettings, scale: Scale
) -> list[str]:
    """Some images of each class; and some slides, with their tissue and labels.

    Returns:
        Why slides could not be tiled.
    """
    nuclei = any(sample.masks for sample in found.samples)
    whole = [found.slides > 0 and is_whole_slide(sample) for sample in found.samples]
    images = [s for s, is_slide in zip(found.samples, whole, strict=True) if not is_slide]
    slides = [s for s, is_slide in zip(found.samples, whole, strict=True) if is_slide]
    overviews: list[Image.Image] = []
    faults = []
    for slide in spread(sorted(slides, key=lambda s: s.label or ""), MOST_SLIDES):
        try:
            with reading(slide.path):
                tiles = _tiles(slide, found, settings, scale, annotated=not nuclei)
                overviews += _overview(slide, tiles)
            images += tiles
        except TadaError as error:
            overviews.append(_heading(f"{slide.name} cannot be tiled", "red"))
            faults.append(str(error))
    classes = defaultdict(list)
    for sample in images:
        for label in sample.labels or [_NO_LABEL]:
            classes[label].append(sample)
    strips = []
    for label in sorted(classes, key=lambda label: (label == _NO_LABEL, label))[:MOST_CLASSES]:
        strips += [_heading(label), _examples(spread(classes[label], PER_CLASS), label, scale)]
    if len(classes) > MOST_CLASSES:
        strips.append(_heading(f"... and {len(classes) - MOST_CLASSES:,} more classes"))
    stacked = np.vstack([np.asarray(strip) for strip in strips + overviews])
    with replacing(path, owner_only=True) as draft:
        Image.fromarray(stacked).save(draft, "PNG")
    return faults


def _examples(samples: Sequence[Sample], label: str, scale: Scale) -> Image.Image:
    strip = Image.new("RGB", (_WIDTH, _SIDE + _LINE), "white")
    draw, font = ImageDraw.Draw(strip), font_of(11)
    for column, sample in enumerate(samples):
        left, name = _GAP + column * (_SIDE + _GAP), sample.name
        try:
            strip.paste(_as_seen(sample, label, scale), (left, 0))
        except TadaError:
            draw.text((left + _SIDE / 2, _SIDE / 2), "unreadable", "red", font, "mm")
        draw.rectangle((left - 1, 0, left + _SIDE, _SIDE), outline="lightgrey")
        while font.getlength(name) > _SIDE:
            name = "…" + name[-60:][2:]
        draw.text((left, _SIDE + 3), name, _GREY, font)
    return strip


def _as_seen(sample: Sample, label: str, scale: Scale) -> Image.Image:
    """Squeezed into a square, as for a classifier; or around a nucleus, with the class outlined."""
    pixels, nuclei = load_field(sample, scale) if sample.masks else (None, None)
    if pixels is None or nuclei is None:
        return load_image(sample, _SIDE).resize((_SIDE, _SIDE), Image.Resampling.BICUBIC)
    nuclei = replace(nuclei, labels=tuple(own or _NO_LABEL for own in nuclei.labels))
    chosen = nuclei.only(np.array([own == label for own in nuclei.labels]))
    centre = chosen.centres[chosen.count // 2] if chosen.count else np.zeros(2)
    last = np.maximum(np.array(pixels.shape[1::-1]) - _SIDE, 0)
    left, top = np.clip(centre - _SIDE / 2, 0, last).astype(int).tolist()
    part = Image.fromarray(pixels[top : top + _SIDE, left : left + _SIDE])
    return outlined(part, chosen.crop(top, left, _SIDE, _SIDE), [label])


def _tiles(
    sample: Sample, found: Survey, settings: DataSettings, scale: Scale, *, annotated: bool
) -> list[Sample]:
    slide, named = open_slide(sample.path), found.annotations.get(sample.path)
    with notices.capture():  # The survey has given these warnings.
        regions = annotations.of_slide(slide, named, sample.label or "") if annotated else []
        row = Row(sample.name, sample.path, sample.place, sample.label or "")
        whole = "" if regions else label_of_tiles(row, settings)
    drawing, tiles = sample.masks and drawn.read(sample.masks), []
    for tile, label in tissue_tiles(slide, tile_side(slide, scale, settings), regions).items():
        own = replace(sample, name=f"{sample.name}#{tile}", part=tile)
        if drawing:
            seen = drawing.touches(tile)
            own = replace(own, label="annotated") if seen else replace(own, masks=None)
        tiles.append(own if drawing else replace(own, label=label or whole or None))
    return tiles


def _overview(sample: Sample, tiles: Sequence[Sample]) -> Iterator[Image.Image]:
    """The slide, and beside it the tiles in the colours of their labels."""
    slide = open_slide(sample.path)
    step = max(length / room for length, room in zip(slide.size, _PANEL, strict=True))
    width, height = (max(1, round(length / step)) for length in slide.size)
    plain = Image.fromarray(slide.overview(step, (width, height)))
    labels = sorted({tile.label for tile in tiles if tile.label})
    palette = dict(zip(labels, map(tuple, colours(len(labels)).tolist()), strict=True))
    palette[_NO_LABEL], counts = _GREY, dict.fromkeys([*labels, _NO_LABEL], 0)
    marks = plain.convert("L").convert("RGB")
    for tile in tiles:
        assert isinstance(tile.part, Tile)
        x, y, side = np.divide(tile.part, step)
        ImageDraw.Draw(marks).rectangle(
            (x, y, x + side, y + side), palette[tile.label or _NO_LABEL]
        )
        counts[tile.label or _NO_LABEL] += 1
    strip = Image.new("RGB", (_WIDTH, height + _LINE + _GAP), "white")
    draw, font, left = ImageDraw.Draw(strip), font_of(13), _GAP
    for place, picture in ((_GAP, plain), (2 * _GAP + width, Image.blend(plain, marks, 0.55))):
        strip.paste(picture, (place, 0))
        draw.rectangle((place - 1, 0, place + width, height), outline="lightgrey")
    for label in filter(counts.get, counts):
        text = f"{label}: {counts[label]:,}"
        draw.rectangle((left, height + 8, left + 12, height + 20), palette[label])
        draw.text((left + 18, height + 6), text, "black", font)
        left += 40 + int(font.getlength(text))
    yield _heading(f"{sample.name}: {counted(len(tiles), 'tile')} of tissue")
    yield strip


def _heading(text: str, colour: str = "black") -> Image.Image:
    strip = Image.new("RGB", (_WIDTH, _LINE + _GAP), "white")
    ImageDraw.Draw(strip).text((_GAP, _GAP), text, colour, font_of(15))
    return strip

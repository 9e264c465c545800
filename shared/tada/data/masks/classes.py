"""Which classes each image's annotated nuclei have, found once when the data is read."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tada.console import progress
from tada.data.images import load_image, reading
from tada.data.labels import Spellings
from tada.data.masks import drawn, read_masks
from tada.data.sample import Masks, Row, Sample, Tile, UnreadableImage
from tada.data.settings import DataSettings
from tada.data.slide import is_whole_slide, open_slide
from tada.taxonomy import class_key


def with_classes(
    samples: Sequence[Sample], settings: DataSettings, known: Sequence[str]
) -> list[Sample]:
    """Open all masks, and settle their classes' spellings as those of labels are settled.

    A sample whose masks cannot be used becomes an unreadable image.
    """
    with progress("Reading annotations", len(samples)) as advance:
        opened = []
        for sample in samples:
            opened.append(_opened(sample, settings))
            advance(1)
    ignored = set(map(class_key, settings.ignore))

    def rows() -> Iterator[Row]:
        for sample, names in opened:
            for name in (name for name in names if class_key(name) not in ignored):
                yield Row(sample.name, sample.path, sample.place, name, split=sample.split)

    classes = Spellings(settings, known).of(list(rows()), meant=())
    settled = []
    for sample, names in opened:
        spellings = tuple((name, classes[name]) for name in names if name in classes)
        masks = sample.masks and sample.masks._replace(spellings=spellings)
        settled.append(replace(sample, masks=masks))
    return settled


def _opened(sample: Sample, settings: DataSettings) -> tuple[Sample, list[str]]:
    """The sample with the settings in its masks, and their classes as they spell them."""
    if sample.masks is None or sample.problem:
        return replace(sample, masks=None), []
    masks = sample.masks._replace(
        complete=settings.complete if sample.masks.complete is None else sample.masks.complete,
        numbers=tuple(settings.class_numbers.items()),
    )
    try:
        if isinstance(sample.part, Tile) or is_whole_slide(sample):
            return _on_slide(sample, masks)
        nuclei, complete = read_masks(masks, load_image(sample).size)
    except UnreadableImage as error:
        cause = error.cause if error.path == sample.path else f"its annotation {error}"
        return replace(sample, masks=None, problem=cause), []
    return replace(sample, masks=masks._replace(complete=complete)), nuclei.classes


def _on_slide(sample: Sample, masks: Masks) -> tuple[Sample, list[str]]:
    """A tile that the annotations say nothing about has no masks. A survey has whole slides."""
    with reading(masks.instances):
        drawing = drawn.read(masks.instances)
    with reading(sample.path):
        drawing.check_size(open_slide(sample.path).size)
    if masks.complete is None and drawing.has_regions:
        masks = masks._replace(complete=True)
    if not isinstance(sample.part, Tile):
        return replace(sample, masks=masks), drawing.labels
    if drawing.touches(sample.part) or (masks.complete and not drawing.has_regions):
        return replace(sample, masks=masks), drawing.within(sample.part).classes
    return replace(sample, masks=None), []

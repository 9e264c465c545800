"""Which classes each image's annotated nuclei have, found once when the data is read."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from tada.data.labels import Spellings
from tada.data.loading import load_image, reading
from tada.data.masks import drawn, read_masks
from tada.data.sample import Masks, Row, Sample, Tile, UnreadableImage
from tada.data.settings import DataSettings
from tada.data.slides.slide import is_whole_slide, open_slide
from tada.runtime.console import notices, tracked
from tada.runtime.errors import TadaError
from tada.runtime.wording import counted


def with_classes(
    samples: Sequence[Sample], settings: DataSettings, known: Sequence[str]
) -> list[Sample]:
    """Open all masks, and settle their classes' spellings as those of labels are settled.

    A sample whose masks cannot be used becomes an unreadable image.
    """
    opened = [_opened(sample, settings) for sample in tracked("Reading annotations", samples)]
    _warn_of_blank_classes(opened)
    spelled = Spellings(settings, known)
    spelled.check_settings({name for _, names in opened for name in names})

    def rows() -> Iterator[Row]:
        for sample, names in opened:
            for name in (name for name in names if name and not spelled.is_ignored(name)):
                yield Row(sample.name, sample.path, sample.place, name, split=sample.split)

    classes = spelled.of(list(rows()), meant=())
    _refuse_bare_numbers(classes.values(), settings, known)
    settled = []
    for sample, names in opened:
        spellings = tuple((name, classes[name]) for name in names if name in classes)
        masks = sample.masks and sample.masks._replace(spellings=spellings)
        settled.append(replace(sample, masks=masks))
    return settled


def _warn_of_blank_classes(opened: Sequence[tuple[Sample, list[str]]]) -> None:
    if blank := [s for s, names in opened if names == [""] and s.masks and s.masks.classes]:
        notices.print(
            f"Warning: {blank[0].place}: the mask under `classes` is 0 at every nucleus, so they "
            f"have no class. This holds for {counted(len(blank), 'image')}."
        )


def _refuse_bare_numbers(
    classes: Iterable[str | None], settings: DataSettings, known: Sequence[str]
) -> None:
    """Sites match classes by name, so each number would become a new class at all of them."""
    if settings.class_numbers or not known or any(map(str.isdecimal, known)):
        return
    if numbers := sorted({c for c in classes if c and c.isdecimal()} - set(settings.classes)):
        raise TadaError(
            f"{settings.data}: the classes of its nuclei are bare numbers ({', '.join(numbers)}), "
            f"and the model's have names ({', '.join(known)}). Name the numbers in the config: "
            f"`class_numbers: {{{numbers[0]}: NAME, ...}}`."
        )


def _opened(sample: Sample, settings: DataSettings) -> tuple[Sample, list[str]]:
    """The sample with the settings in its masks, and their classes as they spell them.

    Nuclei without a class give an empty name.
    """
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
    names = sorted({label or "" for label in nuclei.labels})
    return replace(sample, masks=masks._replace(complete=complete)), names


def _on_slide(sample: Sample, masks: Masks) -> tuple[Sample, list[str]]:
    """A tile that the annotations say nothing about has no masks. A survey has whole slides."""
    with reading(sample.path):
        slide = open_slide(sample.path)
    with reading(masks.instances):
        drawing = drawn.read(masks := masks._replace(corner=slide.corner))
    drawing.check_size(slide.size)
    if masks.complete is None and drawing.has_regions:
        masks = masks._replace(complete=True)
    if not isinstance(sample.part, Tile):
        return replace(sample, masks=masks), drawing.labels
    if drawing.touches(sample.part) or (masks.complete and not drawing.has_regions):
        return replace(sample, masks=masks), drawing.within(sample.part).classes
    return replace(sample, masks=None), []

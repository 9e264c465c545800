"""Whether the label of a slide without annotations is also that of each of its tiles."""

from functools import lru_cache
from pathlib import Path

from tada.data.labels import is_placeholder
from tada.data.sample import Row
from tada.data.settings import DataSettings
from tada.data.taxonomy import class_key
from tada.runtime.console import notices


def label_of_tiles(slide: Row, settings: DataSettings) -> str:
    """Most tiles of a tumour slide show no tumour, so only ``label_tiles`` passes a label on.

    One that ``ignore`` leaves out always passes, since it is meant for the whole slide.
    """
    key, passing = class_key(slide.label), settings.label_tiles
    if passing is True or is_placeholder(key):
        return slide.label
    meant = {
        class_key(n) for n, others in settings.synonyms.items() if key in map(class_key, others)
    }
    if {key, *meant} & set(map(class_key, (*(passing or ()), *settings.ignore))):
        return slide.label
    if passing is None:
        _warn(settings.data, slide.label)
    return ""


@lru_cache(maxsize=1000)
def _warn(data: Path, label: str) -> None:
    notices.print(
        f'Warning: {data}: slides labelled "{label}" have no annotations, so their tiles have no '
        f"label. To learn from the labels of whole slides, use `task: bags`. If every tile shows "
        f"it, add `label_tiles: [{label}]` to the config; if not, `label_tiles: false`."
    )

"""One image under several names: other spellings of its path, links, and copies of its file."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path

from tada.data.sample import Sample
from tada.runtime.console import notices
from tada.runtime.errors import TadaError
from tada.runtime.files import digest_of
from tada.runtime.wording import counted

_SHOWN = 5


def real_paths() -> Callable[[Path], str]:
    """``os.path.realpath`` for a million files: it resolves each folder once."""
    real_folder = lru_cache(maxsize=4096)(os.path.realpath)

    @lru_cache(maxsize=16)
    def real(path: Path) -> str:
        folder, _, name = str(path).rpartition("/")
        if os.path.islink(path):  # noqa: PTH114
            return os.path.realpath(path)
        return f"{real_folder(folder or '/').rstrip('/')}/{name}"

    return real


def settle_copies(samples: list[Sample], *, unlabel: bool) -> list[Sample]:
    """An image may be listed twice, but not in both splits or as two classes.

    Args:
        unlabel: In place of an error, take the labels from its test rows, and from its training
            rows if those disagree.
    """
    clashes = list(clashing_copies(samples))
    if not clashes:
        return samples
    if not unlabel:
        more = [f"So it is with {len(clashes) - _SHOWN:,} more."] if len(clashes) > _SHOWN else []
        remedy = "Delete one of each, or add `copies: unlabel` to the config to drop such labels."
        raise TadaError("\n".join([*map(_describe, clashes[:_SHOWN]), *more, remedy]))
    doubtful = {id(s) for copies in clashes for s in copies if _loses_label(s, _labels(copies))}
    notices.print(
        f"Warning: {counted(len(clashes), 'image is', 'images are')} in both splits or in two "
        f"classes, so {counted(len(doubtful), 'row')} lose their labels."
    )
    return [replace(s, label=None, masks=None) if id(s) in doubtful else s for s in samples]


def clashing_copies(samples: Sequence[Sample]) -> Iterator[Sequence[Sample]]:
    """The rows of each image that is in both splits, or has two training labels.

    Each comparison costs more than the last, and is made only where a clash is still possible.
    """
    groups: Iterable[Sequence[Sample]] = [samples] if _clash(samples) else []
    for fingerprint in (_size, _middle, digest_of):
        groups = _regrouped(groups, fingerprint)
    return iter(groups)


def _regrouped(
    groups: Iterable[Sequence[Sample]], fingerprint: Callable[[Path], Hashable]
) -> Iterator[list[Sample]]:
    of_file = partial(_or_path, fingerprint)
    of_slide = cache(of_file)  # or of a file of patches, which many samples share
    for group in groups:
        alike = defaultdict(list)
        for sample in group:
            key = of_file(sample.path) if sample.part is None else of_slide(sample.path)
            alike[key, sample.part].append(sample)
        yield from filter(_clash, alike.values())


def _or_path(fingerprint: Callable[[Path], Hashable], path: Path) -> Hashable:
    """A file that is missing or empty is a copy only of itself."""
    try:
        return fingerprint(path) or str(path)
    except (OSError, ValueError):
        return str(path)


def _size(path: Path) -> int:
    return path.stat().st_size


def _middle(path: Path) -> int:
    with path.open("rb", buffering=0) as file:
        file.seek(max(file.seek(0, os.SEEK_END) // 2 - 512, 0))
        return hash(file.read(1024))


def _labels(copies: Iterable[Sample]) -> set[str]:
    return {sample.label for sample in copies if sample.label and sample.split == "train"}


def _clash(copies: Sequence[Sample]) -> bool:
    return len(copies) > 1 and (len({s.split for s in copies}) > 1 or len(_labels(copies)) > 1)


def _loses_label(sample: Sample, training_labels: set[str]) -> bool:
    return sample.split == "test" or len(training_labels) > 1


def _describe(copies: Sequence[Sample]) -> str:
    if other := next((sample for sample in copies if sample.split != copies[0].split), None):
        first, clash = copies[0], f"is in {other.split} here and in {copies[0].split}"
    else:
        first = next(sample for sample in copies if sample.label)
        other = next(sample for sample in copies if sample.label not in (None, first.label))
        clash = f'is "{other.label}" here and "{first.label}"'
    alias = f", where the same image is {first.name}" if first.name != other.name else ""
    return f"{other.place}: {other.name} {clash} at {first.place}{alias}."

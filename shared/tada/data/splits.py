"""The words for training and test images, alike in a cell and in the name of a folder."""

import re
from collections.abc import Iterable
from functools import lru_cache

from tada.data.sample import Split
from tada.data.taxonomy import text_key

_WORD = r"(?P<train>train(ing)?(_?val)?)|test(ing)?|val(id(ation)?)?|eval(uation)?|dev|h[eo]ld_?out"
_NAME = re.compile(rf"({_WORD})(_?(set|data|data_?set|images|imgs|split))?(_?\d+)?")
_WITHIN = re.compile(rf"(?<![a-z])({_WORD})(?![a-z])")


@lru_cache(maxsize=256)
def split_named(name: str) -> Split | None:
    """The split that ``train``, ``Test set`` or ``val`` means. Validation images are held out."""
    return _split(_NAME.fullmatch(_plain(name)))


def split_folders(folders: Iterable[str]) -> dict[str, Split]:
    """The names in these paths that are splits.

    A longer name is one only beside its counterpart, as ``seg_train`` is beside ``seg_test``.
    """
    names = {name for folder in folders for name in folder.split("/")}
    within = {
        (_WITHIN.sub("*", _plain(name)), split, name)
        for name in names
        if (split := _split(_WITHIN.search(_plain(name))))
    }
    sides = {(rest, split) for rest, split, _ in within}
    paired = {name: s for rest, s, name in within if {(rest, "train"), (rest, "test")} <= sides}
    return paired | {name: split for name in names if (split := split_named(name))}


def _plain(name: str) -> str:
    return re.sub(r"[\s._-]+", "_", text_key(name)).strip("_")


def _split(match: re.Match[str] | None) -> Split | None:
    return None if match is None else "train" if match["train"] else "test"

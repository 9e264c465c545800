"""How the source's classes relate to the classes that sites label."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Self

from pydantic import model_validator

from tada.runtime.errors import did_you_mean
from tada.runtime.settings import Settings

_TYPOGRAPHY = str.maketrans(
    "\u2010\u2013\u2014\u2212\u2018\u2019", "----''", "\u00ad\u200b\u200e\u200f\u2060\ufeff"
)
"""The dashes and apostrophes that office programs put in, and marks that cannot be seen."""

_WHOLE_NUMBER = re.compile(r"(-?)0*(0|[1-9][0-9]*)(?:[.,]00?)?")


def text_key(name: str) -> str:
    """A name without its case, its spare spaces and the form of its accents."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def class_key(name: str) -> str:
    """What labels and ids are compared by, so that a pass through Excel or pandas is harmless.

    >>> class_key("Tumor") == class_key("tumor ") and class_key("007") == class_key("7.0")
    True
    """
    key = text_key(name)
    if not key.isascii():
        key = text_key(key.translate(_TYPOGRAPHY))
    return number[1] + number[2] if (number := _WHOLE_NUMBER.fullmatch(key)) else key


class Taxonomy(Settings):
    """The source's classes, and the parts that sites split some of them into.

    A source class without parts is an *anchor class*. A site's label that is neither a source
    class nor a part of one is a *new class*.
    """

    source: tuple[str, ...]
    parts: dict[str, tuple[str, ...]] = {}

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        for parent, parts in self.parts.items():
            if parent not in self.source:
                hint = did_you_mean(parent, self.source) or f" Those are: {', '.join(self.source)}."
                raise ValueError(f'"{parent}" has parts but is not a source class.{hint}')
            if not parts:
                raise ValueError(f'"{parent}" has an empty list of parts')
        keys = [text_key(name) for name in self.leaves]
        for name, key in zip(self.leaves, keys, strict=True):
            if keys.count(key) > 1:
                raise ValueError(f'"{name}" stands in two places')
        return self

    @property
    def leaves(self) -> tuple[str, ...]:
        """The anchor classes and the parts."""
        return tuple(leaf for name in self.source for leaf in self.parts.get(name, (name,)))

    @property
    def known(self) -> tuple[str, ...]:
        """Every name in the taxonomy."""
        return tuple(dict.fromkeys(self.source + self.leaves))

    def classes(self, site_labels: Iterable[str]) -> tuple[str, ...]:
        """The classes to predict: the leaves, then the new classes in alphabetical order."""
        known = {class_key(name) for name in self.known}
        spellings = {class_key(name): name for name in sorted(site_labels, reverse=True)}
        return self.leaves + tuple(spellings[key] for key in sorted(spellings.keys() - known))

    def parent(self, name: str) -> int | None:
        """The index of the source class that is, or has the part, ``name``; None if it is new."""
        for index, source in enumerate(self.source):
            if class_key(name) in map(class_key, self.parts.get(source, (source,))):
                return index
        return None

    def meanings(self, label: str, classes: Sequence[str]) -> list[bool]:
        """Which of ``classes`` a label allows: its own, or every part of a split source class."""
        key = class_key(label)
        if key in map(class_key, classes):
            return [class_key(name) == key for name in classes]
        parts = [part for name, ps in self.parts.items() if class_key(name) == key for part in ps]
        return [name in parts for name in classes]

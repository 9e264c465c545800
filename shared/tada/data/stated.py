"""What users state about classes: a site's class mix, and the order of a federation's grades."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import AfterValidator, BeforeValidator, NonNegativeFloat

from tada.data.labels import near_miss
from tada.data.taxonomy import Taxonomy, class_key
from tada.runtime.errors import TadaError

Names = TypeVar("Names", bound=Collection[str])


def _distinct(names: Names) -> Names:
    keys = [class_key(name) for name in names]
    for name, key in zip(names, keys, strict=True):
        if keys.count(key) > 1:
            raise ValueError(f'"{name}" is given twice')
    return names


def _two_or_more(grades: tuple[str, ...]) -> tuple[str, ...]:
    if len(grades) == 1:
        raise ValueError("list at least two classes, from the mildest to the worst")
    return grades


def _without_percent_signs(mix: Any) -> Any:
    """``30%`` is the share 0.3."""
    if not isinstance(mix, Mapping) or not any("%" in str(value) for value in mix.values()):
        return mix
    try:
        percents = {name: str(value).partition("%") for name, value in mix.items()}
        if all(not rest and (sign or float(n) == 0) for n, sign, rest in percents.values()):
            return {name: float(number) / 100 for name, (number, _, _) in percents.items()}
    except ValueError:
        pass
    raise ValueError("write every value as a percentage, such as 2.5%, or none")


ClassMix = Annotated[
    dict[str, NonNegativeFloat], BeforeValidator(_without_percent_signs), AfterValidator(_distinct)
]
Ordered = Annotated[tuple[str, ...], AfterValidator(_distinct), AfterValidator(_two_or_more)]


def unknown_names(key: str, names: Iterable[str], classes: Collection[str]) -> list[str]:
    """The names under ``key`` that are no class. Other sites may bring them; a slip is refused."""
    keys = set(map(class_key, classes))
    unknown = [name for name in names if class_key(name) not in keys]
    for name in unknown:
        if meant := near_miss(name, sorted(classes)):
            raise TadaError(f'{key}: "{name}" is no class. Did you mean "{meant}"?')
    return unknown


def class_prior(
    mix: Mapping[str, float], taxonomy: Taxonomy, classes: Sequence[str], seen: Sequence[bool]
) -> np.ndarray:
    """``(classes,)``, with sum 1. A split class's share goes to its parts equally.

    The classes that ``mix`` leaves out, unless they are not ``seen``, divide what remains of 1, or
    of 100 if the values add up to more than 1.

    >>> class_prior({"a": 50}, Taxonomy(source=("a", "b", "c")), "abc", [True] * 3).tolist()
    [0.5, 0.25, 0.25]
    """
    shares, named = np.zeros(len(classes)), np.zeros(len(classes), bool)
    for name, share in mix.items():
        meant = np.array(taxonomy.meanings(name, classes))
        if (meant & named).any():
            raise TadaError(f'class_mix: "{name}" is counted twice. List a class or its parts.')
        if (possible := meant & np.array(seen)).any():
            shares[possible] = share / possible.sum()
        elif share and meant.any():
            raise TadaError(f'class_mix gives "{name}" a share, and `absent` lists it. Drop one.')
        named |= meant
    if (left_out := ~named & np.array(seen)).any():
        total = round(sum(mix.values()), 9)
        remainder = (1 if total <= 1 else 100) - total
        if remainder <= 0:
            names = ", ".join(f'"{name}"' for name in np.array(classes)[left_out])
            raise TadaError(
                f"class_mix leaves no share for {names}. Give every class a value, or list those "
                "that this site never sees under `absent`."
            )
        shares[left_out] = remainder / left_out.sum()
    if not shares.any():
        raise TadaError("class_mix gives every class a share of 0. Give the expected shares.")
    return shares / shares.sum()


def grade_ranks(ordered: Sequence[str], taxonomy: Taxonomy, classes: Sequence[str]) -> np.ndarray:
    """``(classes,)``: each one's place in ``ordered``, or else its source class's, or else NaN.

    >>> grade_ranks(["b", "a"], Taxonomy(source=("a", "b", "c")), "abc").tolist()
    [1.0, 0.0, nan]
    """
    ranks = {class_key(name): rank for rank, name in enumerate(ordered)}
    for parent, parts in taxonomy.parts.items():
        if class_key(parent) in ranks:
            ranks = dict.fromkeys(map(class_key, parts), ranks[class_key(parent)]) | ranks
    return np.array([ranks.get(class_key(name), np.nan) for name in classes], float)

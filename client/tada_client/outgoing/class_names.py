"""Which class names may leave a site, and how to tell its operator.

A label can be anything: with a folder for each patient, it is a patient's name. So no name that
was only read from the data leaves. Somebody must have written it down as a class.
"""

from collections.abc import Collection, Iterable, Iterator

from tada.data import Sample
from tada.data.taxonomy import class_key
from tada.runtime.logs import one_line
from tada_client.config import SiteSettings

SHOWN = 8


def listed_classes(config: SiteSettings, published: Iterable[str] = ()) -> tuple[str, ...]:
    """The names that the site's config or the coordinator's ``published`` list gives."""
    return (*config.classes, *config.class_numbers.values(), *published)


def unlisted_notice(
    config: SiteSettings, samples: Iterable[Sample], allowed: Iterable[str] | None
) -> Iterator[str]:
    """Which training labels stay at the site for lack of a listing, and how to share them.

    Args:
        allowed: The package's classes and the coordinator's; None before the site has them.
    """
    settled = listed_classes(config, (*(allowed or ()), *config.privacy.private_classes))
    keys = set(map(class_key, settled))
    labels = {label for sample in samples if sample.split == "train" for label in sample.labels}
    if names := [label for label in labels if class_key(label) not in keys]:
        unless = (
            ", unless the source model or the coordinator names them" if allowed is None else ""
        )
        yield (
            f"These labels stay at this site and train only its own model{unless}: "
            f"{_some(names)}. To share one that is a class, and no patient's name or number, add "
            "it under `classes:` in config.yaml."
        )


def sharing_notice(config: SiteSettings, shared: Collection[str] | None = None) -> Iterator[str]:
    """Before a run: the risk in sharing the classes ``shared``, by default those of ``config``."""
    private = set(map(class_key, config.privacy.private_classes))
    if shared is None:
        shared = {name for name in listed_classes(config) if class_key(name) not in private}
    if not config.privacy.epsilon:
        yield from bare_row_notice(shared, certain=False)


def bare_row_notice(names: Collection[str], *, certain: bool) -> Iterator[str]:
    """That masking does nothing for the row of a class that only this site labels."""
    if names:
        some = _some(names)
        cause = (
            f"No other site has named {some}, so" if certain else f"If no other site labels {some},"
        )
        yield (
            f"{cause} masking cannot hide this site's part of such a class: the coordinator and "
            "the other sites get a weighted sum of its images' features. To keep a class at home, "
            "list it under `privacy.private_classes`."
        )


def _some(names: Collection[str]) -> str:
    shown = ", ".join(f'"{one_line(name)}"' for name in sorted(names)[:SHOWN])
    return f"{shown} and {len(names) - SHOWN:,} more" if len(names) > SHOWN else shown

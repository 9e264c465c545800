"""One spelling for each class, and typing errors caught before they become classes."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from os.path import commonprefix

from tada.data.limits import MAX_CLASSES, MAX_LABEL_LENGTH
from tada.data.sample import Row
from tada.data.settings import DataSettings
from tada.data.taxonomy import class_key
from tada.runtime.console import notices
from tada.runtime.errors import TadaError

NOT_GIVEN = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "<na>", "\\n"})
"""What statistics programs and databases write for an empty cell."""

NO_LABEL = NOT_GIVEN | {"unlabelled", "unlabeled"}


def near_miss(name: str, known: Iterable[str]) -> str | None:
    """The known class that ``name`` is probably a slip for.

    A slip is other punctuation between words, or one wrong letter inside a long word. Names that
    differ in a digit, a short word or a first letter (``grade 2``, ``scc``, ``atypical``) are
    different classes.
    """
    words = _words(name)
    slips = (other for other in known if _is_slip(words, _words(other)))
    return next((other for other in slips if class_key(other) != class_key(name)), None)


def _words(name: str) -> list[str]:
    return re.split(r"[ _]+|(?<=\w)-(?=\w)", class_key(name))


def _is_slip(these: list[str], those: list[str]) -> bool:
    if len(these) != len(those):
        return "".join(these) == "".join(those) and "".join(these).isalpha()
    different = [pair for pair in zip(these, those, strict=True) if pair[0] != pair[1]]
    if len(different) != 1:
        return not different
    short, long = sorted(different[0], key=len)
    if len(long) < 5 or len(long) - len(short) > 1 or not (short + long).isalpha():
        return False
    same = len(commonprefix([short, long]))  # noqa: RUF071
    short, long = short[same:], long[same:]
    swapped = short[:2] == long[1::-1] and short[2:] == long[2:]
    return same > 0 and (short in (long[1:], short[:1] + long[1:]) or swapped)


class Spellings:
    """Maps each label, as typed, to its class.

    The spelling is that of a known or declared class, or else the commonest in the training rows.
    Test rows have no say in any other row's class, and a slip in one is only pointed out.
    """

    def __init__(self, settings: DataSettings, known: Iterable[str]) -> None:
        names = [*known, *settings.classes, *settings.synonyms]
        self._classes = {class_key(name): " ".join(name.split()) for name in reversed(names)}
        self._synonyms = {
            class_key(other): class_key(name)
            for name, others in settings.synonyms.items()
            for other in others
        }

    def of(self, rows: Sequence[Row], meant: Iterable[str]) -> dict[str, str | None]:
        """The class of each label in ``rows`` and in ``meant``, whose labels are no slips."""
        meant = list(meant)
        places = {row.label: row.place for row in reversed(rows)}
        if len(places) > MAX_CLASSES:
            raise TadaError(
                f"{rows[0].place} and the rows after it have {len(places):,} different labels, and "
                f"the limit is {MAX_CLASSES:,}. Is the right column or folder taken for the label?"
            )
        train = Counter(row.label for row in rows if row.split == "train")
        classes = dict(self._classes)
        exempt = set(map(self._key, meant))
        for label in [*sorted(train, key=lambda label: (-train[label], label)), *meant, *places]:
            key, place = self._key(label), places.get(label, "labels.csv")
            if key in classes or key in NO_LABEL:
                continue
            if len(label) > MAX_LABEL_LENGTH:
                raise TadaError(f"{place}: the label is over {MAX_LABEL_LENGTH} characters long.")
            if re.search(r"[\x00-\x1f\x7f]", key):
                raise TadaError(f"{place}: the label {label!r} has a control character. Retype it.")
            if key not in exempt and (other := near_miss(label, classes.values())):
                message = (
                    f'{place}: "{label}" is not a known class. Did you mean "{other}"? If so, mend '
                    f"it or add `synonyms: {{{other}: [{label}]}}` to the config. "
                    "To make it a new class, add it under `classes:`."
                )
                if label in train:
                    raise TadaError(message)
                notices.print(f"Warning: {message}")
            classes[key] = " ".join(label.split())
        return {label: classes.get(self._key(label)) for label in [*places, *meant]}

    def _key(self, label: str) -> str:
        key = class_key(label)
        whole = re.sub(r"^(\d+)[.,]0$", r"\1", key)  # a column of numbers with gaps, from pandas
        key = whole if whole in self._classes or whole in self._synonyms else key
        return self._synonyms.get(key, key)

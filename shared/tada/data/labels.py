"""One spelling for each class, and typing errors caught before they become classes."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from os.path import commonprefix

from tada.data.limits import MAX_CLASSES, MAX_LABEL_LENGTH
from tada.data.sample import Row
from tada.data.settings import DataSettings
from tada.data.taxonomy import class_key
from tada.runtime.console import notices
from tada.runtime.errors import TadaError, did_you_mean

NOT_GIVEN = frozenset({"", "na", "n/a", "#n/a", "#nv", "nan", "null", "<na>", "\\n", "(null)"})
"""What statistics programs and databases write for an empty cell."""

UNDECIDED = frozenset(
    {"unknown", "missing", "pending", "tbd", "todo", "n.a.", "n.a", "not available", "no label"}
)
_UNLABELLED = frozenset({"unlabelled", "unlabeled"})
NO_LABEL = NOT_GIVEN | UNDECIDED | _UNLABELLED

_OPPOSITES = re.compile(r"m[ia]cro|a[bd]duct|[ae]fferent|il[ei]um|per[io]neal")
"""Stems that one letter turns into another real word."""

_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[-. ]+(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)")
_LIST = re.compile(r"""\S ?\| ?\w|^\[.*['"],""")
_AS_CLASS = "To make it a class, add it under `classes:` in the config."


def is_placeholder(key: str) -> bool:
    """Whether a cell in lower case only stands for an empty one, like ``n/a``, ``-`` or ``?``."""
    return key in NO_LABEL or not key.strip("-?._/ ")


def near_miss(name: str, known: Iterable[str]) -> str | None:
    """The known class that ``name`` is probably a slip for.

    A slip is other punctuation between words, or one wrong letter inside a long word. Names that
    differ in a digit, a short word or a first letter (``grade 2``, ``scc``, ``atypical``) are
    different classes, and so are ``micro`` and ``macro``.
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
    if _OPPOSITES.sub("*", short) == _OPPOSITES.sub("*", long):
        return False
    same = len(commonprefix([short, long]))  # noqa: RUF071
    short, long = short[same:], long[same:]
    swapped = short[:2] == long[1::-1] and short[2:] == long[2:]
    return same > 0 and (short in (long[1:], short[:1] + long[1:]) or swapped)


def _well_filled(one: int, other: int) -> bool:
    """Whether two names are both too common for one to be a slip."""
    return min(one, other) >= min(max(3, max(one, other) / 10), 20)


class Spellings:
    """Maps each label, as typed, to its class.

    The spelling is that of a known or declared class, or else the commonest in the training rows.
    Test rows have no say in any other row's class, and a fault in one is only pointed out.
    """

    def __init__(self, settings: DataSettings, known: Iterable[str]) -> None:
        self._settings = settings
        self._declared = {class_key(name): name for name in [*settings.classes, *known]}
        merged = {class_key(name): name for name in settings.synonyms}
        names = {key: merged[key] for key in merged.keys() - _UNLABELLED} | self._declared
        self._classes = {key: " ".join(names[key].split()) for key in sorted(names)}
        self._synonyms = {
            class_key(other): class_key(name)
            for name, others in settings.synonyms.items()
            for other in others
        }
        self._ignored = set(map(class_key, settings.ignore))

    def is_ignored(self, label: str) -> bool:
        """Whether ``ignore`` lists the label, or the class that it is a synonym of."""
        return not self._ignored.isdisjoint((class_key(label), self._key(label)))

    def check_settings(self, labels: Collection[str]) -> None:
        """Refuse an entry of ``ignore`` or ``synonyms`` that matches none of the labels."""
        settings, typed = self._settings, set(map(class_key, labels))

        def refuse(key: str, name: str, hint: str) -> TadaError:
            return TadaError(
                f'{settings.data}: no image has the label "{name}", which the config lists under '
                f"`{key}`.{hint} Mend it or take it out; if it is yet to come, add it under "
                "`classes:` as well."
            )

        matched = typed | set(map(self._key, labels)) | self._declared.keys()
        for name in (name for name in settings.ignore if class_key(name) not in matched):
            raise refuse("ignore", name, did_you_mean(name, sorted(labels)))
        strangers = sorted(label for label in labels if self._key(label) not in self._classes)
        for name, others in settings.synonyms.items():
            unused = [other for other in others if class_key(other) not in matched]
            for other in unused:
                if (hint := did_you_mean(other, strangers)) or len(unused) == len(others):
                    raise refuse("synonyms", other, hint)
            if class_key(name) not in self._declared and (
                meant := near_miss(name, self._declared.values())
            ):
                raise TadaError(f'synonyms: is "{name}" meant to be "{meant}"? {_AS_CLASS}')

    def of(self, rows: Sequence[Row], meant: Iterable[str]) -> dict[str, str | None]:
        """The class of each label in ``rows`` and in ``meant``, which were confirmed when given."""
        given = dict.fromkeys(meant, "labels.csv")
        places = {row.label: row.place for row in reversed(rows)} | given
        confirmed = set(map(self._key, given))
        if len(places) > MAX_CLASSES:
            raise TadaError(
                f"{rows[0].place} and the rows after it have {len(places):,} different labels, and "
                f"the limit is {MAX_CLASSES:,}. Is the right column or folder taken for the label?"
            )
        train = Counter(row.label for row in rows if row.split == "train")
        counts = Counter[str]()
        for label, count in train.items():
            counts[self._key(label)] += count
        classes = dict(self._classes)
        for label in sorted(places, key=lambda x: (-counts[self._key(x)], -train[x], x)):
            key, place = self._key(label), places[label]
            if key in classes:
                continue
            if len(label) > MAX_LABEL_LENGTH:
                raise TadaError(f"{place}: the label is over {MAX_LABEL_LENGTH} characters long.")
            if re.search(r"[\x00-\x1f\x7f]", key):
                raise TadaError(f"{place}: the label {label!r} has a control character. Retype it.")
            if self._means_no_label(key, counts, confirmed):
                if key not in NOT_GIVEN | _UNLABELLED:
                    notices.print(f'Warning: {place}: "{label}" is read as no label. {_AS_CLASS}')
                continue
            doubt, settled = _doubt(label, counts, classes), key in confirmed or not counts[key]
            if not doubt and (other := near_miss(label, classes.values())):
                filled = _well_filled(counts[key], counts[class_key(other)])
                settled |= filled and "".join(_words(label)) != "".join(_words(other))
                doubt = (
                    f'is not a known class. Did you mean "{other}"? If they are two classes, add '
                    f'"{label}" under `classes:` in the config. If they are one, mend it or add '
                    f"`synonyms: {{{other}: [{label}]}}`."
                )
            if doubt and not settled:
                raise TadaError(f'{place}: "{label}" {doubt}')
            if doubt:
                notices.print(f'Warning: {place}: "{label}" {doubt}')
            classes[key] = re.sub(r"^(-?\d+)[.,]00?$", r"\1", " ".join(label.split()))
        return {label: classes.get(self._key(label)) for label in places}

    def _key(self, label: str) -> str:
        key = class_key(label)
        return self._synonyms.get(key, key)

    @staticmethod
    def _means_no_label(key: str, others: Collection[str], confirmed: Collection[str]) -> bool:
        if key == "-" and any(other.endswith("+") for other in others):
            return False  # a stain's negative result
        return is_placeholder(key) and not (key in UNDECIDED and key in confirmed)


def _doubt(label: str, train: Collection[str], classes: Collection[str]) -> str:
    """Why a new label may be no class at all; or nothing."""
    key = class_key(label)
    findings = {class_key(part.strip("[]'\" ")) for part in re.split(r"[,;+&/]", key)}
    alone = all((part in train or part in classes) and not part.isdecimal() for part in findings)
    if _LIST.search(key) or (len(findings) > 1 and all(findings) and alone):
        return (
            "lists several findings, and an image has one class. Keep one, or join them by | for "
            f"`task: multilabel`. {_AS_CLASS}"
        )
    if _DATE.fullmatch(key):
        return (
            "is a date, which a spreadsheet makes of a label such as 1-2. Format the column as "
            f"text, and type it again. {_AS_CLASS}"
        )
    if (key == "-" and "+" not in train) or label == "None":
        return (
            f"could be a class, or mean no label. {_AS_CLASS} "
            f"Otherwise add `synonyms: {{unlabelled: ['{label}']}}`."
        )
    return ""

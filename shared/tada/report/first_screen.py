"""What a report says first: whether the model is better, for which classes, and where it errs."""

from collections import defaultdict
from typing import Literal, NamedTuple

from tada.report.results import Results
from tada.scores.metrics import FEWEST_PATIENTS

Verdict = Literal["better", "worse", "same", "unclear"]

MOST_MISTAKES = 2


class Mistake(NamedTuple):
    """``wrong`` of the ``total`` test images or nuclei of ``truth`` were given ``answer``."""

    wrong: int
    total: int
    truth: str
    answer: str | None


def verdict(scores: Results, main: str) -> Verdict:
    """Of ``scores["after"]`` against ``scores["before"]``."""
    before, after = scores["before"], scores["after"]
    unpaired = _gap(before, after, main) if _resampled(scores) else None
    return _verdict(before[main], after[main], scores["change"]["interval"] or unpaired)


def class_verdicts(scores: Results, units: str) -> dict[Verdict, list[str]]:
    """The tested classes by what became of their F1, the largest change first."""
    before, after = (scores[stage]["classes"] for stage in ("before", "after"))
    tested = [name for name in after if after[name][units]]
    found = defaultdict(list)
    for name in sorted(tested, key=lambda name: -abs(after[name]["f1"] - before[name]["f1"])):
        old, new = before[name], after[name]
        enough = _resampled(scores) and new[units] >= FEWEST_PATIENTS
        change = new["intervals"].get("f1_change") or (_gap(old, new, "f1") if enough else None)
        found[_verdict(old["f1"], new["f1"], change)].append(name)
    return found


def mistakes(scores: Results, units: str) -> list[Mistake]:
    """The confusions that take the largest parts of their classes."""
    answers = [*scores["classes"], None]
    found = [
        Mistake(count, row[units], name, answer)
        for name, row in scores["classes"].items()
        for answer, count in zip(answers, row["predicted_as"], strict=True)
        if count and answer != name
    ]
    return sorted(found, key=lambda each: -each.wrong / each.total)[:MOST_MISTAKES]


def _verdict(before: float | None, after: float | None, change: list[float] | None) -> Verdict:
    if before == after and after is not None:
        return "same"
    if change and change[0] * change[1] > 0:
        return "better" if change[0] > 0 else "worse"
    return "unclear"


def _resampled(scores: Results) -> bool:
    return any(any(scores[stage]["intervals"].values()) for stage in ("before", "after"))


def _gap(before: Results, after: Results, score: str) -> list[float]:
    """A cautious interval of the change, where the two models were not resampled in pairs."""
    old, new = (each["intervals"].get(score) or [each[score] or 0] * 2 for each in (before, after))
    return [new[0] - old[1], new[1] - old[0]]

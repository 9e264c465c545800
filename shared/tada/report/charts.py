"""The report's line charts, as data. The templates draw them as SVG, which takes milliseconds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tada.report.results import Results
from tada.scores import metrics
from tada.scores.metrics import Answers

BEFORE, AFTER = "var(--before)", "var(--after)"
PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9"),
    *("#7b52ab", "#8c6d31", "#a3b518", "#b2182b", "#17a2a8", "#6b7280"),
)
MOST_POINTS = 120
DOT = 2.3


@dataclass(frozen=True)
class Line:
    name: str
    colour: str
    x: Sequence[float] | np.ndarray
    y: Sequence[float] | np.ndarray
    radii: float | np.ndarray = 0
    """Of the dots on the line's points."""
    joined: bool = True


@dataclass(frozen=True)
class Axis:
    """An axis from its first tick to its last."""

    title: str
    ticks: list[float] = field(default_factory=lambda: [0, 25, 50, 75, 100])

    @classmethod
    def around(cls, title: str, values: Sequence[float], finest: float = 1e-6) -> "Axis":
        """At most about five round steps that take in ``values``."""
        low, high = min(values), max(values)
        rough = max((high - low) / 5, finest)
        unit = 10 ** np.floor(np.log10(rough))
        step = next(unit * times for times in (1, 2, 5, 10) if unit * times >= rough)
        first = int(np.floor(low / step))
        return cls(
            title, [n * step for n in range(first, max(int(np.ceil(high / step)), first + 1) + 1)]
        )

    def fraction(self, value: np.ndarray) -> np.ndarray:
        """How far along the axis ``value`` lies, from 0 to 1."""
        return (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])


@dataclass(frozen=True)
class Chart:
    x: Axis
    y: Axis
    lines: list[Line]
    diagonal: bool = False

    def points(self, line: Line, width: int, height: int) -> list[list[float]]:
        """Each point's place, from the top left of a picture of this size, and its dot's radius."""
        x, y = self.x.fraction(np.asarray(line.x)), self.y.fraction(np.asarray(line.y))
        return np.c_[width * x, height * (1 - y), line.radii + 0 * x].round(1).tolist()


def colours(names: Sequence[str]) -> dict[str, str]:
    return {name: PALETTE[index % len(PALETTE)] for index, name in enumerate(names)}


def rounds_chart(curves: Mapping[str, tuple[Sequence[Results], str]]) -> Chart | None:
    """One line for each name, from its rounds and the score to follow."""
    lines = []
    for (name, (rounds, score)), colour in zip(
        curves.items(), colours(list(curves)).values(), strict=True
    ):
        points = [(row["round"], row[score]) for row in rounds if row.get(score) is not None]
        if points:
            numbers, scores = np.transpose(points)
            lines.append(Line(name, colour, numbers, scores, DOT * (len(points) <= 20)))
    if not lines:
        return None
    x = Axis.around("Round", [x for line in lines for x in line.x], finest=1)
    return Chart(x, Axis.around("Percent", [100, *(min(line.y) for line in lines)], 2), lines)


def roc_chart(answers: Answers, palette: Mapping[str, str]) -> Chart | None:
    lines = []
    for index, (name, auc) in enumerate(
        zip(answers.classes, metrics.class_aucs(answers), strict=True)
    ):
        if (curve := metrics.roc_curve(answers, index)) is not None:
            # Even steps along the curve keep its corner, which even steps in images would cut.
            along = np.linspace(0, 200, MOST_POINTS + 1)
            x, y = (np.interp(along, curve.sum(axis=0), rates) for rates in curve)
            lines.append(Line(f"{name} ({auc:.1f})", palette[name], x, y))
    axes = Axis("False positives, %"), Axis("Sensitivity, %")
    return Chart(*axes, lines, diagonal=True) if lines else None


def calibration_chart(before: Answers, after: Answers) -> Chart:
    lines = []
    for name, colour, answers in (("After", AFTER, after), ("Before", BEFORE, before)):
        images, confidence, accuracy = metrics.reliability(answers)
        sizes = 1.5 + 8 * np.sqrt(images / images.sum())
        lines.append(Line(name, colour, confidence, accuracy, sizes, joined=False))
    return Chart(Axis("Confidence, %"), Axis("Accuracy, %"), lines, diagonal=True)


def spectrum_chart(analysis: Mapping[str, Sequence[float]]) -> Chart | None:
    """The share of the gradients' energy that the leading directions hold together."""
    lines = []
    for name, colour in colours(["source", "anchor"]).items():
        energy = 100 * np.cumsum([0, *analysis.get(f"{name}_spectrum", ())])
        if energy[-1] > 0:
            lines.append(Line(name.title(), colour, range(len(energy)), energy))
    if not lines:
        return None
    x = Axis.around("Directions", [0, *(line.x[-1] for line in lines)], finest=1)
    return Chart(x, Axis("Energy, %"), lines)


def flatness_chart(analysis: Mapping[str, Sequence[float]]) -> Chart | None:
    """The loss at growing distances from the weights."""
    lines = [
        Line(stage.title(), colour, analysis["flatness_radius"], losses, DOT)
        for stage, colour in (("after", AFTER), ("before", BEFORE))
        if (losses := analysis.get(f"flatness_{stage}"))
    ]
    if not lines:
        return None
    y = Axis.around("Rise in loss", [0, *(loss for line in lines for loss in line.y)])
    x = Axis.around("Move, relative to the head's length", analysis["flatness_radius"])
    return Chart(x, y, lines)

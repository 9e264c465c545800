"""``report.html``: one file with no script and nothing to fetch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from tada.files import write_whole
from tada.metrics import Answers
from tada.report import charts
from tada.report.feature_map import FeatureMap
from tada.report.results import FEWEST_PATIENTS, RESULTS, Results
from tada.report.scores import ScoreFolder

SCORE_TITLES = {
    "macro_f1": "Macro-F1",
    "balanced_accuracy": "Balanced accuracy",
    "accuracy": "Accuracy",
    "new_class_f1": "New-class F1",
    "auc": "AUC",
    "calibration_error": "Calibration error",
}
LARGEST_MATRIX = 30


@dataclass(frozen=True)
class SiteView:
    """Everything that a page shows of one site.

    Attributes:
        sent: The entries of its ledger.
    """

    results: Results
    before: Answers
    after: Answers
    map_before: FeatureMap
    map_after: FeatureMap
    sent: Sequence[Any]

    @classmethod
    def load(cls, folder: Path, sent: Sequence[Any]) -> "SiteView":
        scores = ScoreFolder(folder)
        return cls(
            RESULTS.read_json(folder / "results.json"),
            scores.answers("before"),
            scores.answers("after"),
            FeatureMap.load(scores.path("map-before")),
            FeatureMap.load(scores.path("map-after")),
            sent,
        )


def write_page(folder: Path, results: Results, **context: Any) -> None:
    """Fill the template of the results' kind, and write it to ``folder/report.html``."""
    template = _templates.get_template(f"{results['kind']}.html")
    palette = charts.colours(results["classes"])
    write_whole(
        folder / "report.html", template.render(results=results, palette=palette, **context)
    )


def _score_curves(rounds: Sequence[Results]) -> charts.Chart | None:
    shown = ("macro_f1", "balanced_accuracy", "accuracy", "new_class_f1")
    return charts.rounds_chart({SCORE_TITLES[score]: (rounds, score) for score in shown})


def _site_curves(sites: Mapping[str, Results]) -> charts.Chart | None:
    return charts.rounds_chart({name: (site["rounds"], "macro_f1") for name, site in sites.items()})


_templates = Environment(
    loader=PackageLoader("tada.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(
    zip=zip,
    charts=charts,
    score_curves=_score_curves,
    site_curves=_site_curves,
    SCORE_TITLES=SCORE_TITLES,
    FEWEST_PATIENTS=FEWEST_PATIENTS,
    LARGEST_MATRIX=LARGEST_MATRIX,
)
_templates.filters.update(
    score=lambda value: "\N{EN DASH}" if value is None else f"{value:.1f}",
    signed=lambda value: f"{value:+z.1f}".replace("-", "\N{MINUS SIGN}"),
    counted=lambda count, noun: f"{count:,} {noun}{'' if count == 1 else 's'}",
)

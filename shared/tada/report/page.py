"""``report.html``: one file with no script and nothing to fetch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from tada.report import charts, first_screen
from tada.report.feature_map import FeatureMap
from tada.report.results import RESULTS, Results, scoring_of
from tada.report.scores import ScoreFolder
from tada.runtime.files import write_whole
from tada.runtime.wording import counted
from tada.scores.metrics import FEWEST_PATIENTS
from tada.scores.scoring import Scoring

LARGEST_MATRIX = 30


@dataclass(frozen=True)
class SiteView:
    """Everything that a page shows of one site.

    Attributes:
        before, after: The models' answers to the test images, as the task's scoring keeps them.
        maps: The feature maps before and after, where the task has them.
        sent: The entries of its ledger.
    """

    results: Results
    before: Any
    after: Any
    maps: dict[str, FeatureMap]
    sent: Sequence[Any]

    @classmethod
    def load(cls, folder: Path, sent: Sequence[Any]) -> "SiteView":
        results = RESULTS.read_json(folder / "results.json")
        scores = ScoreFolder(folder, scoring_of(results))
        paths = {stage: scores.path(f"map-{stage}") for stage in ("before", "after")}
        maps = {stage: FeatureMap.load(path) for stage, path in paths.items() if path.exists()}
        return cls(results, scores.answers("before"), scores.answers("after"), maps, sent)


def write_page(folder: Path, results: Results, **context: Any) -> None:
    """Fill the template of the results' kind, and write it to ``folder/report.html``."""
    page = _templates.get_template(f"{results['kind']}.html").render(
        results=results,
        date=date.today(),
        task=scoring_of(results).template,
        scoring=scoring_of(results),
        palette=charts.colours(results["classes"]),
        **context,
    )
    write_whole(folder / "report.html", page)


def _score_curves(rounds: Sequence[Results], scoring: Scoring) -> charts.Chart | None:
    return charts.rounds_chart({scoring.titles[name]: (rounds, name) for name in scoring.curves})


def _site_curves(sites: Mapping[str, Results], scoring: Scoring) -> charts.Chart | None:
    curves = {name: (site["rounds"], scoring.main) for name, site in sites.items()}
    return charts.rounds_chart(curves)


_templates = Environment(
    loader=ChoiceLoader([PackageLoader("tada.report"), PackageLoader("tada.tasks", "")]),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(
    zip=zip,
    charts=charts,
    first_screen=first_screen,
    score_curves=_score_curves,
    site_curves=_site_curves,
    FEWEST_PATIENTS=FEWEST_PATIENTS,
    LARGEST_MATRIX=LARGEST_MATRIX,
)
_templates.tests["wide"] = lambda ends: bool(ends) and f"{ends[0]:z.1f}" != f"{ends[1]:z.1f}"
_templates.filters.update(
    score=lambda value: "\N{EN DASH}" if value is None else f"{value:.1f}",
    signed=lambda value: f"{value:+z.1f}".replace("-", "\N{MINUS SIGN}"),
    counted=counted,
    thousands="{:,}".format,
)

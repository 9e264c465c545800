"""``predictions.csv``, the feature maps, and what the task adds to a run's results."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tada.report.feature_map import FeatureMap
from tada.report.results import Results, compare
from tada.report.scores import ScoreFolder
from tada.scores.scoring import IMAGES

if TYPE_CHECKING:
    from tada.adaptation.site_data import Outcome, SiteData


def record(
    folder: Path, data: "SiteData[Any]", outcome: "Outcome", used: Any, known: Collection[str]
) -> Results:
    """``used`` is what the model in use predicts, which need not be the outcome's."""
    data.write_predictions(folder / "predictions.csv", used)
    like = None
    for stage in ("before", "after"):
        path = ScoreFolder(folder).path(f"map-{stage}")
        if shown := outcome.shown:
            labels = [data.samples[row].label for row in shown.rows]
            predicted = getattr(outcome, stage).rows(shown.rows).labels
            feature_map = FeatureMap.of(getattr(shown, stage), labels, predicted, like)
            feature_map.save(path)
            like = feature_map if np.array_equal(shown.before, shown.after) else None
        else:
            path.unlink(missing_ok=True)
    per, scoring = {}, IMAGES.with_grades(data.recipe.ordered, data.package.taxonomy)
    for level, (before, after) in data.grouped(outcome).items():
        scores = compare(before, after, {}, known, scoring)
        per[level] = {key: scores[key] for key in ("before", "after", "change")}
    return data.summary(outcome, used) | {"per": per}

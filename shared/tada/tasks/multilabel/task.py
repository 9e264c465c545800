"""The task ``multilabel``."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tada.data.sample import Sample, Scale
from tada.data.settings import DataSettings
from tada.data.survey import Survey, surveyed
from tada.recipe import Recipe
from tada.tasks.classification.task import Classification
from tada.tasks.multilabel.reading import in_one_cell, lists_findings, read_findings
from tada.tasks.multilabel.scoring import FindingScoring

if TYPE_CHECKING:
    from tada.adaptation.exposure import Exposure
    from tada.adaptation.method import Method
    from tada.package.contents import Contents
    from tada.tasks.multilabel.site_data import FindingsData

_ONLY_MULTILABEL = (
    "An image here has several findings, or an uncertain one. Only a federation with "
    "`task: multilabel` can use such labels."
)


class Multilabel(Classification):
    scoring = FindingScoring()  # type: ignore[assignment]
    one_label = False
    parts = {"findings": "the probability from which each finding is called"}
    defaults = {"rounds": 1}

    def unfit(self, recipe: Recipe) -> list[str]:
        given = {
            "taxonomy": recipe.taxonomy,
            "ordered": recipe.ordered,
            "training.depth other than head": recipe.training.depth != "head",
        }
        return [key for key in given if given[key]]

    def methods(self) -> "Mapping[str, type[Method[Any, Any]]]":
        from tada.tasks.multilabel.methods import METHODS

        return METHODS

    def read(
        self,
        settings: DataSettings,
        *,
        known: Iterable[str] = (),
        scale: Scale | None = None,
        site: Path | None = None,
    ) -> list[Sample]:
        return read_findings(settings, known, site)

    def restated(self, samples: Sequence[Sample]) -> tuple[Sequence[Sample], dict[str, list[str]]]:
        return in_one_cell(samples), {}

    def survey(self, settings: DataSettings, *, decode: bool = False, **options: Any) -> Survey:
        found = surveyed(self.read(settings, **options), settings, {}, decode=decode)
        guessed = not options.get("known") and lists_findings(settings)
        return replace(found, warnings=[_ONLY_MULTILABEL] * guessed + found.warnings)

    def recognises(self, settings: DataSettings) -> bool:
        return lists_findings(settings)

    def prepare(
        self, samples: Sequence[Sample] | None, recipe: Recipe, cache: Path, device: str
    ) -> "Contents":
        from tada.tasks.multilabel.prepare import prepare

        return prepare(samples, recipe, cache, device)

    def site_data(self) -> "type[FindingsData]":
        from tada.tasks.multilabel.site_data import FindingsData

        return FindingsData

    def exposure(self) -> "type[Exposure]":
        from tada.tasks.multilabel.exposure import FindingsExposure

        return FindingsExposure

    def predict_files(
        self, model: Any, data: DataSettings, out: Path, inputs: Sequence[Path], counts_only: bool
    ) -> None:
        from tada.tasks.multilabel.command import predict_findings

        predict_findings(model, data, out, inputs)


TASK = Multilabel

"""A site's nuclei and pixels, as the tensors that its heads are trained on."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from tada.adaptation.pool import Geometry, Pool
from tada.data.taxonomy import Taxonomy
from tada.encoders.embedding import patient_numbers
from tada.runtime.errors import TadaError
from tada.tasks.nuclei.survey import BACKGROUND, NUCLEUS, Rows, Survey


@dataclass(frozen=True)
class PixelPool:
    """A pool whose rows are nuclei or single pixels, with some pixels of each.

    Attributes:
        pixels: ``(rows, pixels, width)``.
        pasted: ``(rows,)``, the copies of annotated nuclei.
        seen: ``(classes,)``, those that the site may have.
    """

    rows: Pool
    pixels: Tensor
    pasted: Tensor
    seen: Tensor

    @classmethod
    def of_nuclei(
        cls, survey: Survey, taxonomy: Taxonomy, classes: Sequence[str], absent: Collection[str]
    ) -> "PixelPool":
        lacking = [taxonomy.meanings(label, classes) for label in absent]
        seen = [not any(meaning[c] for meaning in lacking) for c in range(len(classes))]
        if not any(seen):
            raise TadaError("`absent` names every class, which leaves nothing to predict.")
        labels = set(filter(None, survey.nuclei.labels))
        allows = {label: taxonomy.meanings(label, classes) for label in labels}
        return cls._of(survey.nuclei, allows, seen, survey.pasted)

    @classmethod
    def of_ground(cls, survey: Survey) -> "PixelPool":
        allows = {BACKGROUND: [True, False], NUCLEUS: [False, True]}
        return cls._of(survey.ground, allows, [True, True], 0)

    @classmethod
    def _of(
        cls, rows: Rows, allows: Mapping[str, list[bool]], seen: list[bool], pasted: int
    ) -> "PixelPool":
        features = torch.cat(rows.means)
        allowed = [allows[label] if label else seen for label in rows.labels]
        pool = Pool(
            rows.samples,
            Geometry(features, learn_metric=False),
            patient_numbers(rows.samples).to(features.device),
            features.new_tensor(allowed, dtype=torch.bool),
            features.new_tensor([bool(label) for label in rows.labels], dtype=torch.bool),
        )
        copies = torch.arange(len(features), device=features.device) >= len(features) - pasted
        return cls(pool, torch.cat(rows.pixels), copies, pool.allowed.new_tensor(seen))

    @property
    def features(self) -> Tensor:
        return self.rows.geometry.features

    def hiding(self, rows: Tensor) -> "PixelPool":
        return replace(self, rows=self.rows.hiding(rows))

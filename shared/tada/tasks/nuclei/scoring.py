"""How nuclei are scored."""

from collections.abc import Sequence

import numpy as np

from tada.data.sample import Sample
from tada.data.taxonomy import Taxonomy
from tada.scores.scoring import Scoring
from tada.tasks.nuclei import metrics as panoptic
from tada.tasks.nuclei.findings import Findings
from tada.tasks.nuclei.metrics import Matches


class _Nuclei(Scoring):
    template = "nuclei"
    kept = Matches
    units = "nucleus", "nuclei"
    main = "mf1"
    titles = {
        "mf1": "mF1",
        "mf1_new": "mF1, new classes",
        "mpq": "mPQ",
        "mpq_new": "mPQ, new classes",
        "binary_pq": "Binary PQ",
    }
    curves = "mf1", "mf1_new", "mpq", "binary_pq"
    brief = "mf1", "mpq", "binary_pq"
    class_scores = staticmethod(panoptic.class_scores)
    overall_scores = staticmethod(panoptic.overall_scores)

    def known(self, taxonomy: Taxonomy) -> tuple[str, ...]:
        """As in the paper, the parts of a source class are new."""
        return taxonomy.source

    def answers(self, samples: Sequence[Sample], predictions: Findings) -> Matches:
        return predictions.matches

    def counts(
        self, samples: Sequence[Sample], predictions: Findings, classes: Sequence[str]
    ) -> np.ndarray:
        return predictions.matches.released(classes)

    def shape(self, classes: int) -> tuple[int, int]:
        return classes, classes + panoptic.EXTRA

    def tally(self, counts: np.ndarray) -> np.ndarray:
        return counts

    def confusion(self, counts: np.ndarray) -> np.ndarray:
        unclassed = counts[:, panoptic.OTHER_CLASS] + counts[:, panoptic.MISSED]
        return np.c_[counts[:, : -panoptic.EXTRA], unclassed].round().astype(int)

    def resample(self, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """None: an image's nuclei are too alike to be drawn one by one."""
        return counts[None][:0]


NUCLEI = _Nuclei()

"""Images with findings as the audit's attackers hold them."""

import numpy as np

from tada.tasks.classification.exposure import ImageExposure
from tada.tasks.multilabel.reading import states


class FindingsExposure(ImageExposure):
    def log_odds(self, logits: np.ndarray) -> np.ndarray:
        return logits

    def targets(self, logits: np.ndarray) -> np.ndarray:
        said = np.array(states(self.samples, self.classes), float)
        return np.where(said < 0, np.nan, said)

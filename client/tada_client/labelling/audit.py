"""Drawing the audit sample: random images whose labels score a model, and never train one."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from tada.runtime.errors import TadaError
from tada.scores.metrics import FEWEST_PATIENTS

LARGEST_SAMPLE = 1000
SHARE_SET_ASIDE = 0.25


def most_patients(patients: int) -> int:
    """How many of them may be set aside: enough for an interval, and never more than half."""
    enough = patients >= 2 * FEWEST_PATIENTS
    return max(FEWEST_PATIENTS, int(SHARE_SET_ASIDE * patients)) if enough else 0


def draw(patients: Mapping[int, str], size: int, rng: np.random.Generator) -> list[int]:
    """Up to ``size`` random images of random patients.

    The order is random too, so the images that are answered by any time are a random sample.

    Args:
        patients: The patient of each image that may be drawn.
    """
    images = defaultdict(list)
    for image, patient in patients.items():
        images[patient].append(image)
    if not (count := min(size, most_patients(len(images)))):
        raise TadaError(
            f"An audit needs unlabelled images of {2 * FEWEST_PATIENTS} patients, and this site "
            f"has those of {len(images)}."
        )
    groups = list(images.values())
    pool = [image for index in rng.permutation(len(groups))[:count] for image in groups[index]]
    return rng.permutation(pool)[:size].tolist()

"""The coordinator's shared model as one that predicts: what no single site has fitted to itself."""

from pathlib import Path

import numpy as np

from tada.adaptation.site_model import Decision, SiteModel
from tada.adaptation.state import SHARED_MODEL, NoisySums, stored_state
from tada.adaptation.task import task_for
from tada.adaptation.weights import EXCLUDED
from tada.package.own_weights import with_own_weights
from tada.runtime.errors import TadaError
from tada.runtime.files import digest_of

_PACKAGE = "package.safetensors"


def read_shared_model(path: Path, device: str, own_weights: Path | None) -> SiteModel:
    """The model in the coordinator's folder, or one of an earlier run below it."""
    arrays, fields = SHARED_MODEL.read_arrays(path)
    places = (folder / _PACKAGE for folder in path.absolute().parents[:3])
    found = next((p for p in places if p.exists() and digest_of(p) == fields["package"]), None)
    if found is None:
        raise TadaError(f"{path} builds on a package that is not beside it, as {_PACKAGE}.")
    package, state = with_own_weights(found, own_weights), stored_state(fields["classes"], arrays)
    if isinstance(state, NoisySums):
        raise TadaError(
            f"{path} is of a run with differential privacy, which shares noisy sums and no model. "
            "Load a site's model instead."
        )
    weights = dict(state.arrays)
    untaught = np.array([package.taxonomy.parent(name) is None for name in state.classes])
    untaught &= weights.pop("class/labelled", np.ones(len(untaught))) < 0.5
    weights["class/bias"] = np.where(untaught, EXCLUDED, weights["class/bias"])
    decision = Decision("adapted", "This is the shared model.")
    stored = {
        "classes": state.classes,
        "decision": vars(decision),
        "calibration": {"temperature": package.info.temperature},
    }
    return task_for(package.info.task).model().of(package, weights, stored, device)

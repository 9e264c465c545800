"""The shared model that a run leaves, and how a later run starts from it."""

from dataclasses import replace
from pathlib import Path

from tada.adaptation.state import CLASS_ROWS, SHARED_MODEL, NoisySums, State, stored_state
from tada.data.taxonomy import class_key
from tada.package.file import Package
from tada.recipe import Recipe
from tada.runtime.console import notices
from tada.runtime.errors import TadaError
from tada_server.rounds.initial import first_state

MODEL = Path("model.safetensors")


def write_model(path: Path, state: State, *, package: str, round: int) -> None:
    fields = {"classes": state.classes, "package": package, "round": round}
    SHARED_MODEL.write_arrays(path, state.arrays, fields)


def last_model(folder: Path, package: Package) -> State:
    """The federation's shared model, which must build on ``package``."""
    if not (folder / MODEL).exists():
        raise TadaError(
            f"{folder} has no shared model to continue from. Leave out --continue to go on with "
            "a run in progress, or use --again to start afresh."
        )
    arrays, fields = SHARED_MODEL.read_arrays(folder / MODEL)
    if fields["package"] != package.digest:
        raise TadaError(
            f"{folder / MODEL} builds on an earlier source package, so a run cannot continue from "
            "it. Use --again to start afresh."
        )
    return stored_state(fields["classes"], arrays)


def carried_over(old: State, fresh: State) -> State:
    """``fresh``, whose classes include the old ones, with all that ``old`` has learnt.

    Class rows are matched by name, and any other array is taken whole, whatever it means.
    """
    if type(old) is not type(fresh):
        raise TadaError(
            "Only one of this run and the last has differential privacy (privacy.epsilon, here or "
            "at a site), so they share no kind of model. Use --again to start afresh."
        )
    position = {class_key(name): row for row, name in enumerate(fresh.classes)}
    rows = [position[class_key(name)] for name in old.classes]
    arrays = {name: array.copy() for name, array in fresh.arrays.items()}
    for name in sorted(arrays.keys() & old.arrays.keys()):
        part = rows if name.startswith(CLASS_ROWS) else ...
        if arrays[name][part].shape != old.arrays[name].shape:
            raise TadaError(
                f"With the present settings, {name} has another shape than in the last shared "
                "model. Restore the `training` settings of that run, or use --again."
            )
        arrays[name][part] = old.arrays[name]
    return replace(fresh, arrays=arrays)


def require_fit(folder: Path, package: Package, recipe: Recipe) -> None:
    """Say before a run is planned whether it can continue from all of the last model."""
    old = last_model(folder, package)
    if not recipe.federates:
        raise TadaError(f"`method: {recipe.method}` has no shared model. Use --again.")
    fresh = first_state(package, old.classes, recipe, noisy=isinstance(old, NoisySums))
    carried_over(old, fresh)
    if unused := sorted(old.arrays.keys() - fresh.arrays.keys()):
        shown = ", ".join(unused[:3]) + ", ..." * (len(unused) > 3)
        notices.print(f"Note: this run has no use for parts of the last shared model: {shown}.")

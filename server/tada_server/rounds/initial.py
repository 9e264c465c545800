"""The method's initial state, made without loading PyTorch into the coordinator."""

import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from tada.adaptation.state import State
from tada.adaptation.task import initial_state
from tada.federation.messages import Terms
from tada.package.file import Package
from tada.recipe import Recipe


def first_state(package: Path, terms: Terms, recipe: Recipe) -> State:
    """Only the method knows its state. Its libraries would double the coordinator's memory for the
    whole run, so a process of their own loads them, unless they are here already."""
    if terms.noisy or "torch" in sys.modules:
        return initial_state(Package.load(package), terms.classes, recipe, noisy=terms.noisy)
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(_with_torch, package, terms, recipe).result()


def _with_torch(package: Path, terms: Terms, recipe: Recipe) -> State:
    return initial_state(Package.load(package), terms.classes, recipe)

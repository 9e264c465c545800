"""The method's initial state, made without loading PyTorch into the coordinator."""

import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from tada.adaptation.state import State
from tada.adaptation.task import initial_state
from tada.package.file import Package
from tada.recipe import Recipe


def first_state(package: Package, classes: Sequence[str], recipe: Recipe, *, noisy: bool) -> State:
    """Only the method knows its state, and its libraries would triple the coordinator's memory.

    So a short-lived process loads them, unless they are here already.
    """
    if noisy or "torch" in sys.modules:
        return initial_state(package, classes, recipe, noisy=noisy)
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(initial_state, package, classes, recipe).result()

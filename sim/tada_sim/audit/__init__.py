"""Membership inference against a scenario's own package and rounds."""

from tada.adaptation.task import task_for
from tada.recipe import Recipe
from tada.runtime.errors import TadaError


def check_auditable(recipe: Recipe) -> None:
    if not task_for(recipe.task).exposure():
        raise TadaError(
            f"The audit cannot measure `task: {recipe.task}`: its attacks need one feature vector "
            "for each image or bag."
        )

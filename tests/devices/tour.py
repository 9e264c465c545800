"""Every task and method on one device, from ``prepare`` to a saved model's predictions."""

import numpy as np
import yaml
from conftest import TINY
from sites import federate

from tada import TadaError
from tada.adaptation.learner import Learner
from tada.adaptation.state import NOISY_SUMS, NoisySums
from tada.adaptation.task import initial_state, load_model, method_for, task_for
from tada.data import DataSettings, synthetic
from tada.encoders.device import pick_device
from tada.nuclei import synthetic as synthetic_nuclei
from tada.recipe import METHODS, TASKS, Recipe
from tada.runtime.settings import validate
from tada.tasks.preparing import prepare

BRIEF = ["rounds=2", "training={steps: 2, history_steps: 1, batch_size: 16}"]
VARIANTS = {
    "test_resnet": [[f"method={name}"] for name in METHODS.names()],
    "test_vit": [
        ["method=auto", "training.depth=1"],
        ["method=tada", "training.gradients=backpack", "training.depth=all"],
        ["method=ucda", "guard=true"],
    ],
}
"""By backbone, since some methods need BatchNorm. Only classification takes the second."""


def tour(folder, device):
    """Yields the task and the settings of each run that it has made."""
    for task in TASKS.names():
        for backbone, variants in VARIANTS.items():
            world = World(folder / task / backbone, task, backbone, device)
            for variant in variants:
                try:
                    method_for(recipe := world.recipe(*variant))
                except TadaError:  # The task does not offer it.
                    continue
                world.run(recipe)
                yield task, *variant
            if not task_for(task).one_label:
                break


class World:
    """A task's package, and sites with a few labels of new classes, with none, and with all."""

    def __init__(self, folder, task, backbone, device):
        masks = task_for(task).masks
        if masks:
            scenario = synthetic_nuclei.write_scenario(folder, small=True, train=3, test=1, size=64)
        else:
            settings = {"model": TINY["model"] | {"backbone": backbone}}
            scenario = synthetic.write_scenario(folder, settings, train=12, test=1, size=32)
        self.settings = yaml.safe_load(scenario.read_text()) | {"task": task}
        if "background" in task_for(task).Options.model_fields:
            self.settings["bags"] = {"background": "stroma"}
        _, source, sites = map(self.settings.pop, ("name", "source", "sites"))
        self.folder, self.device = folder, device

        def read(entry, known=()):
            given = {key: value for key, value in entry.items() if key != "name"}
            data = DataSettings(**given | {"data": folder / entry["data"]})
            return task_for(task).read(data, known=known)

        recipe = self.recipe(*["nuclei.source_steps=30"] * masks)
        self.package = prepare(read(source), recipe, folder / "p", cache=folder, device=device)
        (folder / f"{self.package.digest}.safetensors").hardlink_to(folder / "p")
        self.sites = [read(site, self.package.taxonomy.known) for site in sites[::2]]
        self.sites += [read(source)] * task_for(task).one_label
        self.classes = self.package.taxonomy.classes(x for s in self.sites[0] for x in s.labels)

    def recipe(self, *overrides):
        return validate(Recipe, self.settings, [*BRIEF, *overrides], place="tour")

    def run(self, recipe):
        options = {"cache": self.folder, "device": self.device}
        learners = [Learner(self.package, s, recipe, self.classes, **options) for s in self.sites]
        state = initial_state(self.package, self.classes, recipe)
        state = federate(learners, state, recipe.rounds)
        assert all(np.isfinite(array).all() for array in state.arrays.values())
        learners[0].predict(state)
        quick = task_for(recipe.task).one_label and recipe.training.depth == "head"
        for learner in learners if quick and recipe.guard else learners[:1]:
            model = learner.finish(state).model
            assert {w.device for w in model.weights.values()} == {pick_device(self.device)}
        model.save(self.folder / "model")
        learner.examine(load_model(self.folder / "model", self.folder, self.device))
        if recipe.method == "auto" and task_for(recipe.task).one_label:
            sums = sum(terms[NOISY_SUMS] for terms in learners[0].patient_summands(state))
            learners[1].finish(NoisySums(self.classes, {NOISY_SUMS: 9 * sums.astype(np.float32)}))

"""A site's folder, its data and its learner."""

from collections.abc import Collection
from pathlib import Path
from shutil import copyfile
from typing import TYPE_CHECKING

from tada.adaptation.state import State
from tada.adaptation.task import task_for
from tada.data import Sample
from tada.data.stated import unknown_names
from tada.data.taxonomy import Taxonomy, class_key
from tada.federation.ending import Ending
from tada.package.file import Package
from tada.recipe import Recipe
from tada.runtime.console import notices
from tada.runtime.files import replacing
from tada.runtime.settings import load_settings
from tada_client.config import SiteConfig
from tada_client.site.outcome import Conclusion, conclude

if TYPE_CHECKING:
    from tada.adaptation.learner import Learner


class Site:
    """The site whose ``config.yaml`` is at ``path``. It reads its data once for a package.

    Attributes:
        failure: The fault at this site that its last reply reported, if any.
    """

    def __init__(self, path: Path) -> None:
        self.config = load_settings(SiteConfig, path)
        self.path, self.folder = path, path.absolute().parent
        self.name = self.config.name
        self.failure: Exception | None = None
        self._samples: dict[str, list[Sample]] = {}
        self._learner: tuple[object, Learner] | None = None

    def package_path(self, digest: str) -> Path:
        return self.folder / "packages" / f"{digest}.safetensors"

    def keep_package(self, path: Path) -> Package:
        """Copy a package into the site folder, where the site's models look for it."""
        digest = Package.load(path).digest
        with replacing(self.package_path(digest)) as draft:
            copyfile(path, draft)
        return self.whole(Package.load(self.package_path(digest)))

    def whole(self, package: Package) -> Package:
        """A package of this site, with any weights that it only names from the site's own copy."""
        if package.is_whole:
            return package
        from tada.package.own_weights import with_own_weights

        return with_own_weights(self.package_path(package.digest), self.config.weights)

    def samples(self, package: Package) -> list[Sample]:
        if package.digest not in self._samples:
            known, scale = package.taxonomy.known, package.preprocessing.scale
            samples = task_for(package.info.task).read(
                self.config, known=known, scale=scale, site=self.folder
            )
            self._samples = {package.digest: scored_by_leaves(samples, package.taxonomy)}
        return self._samples[package.digest]

    def learner(
        self,
        package: Package,
        recipe: Recipe,
        classes: tuple[str, ...],
        *,
        withheld: Collection[str] = (),
    ) -> "Learner":
        """The learner for these terms. The first call embeds the images, which can take hours."""
        from tada.adaptation.learner import Learner

        terms = (package.digest, recipe, classes, set(withheld))
        if self._learner is None or self._learner[0] != terms:
            self._learner = None
            self._check_names(package, recipe, classes)
            learner = Learner(
                package,
                self.samples(package),
                recipe,
                classes,
                cache=self.config.cache,
                device=self.config.device,
                withheld=withheld,
                absent=self.config.absent,
                class_mix=self.config.class_mix,
            )
            self._learner = terms, learner
        return self._learner[1]

    def _check_names(self, package: Package, recipe: Recipe, classes: tuple[str, ...]) -> None:
        labels = (label for sample in self.samples(package) for label in sample.labels)
        config, known = self.config, {*package.taxonomy.known, *classes, *labels}
        stated = {"absent": config.absent, "class_mix": config.class_mix, "ordered": recipe.ordered}
        for key, names in stated.items():
            for name in unknown_names(key, names, known):
                notices.print(f'Warning: `{key}` lists "{name}", which is no class of this model.')

    def drop_learner(self) -> None:
        """Free the learner's memory. The next call of :meth:`learner` makes it again."""
        self._learner = None

    def adapt_alone(
        self, package: Package, recipe: Recipe, ending: Ending | None = None
    ) -> Conclusion:
        """Make the site's model from its own data only, and write its predictions and report."""
        labels = {label for s in self.samples(package) if s.split == "train" for label in s.labels}
        learner = self.learner(package, recipe, package.taxonomy.classes(labels))
        return self.conclude(learner, None, ending)

    def conclude(
        self, learner: "Learner", state: State | None, ending: Ending | None = None
    ) -> Conclusion:
        """Make the site's model from the shared ``state``, and write its predictions and report."""
        from tada_client.site.drift import keep_reference

        done = conclude(self.folder, self.name, learner, state, ending)
        number, model = done.results["model"]["number"], done.outcome.model
        keep_reference(self.folder, number, model, learner.data.samples, self.config.cache)
        return done


def scored_by_leaves(samples: list[Sample], taxonomy: Taxonomy) -> list[Sample]:
    """A test label that names a split class cannot tell whether the predicted part is right."""
    split = set(map(class_key, taxonomy.known)) - set(map(class_key, taxonomy.leaves))
    return [sample.without(split) if sample.is_scored and split else sample for sample in samples]

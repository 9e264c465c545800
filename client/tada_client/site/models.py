"""A site's models: every one that it has had, and the one in use."""

import shutil
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from tada.adaptation.state import State, stored_state
from tada.adaptation.task import current_model
from tada.recipe import Recipe, upgraded
from tada.runtime.errors import TadaError
from tada.runtime.files import Format, digest_of, replacing
from tada.runtime.settings import validate

if TYPE_CHECKING:
    from tada.tasks.classification.model import Classifier

HISTORY = Format("model history", 1)
SHARED = Format("shared model copy", 1)
SHARED_PATH = Path("models/shared.safetensors")


@dataclass(frozen=True)
class SharedModel:
    """The federation's last model, from which the site can adapt again when it has more labels."""

    package: str
    recipe: Recipe
    state: State

    @staticmethod
    def exists(site: Path) -> bool:
        return (site / SHARED_PATH).exists()

    @classmethod
    def load(cls, site: Path) -> "SharedModel | None":
        if not (path := site / SHARED_PATH).exists():
            return None
        arrays, fields = SHARED.read_arrays(path)
        recipe = validate(Recipe, upgraded(fields["recipe"]), place=str(path))
        return cls(fields["package"], recipe, stored_state(fields["classes"], arrays))

    def save(self, site: Path) -> None:
        recipe = self.recipe.model_dump(mode="json")
        fields = {"package": self.package, "recipe": recipe, "classes": self.state.classes}
        SHARED.write_arrays(site / SHARED_PATH, self.state.arrays, fields)


@dataclass(frozen=True)
class Version:
    """One model in the history.

    Attributes:
        digest: SHA-256 of its file.
        origin: How it was trained.
        kept: The guard's choice.
        labels: The number of labelled training images.
        macro_f1: Its latest score, if there were test labels. For nuclei, mF1.
        rows: A digest of the test rows behind that score, where it is known.
    """

    number: int
    digest: str
    time: str
    origin: str
    kept: str
    labels: int
    macro_f1: float | None = None
    rows: str | None = None


class Models:
    """``SITE/models``: numbered files, and a copy of one of them as ``current.safetensors``."""

    def __init__(self, site: Path) -> None:
        self.folder = site / "models"
        self.current = self.folder / "current.safetensors"
        self._history = self.folder / "history.json"

    def versions(self) -> list[Version]:
        """The history, oldest first."""
        if not self._history.exists():
            return []
        return [Version(**fields) for fields in HISTORY.read_json(self._history)["models"]]

    def in_use(self) -> Version | None:
        digest = digest_of(self.current) if self.current.exists() else None
        return next((version for version in self.versions() if version.digest == digest), None)

    def add(self, draft: Path, *, origin: str, kept: str, labels: int) -> Version:
        """Move a model file into the history, without using it. A known one keeps its number."""
        versions, digest = self.versions(), digest_of(draft)
        number = next((v.number for v in versions if v.digest == digest), len(versions) + 1)
        draft.replace(self.path(number))
        if number > len(versions):
            time = datetime.now().astimezone().isoformat(timespec="seconds")
            versions.append(Version(number, digest, time, origin, kept, labels))
            self._write(versions, self._latest_rows())
        return versions[number - 1]

    def note_scores(self, scores: Mapping[int, float | None], *, rows: str) -> None:
        """Record what these models scored, by number, on the test rows with the digest ``rows``."""
        versions = self.versions()
        for number, score in scores.items():
            versions[number - 1] = replace(versions[number - 1], macro_f1=score, rows=rows)
        self._write(versions, rows)

    def comparable(self) -> list[Version]:
        """The models that were scored on the latest test rows."""
        versions, rows = self.versions(), self._latest_rows()
        return [version for version in versions if version.rows == rows] if rows else versions[-1:]

    def use(self, number: int) -> Version:
        """Make the model with this number the one that predicts."""
        versions, path = self.versions(), self.path(number)
        if not 1 <= number <= len(versions):
            raise TadaError(
                f"{self.folder} has no model {number}. `tada-client models` lists them."
            )
        if not path.exists() or digest_of(path) != versions[number - 1].digest:
            raise TadaError(f"{path} is missing or damaged. Restore it, or use another model.")
        with replacing(self.current) as draft:
            shutil.copyfile(path, draft)
        return versions[number - 1]

    def _latest_rows(self) -> str | None:
        return HISTORY.read_json(self._history).get("rows") if self._history.exists() else None

    def _write(self, versions: list[Version], rows: str | None) -> None:
        HISTORY.write_json(self._history, {"rows": rows, "models": [asdict(v) for v in versions]})

    def path(self, number: int) -> Path:
        return self.folder / f"{number:04}.safetensors"


def current_classifier(site: Path, device: str, limit: str, instead: str) -> "Classifier":
    """The model in use, for a command with a ``limit`` and, for other tasks, a way ``instead``."""
    model = current_model(site, device)
    from tada.tasks.classification.model import Classifier

    if not isinstance(model, Classifier):
        raise TadaError(f"{limit}, and this site's task is {model.package.info.task}. {instead}")
    return model

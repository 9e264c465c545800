"""What FLARE's server and clients are told about a run."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self


@dataclass(frozen=True)
class Settings:
    """Attributes:
    epochs: Over a site's examples, in each round.
    optimiser: The head's, "SGD" with momentum or "Adam". The backbone's is AdamW.
    pseudo_labels: For each source class that no site labels, a site gives that label to so many
        of its unlabelled images: those of which the source's model is surest.
    masked: A site's loss leaves out the classes of which it has no example.
    personal: A site predicts with its own model of the last round, and not with the average.
    """

    rounds: int
    epochs: int
    optimiser: str
    head_rate: float
    backbone_rate: float = 0
    pseudo_labels: int = 0
    masked: bool = False
    personal: bool = False


@dataclass(frozen=True)
class Plan:
    """Attributes:
    folder: Holds the source's model, and the sites' features and predictions.
    tables: Each site's, by its name.
    classes: The source's, and then the new ones.
    unlabelled: The positions of the source classes that no site labels.
    """

    folder: str
    tables: dict[str, str]
    classes: list[str]
    unlabelled: list[int]

    @property
    def package(self) -> Path:
        return Path(self.folder, "package.safetensors")

    @property
    def head(self) -> Path:
        return Path(self.folder, "head.pt")

    def features(self, site: str) -> Path:
        return Path(self.folder, f"{site}.pt")

    def results(self, variant: str, site: str) -> Path:
        return Path(self.folder, f"{variant}-{site}.json")

    def save(self, variant: str, settings: Settings) -> Path:
        """The file that a job reads: this plan, and how ``variant`` is trained."""
        path = Path(self.folder, f"{variant}.json")
        path.write_text(json.dumps([asdict(self), variant, asdict(settings)]))
        return path

    @classmethod
    def load(cls, path: str) -> tuple[Self, str, Settings]:
        plan, variant, settings = json.loads(Path(path).read_text())
        return cls(**plan), variant, Settings(**settings)

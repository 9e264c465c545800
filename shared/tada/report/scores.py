"""The folder in which a site keeps what its report is drawn from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tada.scores.scoring import IMAGES, Scoring


@dataclass(frozen=True)
class ScoreFolder:
    """``SITE/scores``: answers to the test images, and the feature map. It names no image."""

    site: Path
    scoring: Scoring = IMAGES

    def path(self, name: str) -> Path:
        return self.site / "scores" / f"{name}.safetensors"

    def answers(self, name: str) -> Any:
        return self.scoring.kept.load(self.path(name))

    def round_paths(self) -> dict[int, Path]:
        paths = (self.site / "scores").glob("round-*.safetensors")
        return {int(path.stem.removeprefix("round-")): path for path in paths}

    def rounds(self) -> dict[int, Any]:
        return {number: self.answers(f"round-{number}") for number in self.round_paths()}

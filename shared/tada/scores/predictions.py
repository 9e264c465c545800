"""What a model says about images."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import ClassVar, Self

import numpy as np


@dataclass(frozen=True)
class Predictions:
    """One row for each image. An image that could not be read has NaN, and is up for review.

    Attributes:
        probabilities: ``(images, classes)``.
        uncertainty: From 0 to 1.
        review: Whether a person should look at the image.
        unfamiliar: Whether the image is unlike those that the model knows.
        exclusive: Whether each label is one of ``classes``.
    """

    exclusive: ClassVar[bool] = True

    classes: tuple[str, ...]
    probabilities: np.ndarray
    uncertainty: np.ndarray
    review: np.ndarray
    unfamiliar: np.ndarray

    @property
    def confidence(self) -> np.ndarray:
        return self.probabilities.max(axis=1)

    @property
    def labels(self) -> list[str]:
        """The likeliest class of each image; empty for an unreadable one."""
        best = zip(self.probabilities.argmax(axis=1), np.isnan(self.confidence), strict=True)
        return ["" if unreadable else self.classes[index] for index, unreadable in best]

    def rows(self, index: Sequence[int] | np.ndarray) -> Self:
        """The predictions at the given positions."""
        index = np.asarray(index, int)
        return self._with(array[index] for array in self._arrays)

    @classmethod
    def joined(cls, parts: Iterable["Predictions"]) -> "Predictions":
        """The rows of one model's ``parts``, one after the other.

        Each part is copied and dropped as it comes. Kept, its small arrays would lie between the
        freed features that it was made from, and stop the allocator from using that space again.
        """
        first = next(rest := iter(parts))
        buffers = [bytearray() for _ in first._arrays]
        for part in chain([first], rest):
            for buffer, array in zip(buffers, part._arrays, strict=True):
                buffer += array.tobytes()
        arrays = (
            np.frombuffer(buffer, like.dtype).reshape(-1, *like.shape[1:])
            for buffer, like in zip(buffers, first._arrays, strict=True)
        )
        return first._with(arrays)

    def _with(self, arrays: Iterable[np.ndarray]) -> Self:
        names = "probabilities", "uncertainty", "review", "unfamiliar"
        return replace(self, **dict(zip(names, arrays, strict=True)))  # type: ignore[arg-type]

    @property
    def _arrays(self) -> tuple[np.ndarray, ...]:
        return self.probabilities, self.uncertainty, self.review, self.unfamiliar

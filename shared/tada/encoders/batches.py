"""Running a function over images on a device, in batches as large as its memory allows."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from tada.runtime.console import notices
from tada.runtime.errors import TadaError

T = TypeVar("T")


class Batches:
    """Halves its ``size`` whenever the device runs out of memory, and keeps to that size after."""

    def __init__(self, device: torch.device, size: int) -> None:
        self.device, self.size = device, size
        self._tried = 0

    @torch.no_grad()
    def map(self, function: Callable[..., Tensor], *arrays: np.ndarray) -> np.ndarray:
        """``function`` of the arrays' rows. Nothing waits for the device until all are queued."""
        return self.fitted(lambda: self.queue(function, *arrays).cpu().numpy())

    def queue(self, function: Callable[..., Tensor], *arrays: np.ndarray) -> Tensor:
        """The results, on the device and perhaps still being computed."""
        self._tried = min(self.size, len(arrays[0]))
        batches = zip(*(torch.from_numpy(array).split(self.size) for array in arrays), strict=True)
        return torch.cat([function(*(send(x, self.device) for x in batch)) for batch in batches])

    def trace(self, function: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
        """``function`` of the images, with the same gradient whatever the ``size``.

        A loss couples its batch's images, so adding up the gradients of smaller batches would
        change it. Instead, each part's activations are dropped, and recomputed on the way back.
        """
        self._tried = min(self.size, len(images))
        if len(images) <= self.size:
            return function(images)
        parts = images.split(self.size)
        return torch.cat([checkpoint(function, part, use_reentrant=False) for part in parts])

    def fitted(self, work: Callable[[], T]) -> T:
        """The result of ``work``, which is begun again whenever its batches have to be halved."""
        while True:
            self._tried = 0
            try:
                return work()
            except torch.OutOfMemoryError:
                pass  # The error holds the failed batch's tensors until this block ends.
            if self._tried <= 1:
                raise TadaError(
                    f"{self.device} has too little free memory for even one image. "
                    "Stop other programs that use it, or set `device: cpu`."
                )
            self.size = self._tried // 2
            notices.print(f"{self.device} ran out of memory. Going on in batches of {self.size}.")


def send(values: Tensor, device: torch.device) -> Tensor:
    """Copy from the CPU, on CUDA without waiting for the work that is queued there."""
    if device.type == "cuda":
        return values.pin_memory().to(device, non_blocking=True)
    return values.to(device)

"""Running a function over arrays on a device, in batches as large as its memory allows."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from tada.runtime.console import notices
from tada.runtime.errors import TadaError


class Batches:
    """Halves its ``size`` whenever the device runs out of memory, and keeps to that size after."""

    def __init__(self, device: torch.device, size: int) -> None:
        self.device, self.size = device, size

    @torch.no_grad()
    def map(self, function: Callable[..., Tensor], *arrays: np.ndarray) -> np.ndarray:
        """``function`` of the arrays' rows. Nothing waits for the device until all are queued."""
        while True:
            try:
                return self.queue(function, *arrays).cpu().numpy()
            except torch.OutOfMemoryError:
                tried = min(self.size, len(arrays[0]))
            if tried == 1:
                raise TadaError(
                    f"{self.device} has too little free memory for even one image. "
                    "Stop other programs that use it, or set `device: cpu`."
                )
            self.size = tried // 2
            notices.print(f"{self.device} ran out of memory. Going on in batches of {self.size}.")

    def queue(self, function: Callable[..., Tensor], *arrays: np.ndarray) -> Tensor:
        """The results, on the device and perhaps still being computed."""
        batches = zip(*(torch.from_numpy(array).split(self.size) for array in arrays), strict=True)
        return torch.cat([function(*(send(x, self.device) for x in batch)) for batch in batches])


def send(values: Tensor, device: torch.device) -> Tensor:
    """Copy from the CPU, on CUDA without waiting for the work that is queued there."""
    if device.type == "cuda":
        return values.pin_memory().to(device, non_blocking=True)
    return values.to(device)

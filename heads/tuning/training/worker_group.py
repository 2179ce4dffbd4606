"""The workers of one fine-tuning, who share each batch. Usually there is only one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, distributed

__all__ = ["WorkerGroup"]


@dataclass(frozen=True)
class WorkerGroup:
    """This worker's `rank` among `size`."""

    rank: int = 0
    size: int = 1

    def share(self, objects: np.ndarray) -> np.ndarray:
        """This worker's objects."""
        return objects[self.rank :: self.size]

    def add_up(self, tensors: Sequence[Tensor]) -> None:
        """Replace each by its sum over the workers, in one exchange."""
        if self.size > 1 and tensors:
            distributed.all_reduce(joined := torch.cat([tensor.flatten() for tensor in tensors]))
            for tensor, total in zip(tensors, joined.split([t.numel() for t in tensors]), strict=True):
                tensor.copy_(total.view_as(tensor))

    def gathered(self, number: int) -> list[int]:
        """Every worker's."""
        numbers = [number] * self.size
        if self.size > 1:
            distributed.all_gather_object(numbers, number)
        return numbers

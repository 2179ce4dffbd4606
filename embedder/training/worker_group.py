"""The workers of one training, which share each batch. Usually there is only one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, distributed

__all__ = ["WorkerGroup"]


@dataclass(frozen=True)
class WorkerGroup:
    """One worker's view of the group. Every worker must make the same exchanges, in the same order.

    Attributes
    ----------
    rank : int
        This worker's number, from 0.
    size : int
        The number of workers.
    """

    rank: int = 0
    size: int = 1

    def share(self, objects: np.ndarray) -> np.ndarray:
        """Return this worker's share of a batch of objects, which may be empty."""
        return objects[self.rank :: self.size]

    def all_reduce(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor, in place, by its sum over the workers. All are sent in one exchange."""
        if self.size == 1 or not tensors:
            return
        joined = torch.cat([tensor.flatten() for tensor in tensors])
        distributed.all_reduce(joined)
        totals = joined.split([tensor.numel() for tensor in tensors])
        for tensor, total in zip(tensors, totals, strict=True):
            tensor.copy_(total.view_as(tensor))

    def average(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor, in place, by its mean over the workers."""
        self.all_reduce(tensors)
        for tensor in tensors:
            tensor /= self.size

    def all_gather(self, value: int) -> list[int]:
        """Return the `value` of every worker, in the order of their ranks."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

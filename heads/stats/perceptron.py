"""Small networks, trained by AdamW until their validation loss no longer falls."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from heads.stats.tensors import Tensors

__all__ = ["Perceptron"]

_BATCH = 128
_STEPS_PER_CHECK = (10, 200)
_MOST_CHECKS, _PATIENCE = 100, 6


class Perceptron:
    """Linear layers with ReLU and dropout between them.

    It has its own generator, so that fits which run side by side stay repeatable.
    """

    def __init__(self, widths: Sequence[int], device: str, seed: int = 0) -> None:
        self.random, self.layers = torch.Generator(device).manual_seed(seed), len(widths) - 1
        self.tensors: dict[str, Tensor] = {}
        for number, (before, after) in enumerate(pairwise(widths)):
            weight = torch.empty(after, before, device=device).uniform_(-1, 1, generator=self.random)
            self.tensors |= {
                f"weight{number}": weight / before**0.5,
                f"bias{number}": weight.new_zeros(after),
            }

    def __call__(self, z: Tensor, dropout: float = 0) -> Tensor:
        for number in range(self.layers):
            z = self.dropped(z.relu(), dropout) if number else z
            z = torch.nn.functional.linear(z, self.tensors[f"weight{number}"], self.tensors[f"bias{number}"])
        return z

    def dropped(self, z: Tensor, share: float) -> Tensor:
        """Dropout."""
        return (
            z * torch.empty_like(z).bernoulli_(1 - share, generator=self.random) / (1 - share) if share else z
        )

    def train(
        self, loss: Callable[[Tensor], Tensor], val_loss: Callable[[], Tensor], rows: int, rate: float
    ) -> Tensors:
        """Minimise `loss` on batches of row numbers. The weights end as they were at the best check."""
        learned = [tensor.requires_grad_() for tensor in self.tensors.values()]
        optimiser = torch.optim.AdamW(learned, rate, weight_decay=0.05, fused=True)
        steps = int(np.clip(rows // _BATCH, *_STEPS_PER_CHECK))
        best: dict[str, Tensor] = {}
        least, waited = np.inf, 0
        for _ in range(_MOST_CHECKS):
            for batch in torch.randint(
                rows, (steps, min(rows, _BATCH)), generator=self.random, device=self.random.device
            ):
                optimiser.zero_grad()
                loss(batch).backward()
                optimiser.step()
            with torch.no_grad():
                now = val_loss().item()
            waited += 1
            if now < least - 1e-3 or not best:
                least, waited = now, 0
                best = {name: tensor.detach().clone() for name, tensor in self.tensors.items()}
            if waited == _PATIENCE:
                break
        self.tensors = best
        return {name: tensor.cpu().numpy().copy() for name, tensor in best.items()}

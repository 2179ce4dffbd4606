"""Small neural networks, trained by AdamW with early stopping."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice, pairwise

import numpy as np
import torch
from torch import Tensor

from heads.stats.tensors import Tensors

__all__ = ["Perceptron"]

_BATCH_SIZE = 128
_WEIGHT_DECAY = 0.05
# The validation loss is checked after each round, which is an epoch within these bounds on its steps.
_STEPS_PER_ROUND = (10, 200)
_MOST_ROUNDS = 100
# Training stops after this many checks in a row without the least improvement that counts.
_PATIENCE = 6
_LEAST_IMPROVEMENT = 1e-3


class Perceptron:
    """A multilayer perceptron: linear layers of the given `widths`, with ReLU and dropout between them.

    Each network has a random generator of its own, so that fits which run side by side stay repeatable.
    """

    def __init__(self, widths: Sequence[int], device: str, seed: int = 0) -> None:
        self.random = torch.Generator(device).manual_seed(seed)
        self.layers = len(widths) - 1
        self.rounds = 0  # How many rounds of steps the weights have been trained for.
        self.tensors: dict[str, Tensor] = {}
        for layer, (fan_in, fan_out) in enumerate(pairwise(widths)):
            weight = torch.empty(fan_out, fan_in, device=device).uniform_(-1, 1, generator=self.random)
            self.tensors[f"weight{layer}"] = weight / fan_in**0.5
            self.tensors[f"bias{layer}"] = weight.new_zeros(fan_out)

    def __call__(self, z: Tensor, dropout: float = 0) -> Tensor:
        for layer in range(self.layers):
            if layer > 0:
                z = self.dropped(z.relu(), dropout)
            z = torch.nn.functional.linear(z, self.tensors[f"weight{layer}"], self.tensors[f"bias{layer}"])
        return z

    def dropped(self, z: Tensor, share: float) -> Tensor:
        """Apply dropout: zero a random `share` of the values, and scale up the rest to keep the mean."""
        if not share:
            return z
        kept = torch.empty_like(z).bernoulli_(1 - share, generator=self.random)
        return z * kept / (1 - share)

    def train(
        self, loss: Callable[[Tensor], Tensor], val_loss: Callable[[], Tensor], rows: int, rate: float
    ) -> Tensors:
        """Minimise `loss`, and keep and return the weights that had the least `val_loss`.

        `loss` is called with a batch of random indices into the training set, which has so many `rows`.
        `rate` is the learning rate.
        """
        best: dict[str, Tensor] = {}
        best_loss = np.inf
        for finished in self._train_in_rounds(loss, rows, rate):
            with torch.no_grad():
                current_loss = val_loss().item()
            if current_loss < best_loss - _LEAST_IMPROVEMENT or not best:
                best = {name: tensor.detach().clone() for name, tensor in self.tensors.items()}
                best_loss = current_loss
                self.rounds = finished
            if finished - self.rounds == _PATIENCE:
                break
        self.tensors = best
        return self._arrays()

    def train_for(self, rounds: int, loss: Callable[[Tensor], Tensor], rows: int, rate: float) -> Tensors:
        """Train as `train` does, but for so many `rounds` and with no validation set."""
        self.rounds = max(islice(self._train_in_rounds(loss, rows, rate), rounds))
        return self._arrays()

    def _train_in_rounds(self, loss: Callable[[Tensor], Tensor], rows: int, rate: float) -> Iterator[int]:
        """Take steps, and yield after each round how many rounds are finished."""
        parameters = [tensor.requires_grad_() for tensor in self.tensors.values()]
        optimiser = torch.optim.AdamW(parameters, rate, weight_decay=_WEIGHT_DECAY, fused=True)
        shape = (int(np.clip(rows // _BATCH_SIZE, *_STEPS_PER_ROUND)), min(rows, _BATCH_SIZE))
        for finished in range(1, _MOST_ROUNDS + 1):
            for batch in torch.randint(rows, shape, generator=self.random, device=self.random.device):
                optimiser.zero_grad()
                loss(batch).backward()
                optimiser.step()
            yield finished

    def _arrays(self) -> Tensors:
        return {name: tensor.detach().cpu().numpy().copy() for name, tensor in self.tensors.items()}

"""A multilayer perceptron with two hidden layers, trained with early stopping."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from heads.kinds.base import Grid, TrainingRows, Traits
from heads.stats.tensors import Tensors, standardiser

__all__ = ["GRID", "TRAITS", "apply", "fit"]

TRAITS = Traits(differentiable=True)
GRID: Grid = {"hidden": (256,), "dropout": (0.3,), "learning_rate": (0.001,)}

_LAYERS = 3  # The two hidden layers and the output.


def fit(rows: TrainingRows, grid: Grid) -> Iterator[tuple[dict[str, Any], Tensors]]:
    """Yield a trained network for each combination of settings."""
    x, scaling = standardiser(rows.x, rows.scale)
    val_x = (rows.val_x.astype(np.float32) - scaling["mean"]) / scaling["scale"]
    for values in product(*grid.values()):
        settings = dict(zip(grid, values, strict=True))
        yield settings, scaling | _train(x, val_x, rows, **settings)


def _train(
    x: np.ndarray, val_x: np.ndarray, rows: TrainingRows, hidden: int, dropout: float, learning_rate: float
) -> Tensors:
    """Return the weights of a network that is trained on the standardised features `x` and `val_x`."""
    import torch
    from torch.nn.functional import cross_entropy

    from heads.stats.perceptron import Perceptron

    train = torch.from_numpy(x).to(rows.device)
    train_y = torch.from_numpy(rows.y).to(rows.device)
    val = torch.from_numpy(val_x).to(rows.device)
    val_y = torch.from_numpy(rows.val_y).to(rows.device)
    weights = None if rows.weights is None else torch.from_numpy(rows.weights).float().to(rows.device)
    network = Perceptron((x.shape[1], hidden, hidden, rows.outputs), rows.device)

    def loss(batch: torch.Tensor) -> torch.Tensor:
        return cross_entropy(network(train[batch], dropout), train_y[batch], weights)

    if rows.earlier is None:
        tensors = network.train(
            loss, lambda: cross_entropy(network(val), val_y, weights), len(x), learning_rate
        )
    else:
        tensors = network.train_for(int(rows.earlier["rounds"].item()), loss, len(x), learning_rate)
    return tensors | {"rounds": np.array([network.rounds], np.float32)}


def apply(settings: dict[str, Any], tensors: Tensors, x: np.ndarray) -> np.ndarray:
    """Return the network's logits."""
    x = (x - tensors["mean"]) / tensors["scale"]
    for layer in range(_LAYERS):
        if layer > 0:
            x = x.clip(min=0)  # ReLU, in a form that both numpy and torch have.
        x = x @ tensors[f"weight{layer}"].T + tensors[f"bias{layer}"]
    return x

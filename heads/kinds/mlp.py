"""A perceptron with two hidden layers, stopped when its validation loss no longer falls."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from heads.kinds.base import Grid, TrainingRows, Traits
from heads.stats.tensors import Tensors, standardiser

__all__ = ["GRID", "TRAITS", "apply", "fit"]

TRAITS = Traits(differentiable=True)
GRID: Grid = {"hidden": (256,), "dropout": (0.3,), "learning_rate": (0.001,)}


def fit(rows: TrainingRows, grid: Grid) -> Iterator[tuple[dict[str, Any], Tensors]]:
    """One network for each combination of settings."""
    x, scaling = standardiser(rows.x)
    val_x = (rows.val_x.astype(np.float32) - scaling["mean"]) / scaling["scale"]
    for values in product(*grid.values()):
        settings = dict(zip(grid, values, strict=True))
        yield settings, scaling | _train(x, val_x, rows, **settings)


def _train(
    x: np.ndarray, val_x: np.ndarray, rows: TrainingRows, hidden: int, dropout: float, learning_rate: float
) -> Tensors:
    import torch
    from torch.nn.functional import cross_entropy

    from heads.stats.perceptron import Perceptron

    train, y, val, val_y = (torch.from_numpy(a).to(rows.device) for a in (x, rows.y, val_x, rows.val_y))
    weights = None if rows.weights is None else torch.from_numpy(rows.weights).float().to(rows.device)
    network = Perceptron((x.shape[1], hidden, hidden, rows.outputs), rows.device)
    return network.train(
        lambda batch: cross_entropy(network(train[batch], dropout), y[batch], weights),
        lambda: cross_entropy(network(val), val_y, weights),
        len(x),
        learning_rate,
    )


def apply(settings: dict[str, Any], tensors: Tensors, x: np.ndarray) -> np.ndarray:
    """Logits."""
    x = (x - tensors["mean"]) / tensors["scale"]
    for number in range(3):
        x = (x.clip(min=0) if number else x) @ tensors[f"weight{number}"].T + tensors[f"bias{number}"]
    return x

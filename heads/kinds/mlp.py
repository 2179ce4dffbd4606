"""A perceptron with two hidden layers, stopped when its validation loss no longer falls."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from heads.kinds.base import Grid, Rows, Tensors, standardiser

__all__ = ["GRID", "apply", "fit"]

GRID: Grid = {"hidden": (256,), "dropout": (0.3,), "learning_rate": (0.001,)}

_BATCH = 128
_STEPS_PER_CHECK = (10, 200)
_MOST_CHECKS, _PATIENCE = 100, 6


def fit(rows: Rows, grid: Grid) -> Iterator[tuple[dict[str, Any], Tensors]]:
    """One network for each combination of settings."""
    x, scaling = standardiser(rows.x)
    val_x = (rows.val_x.astype(np.float32) - scaling["mean"]) / scaling["scale"]
    for values in product(*grid.values()):
        settings = dict(zip(grid, values, strict=True))
        yield settings, scaling | _train(x, val_x, rows, **settings)


def _train(
    x: np.ndarray, val_x: np.ndarray, rows: Rows, hidden: int, dropout: float, learning_rate: float
) -> Tensors:
    import torch
    from torch import nn

    train, y, val, val_y = (torch.from_numpy(a).to(rows.device) for a in (x, rows.y, val_x, rows.val_y))
    weights = None if rows.weights is None else torch.from_numpy(rows.weights).float().to(rows.device)
    loss = nn.CrossEntropyLoss(weights)
    with torch.random.fork_rng(device_type="cpu", devices=[]):
        torch.manual_seed(0)
        layers = [
            nn.Linear(a, b) for a, b in ((x.shape[1], hidden), (hidden, hidden), (hidden, rows.outputs))
        ]
        between = nn.Sequential(nn.ReLU(), nn.Dropout(dropout))
        network = nn.Sequential(layers[0], between, layers[1], between, layers[2]).to(rows.device)
        optimiser = torch.optim.AdamW(network.parameters(), learning_rate, weight_decay=0.05, fused=True)
        best: Tensors = {}
        least, waited = np.inf, 0
        for _ in range(_MOST_CHECKS):
            network.train()
            for batch in torch.randint(len(x), (int(np.clip(len(x) // _BATCH, *_STEPS_PER_CHECK)), _BATCH)):
                optimiser.zero_grad()
                loss(network(train[batch]), y[batch]).backward()
                optimiser.step()
            with torch.no_grad():
                now = loss(network.eval()(val), val_y).item()
            waited += 1
            if now < least - 1e-3 or not best:
                least, waited = now, 0
                best = {
                    f"{name}{number}": value.detach().cpu().numpy().copy()
                    for number, layer in enumerate(layers)
                    for name, value in layer.named_parameters()
                }
            if waited == _PATIENCE:
                break
    return best


def apply(settings: dict[str, Any], tensors: Tensors, x: np.ndarray) -> np.ndarray:
    """Logits."""
    x = (x - tensors["mean"]) / tensors["scale"]
    for number in range(3):
        x = (np.maximum(x, 0) if number else x) @ tensors[f"weight{number}"].T + tensors[f"bias{number}"]
    return x

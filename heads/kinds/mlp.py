"""A perceptron with two hidden layers, stopped when its validation loss no longer falls."""

from collections.abc import Iterator
from itertools import pairwise, product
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
    from torch.nn import functional

    # Its own generator, so that fits which run side by side stay repeatable.
    random = torch.Generator(rows.device).manual_seed(0)
    train, y, val, val_y = (torch.from_numpy(a).to(rows.device) for a in (x, rows.y, val_x, rows.val_y))
    weights = None if rows.weights is None else torch.from_numpy(rows.weights).float().to(rows.device)
    tensors = {}
    for number, (before, after) in enumerate(pairwise((x.shape[1], hidden, hidden, rows.outputs))):
        tensors[f"weight{number}"] = (
            train.new_empty(after, before).uniform_(-1, 1, generator=random) / before**0.5
        )
        tensors[f"bias{number}"] = train.new_zeros(after)

    def loss(z: torch.Tensor, truth: torch.Tensor, dropped: float) -> torch.Tensor:
        for number in range(3):
            if number:
                z = z.relu() * torch.empty_like(z).bernoulli_(1 - dropped, generator=random) / (1 - dropped)
            z = functional.linear(z, tensors[f"weight{number}"], tensors[f"bias{number}"])
        return functional.cross_entropy(z, truth, weights)

    learned = [tensor.requires_grad_() for tensor in tensors.values()]
    optimiser = torch.optim.AdamW(learned, learning_rate, weight_decay=0.05, fused=True)
    steps = int(np.clip(len(x) // _BATCH, *_STEPS_PER_CHECK))
    best: Tensors = {}
    least, waited = np.inf, 0
    for _ in range(_MOST_CHECKS):
        for batch in torch.randint(len(x), (steps, _BATCH), generator=random, device=rows.device):
            optimiser.zero_grad()
            loss(train[batch], y[batch], dropout).backward()
            optimiser.step()
        with torch.no_grad():
            now = loss(val, val_y, 0).item()
        waited += 1
        if now < least - 1e-3 or not best:
            least, waited = now, 0
            best = {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}
        if waited == _PATIENCE:
            break
    return best


def apply(settings: dict[str, Any], tensors: Tensors, x: np.ndarray) -> np.ndarray:
    """Logits."""
    x = (x - tensors["mean"]) / tensors["scale"]
    for number in range(3):
        x = (np.maximum(x, 0) if number else x) @ tensors[f"weight{number}"].T + tensors[f"bias{number}"]
    return x

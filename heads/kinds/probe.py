"""A linear probe: multinomial logistic regression on standardised features."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from heads.kinds.base import Grid, TrainingRows, Traits
from heads.stats.tensors import Tensors, standardiser

__all__ = ["GRID", "TRAITS", "apply", "fit"]

TRAITS = Traits(differentiable=True, is_linear=True)
GRID: Grid = {"c": (0.001, 0.003, 0.01, 0.03, 0.1)}


def fit(rows: TrainingRows, grid: Grid) -> Iterator[tuple[dict[str, Any], Tensors]]:
    """Yield a probe for each value of C. All of them are solved for together."""
    from heads.stats.logistic import fit_logistic_path

    x, scaling = standardiser(rows.x, rows.scale)
    row_weights = None if rows.weights is None else rows.weights[rows.y]
    weights, biases = fit_logistic_path(
        x, rows.y, rows.outputs, grid["c"], row_weights, rows.device, rows.likeness
    )
    for c, weight, bias in zip(grid["c"], weights, biases, strict=True):
        yield {"c": c}, {**scaling, "weight": weight, "bias": bias}


def apply(settings: dict[str, Any], tensors: Tensors, x: np.ndarray) -> np.ndarray:
    """Return the logits, which are a linear function of the standardised features."""
    return (x - tensors["mean"]) @ (tensors["weight"] / tensors["scale"]).T + tensors["bias"]

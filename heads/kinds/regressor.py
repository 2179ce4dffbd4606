"""Ridge regression on standardised features, for one or more targets."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from heads.kinds.base import Grid, TrainingRows, Traits
from heads.kinds.probe import apply
from heads.stats.tensors import Tensors, standardiser

__all__ = ["GRID", "TRAITS", "apply", "fit"]

TRAITS = Traits(predicts_numbers=True)
GRID: Grid = {"c": (0.00003, 0.0001, 0.0003, 0.001, 0.003, 0.01, 0.1, 1.0)}


def fit(rows: TrainingRows, grid: Grid) -> Iterator[tuple[dict[str, Any], Tensors]]:
    """Every strength from one eigendecomposition. `c` is one over scikit-learn's alpha."""
    x, scaling = standardiser(rows.x)
    bias = rows.y.mean(axis=0)
    y = (rows.y - bias).astype(np.float32)
    wide = len(x) < x.shape[1]
    variances, axes = np.linalg.eigh((x @ x.T if wide else x.T @ x).astype(np.float64))
    along = axes.T @ (y if wide else x.T @ y)
    for c in grid["c"]:
        solved = (axes @ (along / (np.maximum(variances, 0)[:, None] + 1 / c))).astype(np.float32)
        yield {"c": c}, scaling | {"weight": (x.T @ solved if wide else solved).T, "bias": bias}

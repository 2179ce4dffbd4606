"""Ridge regression on standardised features, for one or more targets."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from heads.kinds.base import Grid, TrainingRows, Traits
from heads.kinds.probe import apply
from heads.stats.tensors import Tensors, standardiser

__all__ = ["GRID", "TRAITS", "apply", "fit"]

TRAITS = Traits(predicts_numbers=True, is_linear=True)
GRID: Grid = {"c": (0.00003, 0.0001, 0.0003, 0.001, 0.003, 0.01, 0.1, 1.0)}


def fit(rows: TrainingRows, grid: Grid) -> Iterator[tuple[dict[str, Any], Tensors]]:
    """Yield a fit for each `c`, which is one over scikit-learn's alpha. One eigendecomposition serves all.

    The weights are (XᵀX + I/c)⁻¹ Xᵀy. With fewer rows than features, the dual form Xᵀ (XXᵀ + I/c)⁻¹ y gives
    the same from a smaller matrix.
    """
    x, scaling = standardiser(rows.x, rows.scale)
    bias = rows.y.mean(axis=0)
    y = (rows.y - bias).astype(np.float32)
    dual = len(x) < x.shape[1]
    eigenvalues, eigenvectors = np.linalg.eigh((x @ x.T if dual else x.T @ x).astype(np.float64))
    projected = eigenvectors.T @ (y if dual else x.T @ y)
    for c in grid["c"]:
        shrunk = projected / (np.maximum(eigenvalues, 0)[:, None] + 1 / c)
        solution = (eigenvectors @ shrunk).astype(np.float32)
        weight = x.T @ solution if dual else solution
        yield {"c": c}, scaling | {"weight": weight.T, "bias": bias}

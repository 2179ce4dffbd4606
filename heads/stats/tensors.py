"""The named arrays that hold a fitted model's numbers, and preparing features for a fit."""

import numpy as np

from store.features.standardising import standardiser

__all__ = ["Tensors", "principal_axes", "standardiser"]

Tensors = dict[str, np.ndarray]

# Features vary along an axis if its variance is at least this share of the largest.
_LEAST_VARIANCE = 1e-6


def principal_axes(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the axes along which the centred `x` varies, as columns, and the sum of squares along each."""
    is_wide = len(x) < x.shape[1]
    variances, vectors = np.linalg.eigh((x @ x.T if is_wide else x.T @ x).astype(np.float64))
    varies = variances > _LEAST_VARIANCE * variances[-1]
    axes = vectors[:, varies].astype(np.float32)
    if is_wide:
        axes = x.T @ axes / np.sqrt(variances[varies]).astype(np.float32)
    return axes, variances[varies]

"""Standardising features, for fitting a head or learning an adaptation."""

import numpy as np

__all__ = ["standardiser"]

# A feature with a smaller standard deviation is constant, and scaling it would only amplify rounding errors.
_LEAST_SCALE = 1e-6


def standardiser(x: np.ndarray, scale: np.ndarray | None = None) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return a float32 copy of `x` with zero mean and unit variance, and the `mean` and `scale` used.

    If a `scale` is given, the features are divided by that and not by their standard deviations.
    """
    x = x.astype(np.float32)
    mean = x.mean(axis=0, dtype=np.float64).astype(np.float32)
    x -= mean
    if scale is None:
        scale = np.sqrt(np.einsum("ij,ij->j", x, x) / len(x))
        scale[scale < _LEAST_SCALE] = 1
    x /= scale
    return x, {"mean": mean, "scale": scale}

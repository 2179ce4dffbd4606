"""The named arrays in which every fitted thing keeps its numbers, and scaling features for a fit."""

import numpy as np

__all__ = ["Tensors", "standardiser"]

Tensors = dict[str, np.ndarray]


def standardiser(x: np.ndarray) -> tuple[np.ndarray, Tensors]:
    """A float32 copy with zero mean and unit variance, and the `mean` and `scale` that made it."""
    x = x.astype(np.float32)
    mean = x.mean(axis=0, dtype=np.float64).astype(np.float32)
    x -= mean
    scale = np.sqrt(np.einsum("ij,ij->j", x, x) / len(x))
    scale[scale < 1e-6] = 1
    x /= scale
    return x, {"mean": mean, "scale": scale}

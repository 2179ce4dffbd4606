"""Samples in which a rare class is not lost."""

import numpy as np

__all__ = ["even_sample"]


def even_sample(y: np.ndarray, most: int) -> np.ndarray:
    """Take from each class in turn, so that a rare one is kept whole."""
    order = np.random.default_rng(0).permutation(len(y))
    order = order[np.argsort(y[order], kind="stable")]
    turn = np.arange(len(y)) - np.searchsorted(y[order], y[order])
    return order[np.argsort(turn, kind="stable")[:most]]

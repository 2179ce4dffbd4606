"""Class-balanced samples, in which a rare class is not lost."""

import numpy as np

__all__ = ["even_sample"]


def even_sample(y: np.ndarray, most: int) -> np.ndarray:
    """Return the indices of at most `most` random rows, taken from each class in turn.

    A rare class is therefore kept whole.
    """
    shuffled = np.random.default_rng(0).permutation(len(y))
    by_class = shuffled[np.argsort(y[shuffled], kind="stable")]
    start_of_class = np.searchsorted(y[by_class], y[by_class])
    rank_in_class = np.arange(len(y)) - start_of_class
    return by_class[np.argsort(rank_in_class, kind="stable")[:most]]

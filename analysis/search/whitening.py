"""Whitening vectors half-way, for the searches that learn from a sample of the store."""

from collections.abc import Callable

import numpy as np

from store.features.search_vector import unit_length

__all__ = ["half_whitening", "whitener"]

# This share of the mean variance is added along each axis, so that whitening does not amplify noise.
_VARIANCE_FLOOR = 0.1
_EPSILON = 1e-12


def whitener(sample: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that centres and half-whitens vectors like the `sample`, to unit length."""
    centre = sample.mean(axis=0)
    matrix = half_whitening(sample - centre)
    return lambda vectors: unit_length((vectors - centre) @ matrix)


def half_whitening(centred: np.ndarray) -> np.ndarray:
    """Return a matrix that whitens half-way, so that the few largest principal axes do not drown the rest.

    Each axis is divided by the fourth root of its variance. The transformed vectors have an RMS length of 1.
    """
    _, singular_values, axes = np.linalg.svd(centred, full_matrices=False)
    variances = singular_values**2
    matrix = axes.T / (variances + _VARIANCE_FLOOR * np.mean(variances) + _EPSILON) ** 0.25
    matrix /= np.sqrt(np.mean(np.sum((centred @ matrix) ** 2, axis=1))) + _EPSILON
    return matrix

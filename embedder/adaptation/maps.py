"""Learning, without labels, the linear map from a backbone's features to the adapted column."""

import math

import numpy as np

from store.features.adaptation import ADAPTED_WIDTH
from store.features.standardising import standardiser
from store.messages.errors import UserError

__all__ = ["LinearMap", "imitating_map", "invariant_map"]

LinearMap = tuple[np.ndarray, np.ndarray]
"""A mean to subtract from each row, and a matrix to multiply it by."""

# The axes are sought among this many principal components, which bounds the work for any backbone.
_COMPONENTS = 512
# These are added to the variance of each standardised feature, so that no axis fits the sample's noise.
_RIDGE_WITHIN_OBJECTS = 0.2
_RIDGE_OF_IMITATION = 2.0
# Each axis is weighted by its eigenvalue to this power, so that the steadiest axes count most.
_WEIGHT_POWER = 0.25
_LEAST_LENGTH = 1e-6


def invariant_map(views: np.ndarray) -> LinearMap:
    """Return the map onto the axes along which objects differ most, and the views of one object least.

    `views` has the shape (objects, views, features). The axes solve the generalised eigenproblem of the
    covariance between objects against that within them: this is Fisher's discriminant, with each object as
    a class of its own.
    """
    from scipy.linalg import eigh
    from sklearn.utils.extmath import randomized_svd

    objects, count, width = views.shape
    rows, scaling = standardiser(views.reshape(-1, width))
    components = randomized_svd(rows, min(_COMPONENTS, *rows.shape), n_iter=2, random_state=0)[2].T
    scores = (rows @ components).reshape(objects, count, -1).astype(np.float64)
    centres = scores.mean(axis=1)
    deviations = (scores - centres[:, None]).reshape(objects * count, -1)
    between = centres.T @ centres / objects
    within = deviations.T @ deviations / (objects * (count - 1))
    ratios, axes = eigh(between, within + _RIDGE_WITHIN_OBJECTS * np.eye(len(within)))

    best = np.argsort(-ratios)[:ADAPTED_WIDTH]
    weighted = axes[:, best] * ratios[best].clip(min=0) ** _WEIGHT_POWER
    # A narrow backbone has fewer axes than the column is wide.
    weighted = np.pad(weighted, ((0, 0), (0, ADAPTED_WIDTH - len(best))))
    matrix = components @ weighted / scaling["scale"][:, None]
    return scaling["mean"], matrix / _typical_length(centres @ weighted)


def imitating_map(vectors: np.ndarray, targets: np.ndarray) -> LinearMap:
    """Return the ridge regression of `targets`, which are adapted columns, on the same objects' `vectors`."""
    rows, scaling = standardiser(vectors)
    gram = (rows @ rows.T).astype(np.float64) + _RIDGE_OF_IMITATION * len(rows) * np.eye(len(rows))
    matrix = rows.T @ np.linalg.solve(gram, targets).astype(np.float32)
    return scaling["mean"], matrix / scaling["scale"][:, None] / _typical_length(rows @ matrix)


def _typical_length(adapted: np.ndarray) -> float:
    """Return the root mean square length of centred vectors, and refuse them if they are all alike."""
    length = math.sqrt(adapted.var(axis=0).sum())
    if length < _LEAST_LENGTH:
        raise UserError("The sampled images are all alike, so there is nothing to adapt to.")
    return length

"""Weighing groups of features against each other, so that a few good ones are not drowned by thousands.

A penalised linear model gives every standardised feature the same prior variance. Here each group gets its
own, chosen to maximise the marginal likelihood of the training targets (automatic relevance determination).
For targets Y with c columns, and K = Σ wᵍ Xᵍ Xᵍᵀ + σ² I, that means minimising

    ½ c log det K + ½ tr(Yᵀ K⁻¹ Y).

Classes are taken as one-hot targets.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from heads.stats.sampling import even_sample
from heads.stats.tensors import standardiser

__all__ = ["FeatureGroup", "relevance_scale"]

_MOST_ROWS = 500
_MOST_STEPS = 30
# The logarithm of each weight has a weak Gaussian prior with this σ, and stays within these bounds.
_PRIOR_SIGMA = 4.0
_LOG_BOUNDS = (-12.0, 6.0)
_FIRST_NOISE = 0.3
# The scaled features' variances add up to this, as a usual backbone's do, so that one grid of C suits all.
_TOTAL_VARIANCE = 1536
_LEAST_VARIANCE = 1e-8


@dataclass(frozen=True)
class FeatureGroup:
    """The `indices` of features that share a weight. They are standardised one by one unless `is_scaled`."""

    indices: np.ndarray
    is_scaled: bool


def relevance_scale(x: np.ndarray, y: np.ndarray, groups: Sequence[FeatureGroup]) -> np.ndarray:
    """Return what to divide each feature by, in place of its standard deviation.

    `x` is the training set. `y` has its classes, or a column for each numeric target.
    """
    has_classes = y.ndim == 1
    sample = even_sample(y if has_classes else np.zeros(len(y), int), _MOST_ROWS)
    scale = np.empty(x.shape[1], np.float32)
    factors = []
    for group in groups:
        values = x[:, group.indices]
        centred, scaling = standardiser(
            values, np.ones(values.shape[1], np.float32) if group.is_scaled else None
        )
        variance = float(np.einsum("ij,ij->", centred, centred)) / len(x)
        # A group that is constant in training is left as it is.
        size = np.sqrt(variance) if variance > _LEAST_VARIANCE else 1
        scale[group.indices] = scaling["scale"] * size
        factors.append((centred[sample] - centred[sample].mean(axis=0)) / size)

    targets = np.equal.outer(y[sample], np.unique(y[sample])) if has_classes else y[sample]
    is_known = ~np.isnan(targets)  # A target that is NaN counts as average.
    targets = np.where(is_known, targets - np.nansum(targets, axis=0) / is_known.sum(axis=0).clip(1), 0)
    spread = np.sqrt(targets.var(axis=0).mean() if has_classes else targets.var(axis=0))
    weights = _best_weights(factors, targets / np.where(spread > 0, spread, 1))
    for group, weight in zip(groups, weights / weights.sum(), strict=True):
        scale[group.indices] /= np.sqrt(_TOTAL_VARIANCE * weight)
    return scale


def _best_weights(factors: list[np.ndarray], targets: np.ndarray) -> np.ndarray:
    """Return the weight of each group. `factors` has each group's features, whose variances add up to 1."""
    from scipy.linalg import inv
    from scipy.optimize import minimize

    if len(factors) == 1:
        return np.ones(1)
    rows, columns = targets.shape
    # A wide group is cheaper to handle as its Gram matrix, and a narrow one as it is.
    grams = {
        n: (factor @ factor.T).astype(float) for n, factor in enumerate(factors) if factor.shape[1] > rows / 4
    }
    narrow = [factor[:, : 0 if n in grams else None] for n, factor in enumerate(factors)]
    owners = np.repeat(np.arange(len(factors)), [factor.shape[1] for factor in narrow])
    joined = np.hstack(narrow).astype(float)
    start = np.log([*[(1 - _FIRST_NOISE) / len(factors)] * len(factors), _FIRST_NOISE])

    def loss_and_gradient(logarithms: np.ndarray) -> tuple[float, np.ndarray]:
        weights = np.exp(logarithms)
        covariance = (joined * weights[owners]) @ joined.T + weights[-1] * np.eye(rows)
        for number, gram in grams.items():
            covariance += weights[number] * gram
        precision = inv(covariance, check_finite=False)
        solved = precision @ targets
        # The derivative by wᵍ is ½ tr(M Xᵍ Xᵍᵀ), where M = c K⁻¹ − K⁻¹ Y Yᵀ K⁻¹.
        mismatch = columns * precision - solved @ solved.T
        traces = np.bincount(owners, ((mismatch @ joined) * joined).sum(axis=0), len(weights)).astype(float)
        for number, gram in grams.items():
            traces[number] = np.vdot(mismatch, gram)
        traces[-1] = np.trace(mismatch)
        offsets = (logarithms - start) / _PRIOR_SIGMA
        loss = columns * np.linalg.slogdet(covariance)[1] + np.vdot(targets, solved) + offsets @ offsets
        return loss / 2, weights * traces / 2 + offsets / _PRIOR_SIGMA

    options = {"maxiter": _MOST_STEPS, "ftol": 1e-4}
    bounds = [_LOG_BOUNDS] * len(start)
    return np.exp(minimize(loss_and_gradient, start, jac=True, bounds=bounds, options=options).x[:-1])

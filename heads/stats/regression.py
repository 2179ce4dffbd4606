"""Scores of numeric estimates. Each has a value for every target, and passes over truths that are NaN."""

import numpy as np

__all__ = ["errors_by_target", "intervals_by_target", "mean_over_targets", "redshift_errors"]

# This factor makes the median absolute deviation of Gaussian errors equal to their σ.
_MAD_TO_SIGMA = 1.4826
_OUTLIER_ERROR = 0.15


def _mean(values: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return each column's mean over the rows whose truth is known, or NaN if there are none."""
    is_known = ~np.isnan(truth)
    return np.where(is_known, values, 0).sum(axis=0) / np.where(
        is_known.any(axis=0), is_known.sum(axis=0), np.nan
    )


def mean_over_targets(by_target: np.ndarray) -> float:
    """Return the mean of a score over the targets for which it is defined."""
    defined = by_target[np.isfinite(by_target)]
    return float(defined.mean()) if len(defined) else np.nan


def errors_by_target(estimates: np.ndarray, truth: np.ndarray) -> dict[str, np.ndarray]:
    """Return `r2`, `rmse` and `mae`."""
    errors = estimates - truth
    squared = _mean(errors**2, truth)
    variance = _mean((truth - _mean(truth, truth)) ** 2, truth)
    return {
        "r2": 1 - squared / np.where(variance > 0, variance, np.nan),
        "rmse": np.sqrt(squared),
        "mae": _mean(np.abs(errors), truth),
    }


def intervals_by_target(low: np.ndarray, high: np.ndarray, truth: np.ndarray) -> dict[str, np.ndarray]:
    """Return the `coverage` of intervals, and their mean `interval_width`."""
    return {
        "coverage": _mean((low <= truth) & (truth <= high), truth),
        "interval_width": _mean(high - low, truth),
    }


def redshift_errors(estimates: np.ndarray, truth: np.ndarray) -> dict[str, np.ndarray]:
    """Return the `bias`, `sigma_nmad` and `outlier_share` of Δ = (estimate − z) / (1 + z).

    They are the mean of Δ, 1.4826 times its median absolute deviation, and the share with |Δ| > 0.15.
    """
    errors = (estimates - truth) / (1 + truth)
    return {
        "bias": errors.mean(axis=0),
        "sigma_nmad": _MAD_TO_SIGMA * np.median(np.abs(errors - np.median(errors, axis=0)), axis=0),
        "outlier_share": (np.abs(errors) > _OUTLIER_ERROR).mean(axis=0),
    }

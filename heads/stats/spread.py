"""Predicting how large a regressor's error is for each object.

The logarithm of the error's size is a parabola in the estimate, plus a linear function of the features. It is
fitted to a ridge regression's leave-one-out errors, since errors on the training set itself are too small.
"""

import numpy as np

from heads.stats.sampling import even_sample
from heads.stats.tensors import Tensors, standardiser

__all__ = ["fit_spread", "predict_spread"]

_MOST_ROWS = 4000
_PENALTIES = np.logspace(-1, 7, 17)
# This share of the mean error is added to each, so that a chance hit has no huge logarithm.
_ERROR_FLOOR = 0.03
# A predicted spread stays between these percentiles of those of the training set.
_SPREAD_PERCENTILES = (0.5, 99.5)


def fit_spread(x: np.ndarray, y: np.ndarray, scale: np.ndarray | None) -> Tensors:
    """Return the tensors for `predict_spread`, from training features and a column for each target."""
    from sklearn.linear_model import LinearRegression, RidgeCV

    sample = even_sample(np.zeros(len(y), int), _MOST_ROWS)
    x, tensors = standardiser(x[sample], scale)
    x = x.astype(np.float64)
    tensors |= {"y_mean": y.mean(axis=0), "y_scale": np.where(y.std(axis=0) > 0, y.std(axis=0), 1)}
    y = (y[sample] - tensors["y_mean"]) / tensors["y_scale"]

    # With a `scoring`, RidgeCV keeps the leave-one-out estimates themselves.
    first = RidgeCV(_PENALTIES, scoring="neg_mean_squared_error", store_cv_results=True).fit(x, y)
    by_penalty = first.cv_results_.reshape(*y.shape, -1)
    best = ((by_penalty - y[..., None]) ** 2).sum(axis=0).argmin(axis=1)
    estimates = by_penalty[:, np.arange(y.shape[1]), best]
    errors = np.abs(estimates - y)
    log_errors = np.log(errors + _ERROR_FLOOR * errors.mean(axis=0) + 1e-12)

    powers = np.stack([estimates, estimates**2], axis=2)
    trends = [LinearRegression().fit(powers[:, n], log_errors[:, n]).coef_ for n in range(y.shape[1])]
    trend = (powers * trends).sum(axis=2)
    second = RidgeCV(_PENALTIES, alpha_per_target=True).fit(x, log_errors - trend)
    weight = second.coef_.reshape(y.shape[1], -1)
    limits = np.percentile(trend + x @ weight.T, _SPREAD_PERCENTILES, axis=0)
    return tensors | {"trend": np.array(trends), "weight": weight.astype(np.float32), "limits": limits}


def predict_spread(tensors: Tensors, x: np.ndarray, estimates: np.ndarray) -> np.ndarray:
    """Return a number in proportion to the expected error of each estimate."""
    estimates = (estimates - tensors["y_mean"]) / tensors["y_scale"]
    slope, curvature = tensors["trend"].T
    from_features = (x - tensors["mean"]) @ (tensors["weight"] / tensors["scale"]).T
    return np.exp((slope * estimates + curvature * estimates**2 + from_features).clip(*tensors["limits"]))

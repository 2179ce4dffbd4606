"""Estimating each object's class from all the other objects' labels, some of which are wrong.

Ridge regression on one-hot labels has its leave-one-out predictions in closed form, so no folds are needed.
If H is the matrix that turns targets T into fitted values, the predictions for a group S that is left out are

    T_S − (I − H_SS)⁻¹ (T − H T)_S.
"""

import numpy as np
from scipy.special import softmax

from heads.stats.calibration import fit_temperature
from heads.stats.tensors import principal_axes

__all__ = ["LeaveOneOut", "denoised_probabilities"]

# These are relative to an object's mean squared length.
_PENALTIES = (0.03, 0.3, 1, 3, 10)
# The share of labels that is assumed to be wrong, when they are weighed against the predictions.
_NOISE_RATE = 0.07
# The members of a larger group of copies are left out one at a time, which is far cheaper.
_LARGEST_GROUP = 500
# The confusions between classes are learnt only with at least this many objects for each pair of classes.
_OBJECTS_PER_PAIR = 3
_STACKING_C = 0.1


class LeaveOneOut:
    """Ridge regressions on the centred features `x`, which predict each object without its copies."""

    def __init__(self, x: np.ndarray, groups: np.ndarray) -> None:
        axes, self._variances = principal_axes(x)
        self._basis = x @ (axes / np.sqrt(self._variances).astype(np.float32))
        members = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
        self._groups = [
            rows for rows in members if 1 < len(rows) <= _LARGEST_GROUP and 2 * len(rows) < len(x)
        ]

    def logits(self, targets: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float]:
        """Return calibrated logits and their log loss on the labels `y`, at the best of several penalties.

        `targets` has what is learnt: a probability of each class for each object.
        """
        best = (targets, np.inf)
        for penalty in _PENALTIES:
            predictions = self.predictions(targets, penalty * self._variances.sum() / len(y))
            temperature, loss = fit_temperature(predictions, y)
            if loss < best[1]:
                best = (predictions / temperature, loss)
        return best

    def predictions(self, targets: np.ndarray, penalty: float) -> np.ndarray:
        """Return the leave-one-out predictions of a ridge regression whose intercept has no penalty."""
        basis = self._basis
        shrinkage = (self._variances / (self._variances + penalty)).astype(np.float32)
        centred = (targets - targets.mean(axis=0)).astype(np.float32)
        residuals = centred - basis @ (shrinkage[:, None] * (basis.T @ centred))
        leverages = np.einsum("ij,j,ij->i", basis, shrinkage, basis) + 1 / len(basis)
        errors = residuals / (1 - leverages[:, None])
        for rows in self._groups:
            hat = (basis[rows] * shrinkage) @ basis[rows].T + 1 / len(basis)
            errors[rows] = np.linalg.solve(np.eye(len(rows)) - hat, residuals[rows])
        return targets - errors


def denoised_probabilities(model: LeaveOneOut, y: np.ndarray, classes: int) -> np.ndarray:
    """Return each object's probabilities of the classes, from the features and the labels `y` of the others.

    A first pass finds the doubtful labels, and a second learns less from them. Last, a logistic regression on
    those logits learns which classes are easily confused, so that a label from a distant class stands out.
    """
    from sklearn.linear_model import LogisticRegression

    one_hot = np.eye(classes, dtype=np.float32)[y]
    logits, _ = model.logits(one_hot, y)
    # A wrong label is as likely to name a class as that class is common. Otherwise errors alone could account
    # for all the labels of a rare one.
    error_rates = _NOISE_RATE * one_hot.mean(axis=0)[y, None] * classes / (classes - 1)
    posterior = softmax(logits, axis=1) * np.where(one_hot, 1 - _NOISE_RATE, error_rates)
    posterior /= posterior.sum(axis=1, keepdims=True)
    logits, _ = model.logits(posterior, y)
    if len(y) < _OBJECTS_PER_PAIR * classes**2:
        return softmax(logits, axis=1)
    trust = posterior[np.arange(len(y)), y]
    return LogisticRegression(C=_STACKING_C, max_iter=1000).fit(logits, y, trust).predict_proba(logits)

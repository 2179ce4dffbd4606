"""Temperature scaling and conformal prediction sets."""

import math

import numpy as np
from scipy.special import log_softmax

__all__ = ["conformal_quantile", "fit_temperature", "prediction_sets", "set_floors"]

_LOG_BOUNDS = (math.log(0.01), math.log(100))


def fit_temperature(
    logits: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None
) -> tuple[float, float]:
    """The temperature with the least log loss, and that loss. `weights` has one for each class.

    Rows without one mistake would drive it to zero and claim certainty. They are then taken to hold
    half a mistake, as Jeffreys' prior has it.
    """
    from scipy.optimize import minimize_scalar

    logits, rows = logits.astype(np.float64), np.arange(len(y))
    others = logits.copy()
    others[rows, y] = -np.inf
    rival = others.argmax(axis=1)
    doubt = 0.5 / (len(y) + 1) if (logits.argmax(axis=1) == y).all() else 0

    def loss(log_temperature: float) -> float:
        log_p = log_softmax(logits / math.exp(log_temperature), axis=1)
        each = (1 - doubt) * log_p[rows, y] + doubt * log_p[rows, rival]
        return -float(np.average(each, weights=None if weights is None else weights[y]))

    best = minimize_scalar(loss, bounds=_LOG_BOUNDS, method="bounded", options={"xatol": 1e-3})
    return math.exp(best.x), float(best.fun)


def conformal_quantile(scores: np.ndarray, coverage: float) -> float:
    """The bound under which a new score falls with probability `coverage`. Infinite if there are too few."""
    rank = math.ceil(round((len(scores) + 1) * coverage, 9))
    return float(np.sort(scores)[rank - 1]) if rank <= len(scores) else math.inf


def set_floors(probabilities: np.ndarray, y: np.ndarray, coverage: float, *, per_class: bool) -> np.ndarray:
    """For each class, the probability that puts it in an object's set."""
    scores = -probabilities[np.arange(len(y)), y]
    classes = range(probabilities.shape[1])
    bounds = [conformal_quantile(scores[y == c] if per_class else scores, coverage) for c in classes]
    return np.maximum(-np.array(bounds), 0)


def prediction_sets(probabilities: np.ndarray, floors: np.ndarray) -> np.ndarray:
    """Which classes each object's set holds. The likeliest is always there, so no set is empty."""
    return (probabilities >= floors) | (probabilities == probabilities.max(axis=1, keepdims=True))

"""Temperature scaling and conformal prediction sets."""

import math

import numpy as np
from scipy.special import log_softmax

__all__ = ["conformal_quantile", "fit_temperature", "log_probabilities", "prediction_sets", "set_floors"]

_LOG_TEMPERATURE_BOUNDS = (math.log(0.01), math.log(100))
# This floor, close to the smallest float64, keeps the logarithm finite.
_LEAST_PROBABILITY = 1e-300


def log_probabilities(probabilities: np.ndarray) -> np.ndarray:
    """Return finite logits whose softmax gives back the `probabilities`."""
    return np.log(np.maximum(probabilities, _LEAST_PROBABILITY))


def fit_temperature(
    logits: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None
) -> tuple[float, float]:
    """Return the temperature with the least log loss, and that loss. `weights` has a weight for each class.

    If every row is classified correctly, the temperature would fall to zero and claim certainty. The labels
    are then smoothed towards the runner-up class by half a mistake in all, as Jeffreys' prior has it.
    """
    from scipy.optimize import minimize_scalar

    logits = logits.astype(np.float64)
    rows = np.arange(len(y))
    wrong_logits = logits.copy()
    wrong_logits[rows, y] = -np.inf
    runner_up = wrong_logits.argmax(axis=1)
    all_correct = (logits.argmax(axis=1) == y).all()
    smoothing = 0.5 / (len(y) + 1) if all_correct else 0
    row_weights = None if weights is None else weights[y]

    def loss(log_temperature: float) -> float:
        log_p = log_softmax(logits / math.exp(log_temperature), axis=1)
        log_likelihoods = (1 - smoothing) * log_p[rows, y] + smoothing * log_p[rows, runner_up]
        return -float(np.average(log_likelihoods, weights=row_weights))

    best = minimize_scalar(loss, bounds=_LOG_TEMPERATURE_BOUNDS, method="bounded", options={"xatol": 1e-3})
    return math.exp(best.x), float(best.fun)


def conformal_quantile(scores: np.ndarray, coverage: float) -> float:
    """Return the bound under which a new score falls with probability `coverage`.

    The bound is infinite if there are too few `scores` to promise that coverage.
    """
    # Rounding first keeps a product that should be whole from being raised by its floating-point error.
    rank = math.ceil(round((len(scores) + 1) * coverage, 9))
    return float(np.sort(scores)[rank - 1]) if rank <= len(scores) else math.inf


def set_floors(probabilities: np.ndarray, y: np.ndarray, coverage: float, *, per_class: bool) -> np.ndarray:
    """Return, for each class, the least probability that puts the class in an object's prediction set.

    With `per_class`, each class is calibrated on its own objects, so that it reaches `coverage` by itself.
    """
    nonconformity = -probabilities[np.arange(len(y)), y]
    bounds = [
        conformal_quantile(nonconformity[y == c] if per_class else nonconformity, coverage)
        for c in range(probabilities.shape[1])
    ]
    return np.maximum(-np.array(bounds), 0)


def prediction_sets(probabilities: np.ndarray, floors: np.ndarray) -> np.ndarray:
    """Return a mask of the classes in each object's set. The likeliest is always in, so no set is empty."""
    return (probabilities >= floors) | (probabilities == probabilities.max(axis=1, keepdims=True))

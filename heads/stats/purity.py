"""Completeness and purity of a selection, and the numbers of each class in a survey, with 95% intervals.

All of it assumes that a class looks the same in the survey as among the labelled objects, and that only the
classes' shares differ.
"""

import numpy as np

from heads.stats.intervals import wilson_interval

__all__ = ["class_weights", "curves", "estimate_counts", "purity_interval"]

_DRAWS = 2000
_PERCENTILES = (2.5, 97.5)
# Jeffreys' prior adds half an object to each count.
_HALF = 0.5


def class_weights(y: np.ndarray, shares: list[float]) -> np.ndarray:
    """Return what one labelled object of each class stands for, if the classes' true `shares` are these."""
    counts = np.bincount(y, minlength=len(shares))
    return np.where(counts > 0, np.array(shares) / np.maximum(counts, 1), 0)


def _least_contamination(weights: np.ndarray, positive: int) -> float:
    """Return the weight of half a false positive of the weightiest class, which is the least that is assumed.

    That none is seen among a few hundred objects does not show that a whole survey has none.
    """
    return _HALF * float(np.delete(weights, positive).max())


def curves(
    scores: np.ndarray, y: np.ndarray, positive: int, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return every distinct score from high to low, and the completeness and purity of a cut at it."""
    order = np.argsort(-scores, kind="stable")
    is_member = y[order] == positive
    row_weights = np.ones(len(y)) if weights is None else weights[y[order]]
    true = np.cumsum(row_weights * is_member)
    false = np.cumsum(row_weights * ~is_member)
    if weights is not None:
        false = np.maximum(false, _least_contamination(weights, positive))
    is_last_of_score = np.r_[np.diff(scores[order]) != 0, True]
    return (
        scores[order][is_last_of_score],
        (true / true[-1])[is_last_of_score],
        (true / (true + false))[is_last_of_score],
    )


def purity_interval(
    selected: np.ndarray, y: np.ndarray, positive: int, weights: np.ndarray | None
) -> dict[str, float | None]:
    """Return the `value`, `low` and `high` of the share of the class `positive` among the `selected`.

    Without `weights`, that is Wilson's interval. With them, it is drawn from the posterior of the share of
    each class that is selected.
    """
    if weights is None or not selected.any():
        return wilson_interval(y[selected] == positive)
    totals = np.bincount(y, minlength=len(weights))
    passed = np.bincount(y[selected], minlength=len(weights))
    true = weights[positive] * passed[positive]
    false = max(np.delete(weights * passed, positive).sum(), _least_contamination(weights, positive))

    # The other classes share one half of an object, or many of them would add up to much contamination.
    pseudo = np.where(np.arange(len(weights)) == positive, _HALF, _HALF / (len(weights) - 1))
    rates = np.random.default_rng(0).beta(passed + pseudo, totals - passed + _HALF, (_DRAWS, len(weights)))
    amounts = rates * weights * totals
    low, high = np.percentile(amounts[:, positive] / amounts.sum(axis=1), _PERCENTILES)
    value = float(true / (true + false))
    return {"value": value, "low": min(float(low), value), "high": max(float(high), value)}


def estimate_counts(confusion: np.ndarray, called: np.ndarray) -> np.ndarray:
    """Return each class's share of a survey, and the ends of its interval, as an array of (3, classes).

    `called` counts the survey's objects by the class that they are called. `confusion` does the same for the
    held-out objects, with a row for each true class. The shares are those whose confusion gives `called`.
    """
    from scipy.optimize import nnls

    def solve(rates: np.ndarray, observed: np.ndarray) -> np.ndarray:
        shares, _ = nnls(rates.T, observed)
        return shares / shares.sum()

    rng = np.random.default_rng(0)
    pseudo = _HALF / (len(called) - 1)
    rates = np.stack([rng.dirichlet(row + pseudo, _DRAWS) for row in confusion], axis=1)
    draws = [solve(*pair) for pair in zip(rates, rng.dirichlet(called + pseudo, _DRAWS), strict=True)]
    best = solve(confusion / confusion.sum(axis=1, keepdims=True), called / called.sum())
    low, high = np.percentile(draws, _PERCENTILES, axis=0)
    return np.stack([best, np.minimum(low, best), np.maximum(high, best)])

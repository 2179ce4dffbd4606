"""Scores of predicted probabilities.

Each takes `counts`, (draws, objects): how often a draw holds each object. One row of ones gives the plain
score, and a thousand resampled rows give its bootstrap in one call.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from scipy.sparse import csr_array

__all__ = ["auc", "class_scores", "classification_metrics", "ece", "over_splits"]

_BINS = 15


def _sums(counts: np.ndarray, groups: np.ndarray, size: int, values: Any = 1.0) -> np.ndarray:
    """Per draw, the sum of `values` in each of `size` groups."""
    rows = np.arange(len(groups))
    return counts @ csr_array((np.broadcast_to(values, rows.shape), (rows, groups)), (len(rows), size), float)


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return above / np.where(below > 0, below, np.nan)


def _mean_of_known(values: np.ndarray) -> np.ndarray:
    return _ratio(np.nansum(values, axis=1), np.isfinite(values).sum(axis=1))


def auc(scores: np.ndarray, positive: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The area under the ROC curve, with ties counted as half. NaN without both kinds of object."""
    levels, ranks = np.unique(scores, return_inverse=True)
    hits, misses = (_sums(counts, ranks, len(levels), side) for side in (positive, ~positive))
    return _ratio((hits * (misses.cumsum(axis=1) - misses / 2)).sum(axis=1), hits.sum(1) * misses.sum(1))


def ece(confidence: np.ndarray, right: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Expected calibration error, in 15 bins of equal width."""
    bins = np.clip(np.ceil(confidence * _BINS).astype(int) - 1, 0, _BINS - 1)
    return np.abs(_sums(counts, bins, _BINS, confidence - right)).sum(axis=1) / counts.sum(axis=1)


def class_scores(probabilities: np.ndarray, y: np.ndarray, counts: np.ndarray) -> dict[str, np.ndarray]:
    """Arrays of (draws, classes), with NaN where a score is not defined."""
    classes, predicted = probabilities.shape[1], probabilities.argmax(axis=1)
    found = _sums(counts, y, classes, predicted == y)
    true, called = _sums(counts, y, classes), _sums(counts, predicted, classes)
    return {
        "precision": _ratio(found, called),
        "recall": _ratio(found, true),
        "f1": _ratio(2 * found, true + called),
        "auc": np.column_stack([auc(probabilities[:, c], y == c, counts) for c in range(classes)]),
    }


def classification_metrics(
    probabilities: np.ndarray, y: np.ndarray, sets: np.ndarray, counts: np.ndarray
) -> dict[str, np.ndarray]:
    """Every overall score, for each draw."""
    rows = np.arange(len(y))
    truth, right = probabilities[rows, y], probabilities.argmax(axis=1) == y
    by_class = class_scores(probabilities, y, counts)

    def mean(values: np.ndarray) -> np.ndarray:
        return counts @ values / counts.sum(axis=1)

    return {
        "accuracy": mean(right),
        "top5_accuracy": mean((probabilities >= truth[:, None]).sum(axis=1) <= 5),
        "balanced_accuracy": _mean_of_known(by_class["recall"]),
        "macro_f1": _mean_of_known(np.where(np.isnan(by_class["recall"]), np.nan, by_class["f1"])),
        "auc": _mean_of_known(by_class["auc"]),
        "nll": mean(-np.log(np.maximum(truth, 1e-15))),
        "brier": mean((probabilities**2).sum(axis=1) - 2 * truth + 1),
        "ece": ece(probabilities.max(axis=1), right, counts),
        "coverage": mean(sets[rows, y]),
        "set_size": mean(sets.sum(axis=1)),
    }


def over_splits(scores: Iterable[Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """Each score's `mean`, `std` and `values`. A split in which it is not defined is left out."""
    listed, summary = list(scores), {}
    for name in listed[0]:
        values = np.array([np.asarray(split.get(name, np.nan), float).item() for split in listed])
        if len(values := values[np.isfinite(values)]):
            spread = float(values.std(ddof=1)) if len(values) > 1 else 0.0
            summary[name] = {"mean": float(values.mean()), "std": spread, "values": values.tolist()}
    return summary

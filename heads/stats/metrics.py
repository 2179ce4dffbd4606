"""Scores of predicted probabilities.

Each score takes `counts`, an array of (draws, objects) that says how often each draw holds each object, and
has a value for each draw. A single row of ones gives the plain score, and a thousand resampled rows give its
bootstrap in one call.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from scipy.sparse import csr_array

__all__ = ["auc", "class_scores", "classification_metrics", "ece", "over_splits"]

_ECE_BINS = 15
# This floor keeps the log loss finite when the true class is given no probability at all.
_LEAST_PROBABILITY = 1e-15


def auc(scores: np.ndarray, positive: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the area under the ROC curve, or NaN for a draw that lacks positives or negatives.

    The area is the share of pairs of a positive and a negative in which the positive has the higher score.
    A tie counts as half.
    """
    levels, ranks = np.unique(scores, return_inverse=True)
    positives = _group_sums(counts, ranks, len(levels), positive)
    negatives = _group_sums(counts, ranks, len(levels), ~positive)
    ordered_pairs = (positives * (negatives.cumsum(axis=1) - negatives / 2)).sum(axis=1)
    return _ratio(ordered_pairs, positives.sum(1) * negatives.sum(1))


def ece(confidence: np.ndarray, correct: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the expected calibration error, over 15 bins of confidence that have equal widths."""
    bins = np.clip(np.ceil(confidence * _ECE_BINS).astype(int) - 1, 0, _ECE_BINS - 1)
    gaps = _group_sums(counts, bins, _ECE_BINS, confidence - correct)
    return np.abs(gaps).sum(axis=1) / counts.sum(axis=1)


def class_scores(probabilities: np.ndarray, y: np.ndarray, counts: np.ndarray) -> dict[str, np.ndarray]:
    """Return `precision`, `recall`, `f1` and `auc` as arrays of (draws, classes), NaN where undefined."""
    classes = probabilities.shape[1]
    predicted = probabilities.argmax(axis=1)
    true_positives = _group_sums(counts, y, classes, predicted == y)
    true_counts = _group_sums(counts, y, classes)
    predicted_counts = _group_sums(counts, predicted, classes)
    return {
        "precision": _ratio(true_positives, predicted_counts),
        "recall": _ratio(true_positives, true_counts),
        "f1": _ratio(2 * true_positives, true_counts + predicted_counts),
        "auc": np.column_stack([auc(probabilities[:, c], y == c, counts) for c in range(classes)]),
    }


def classification_metrics(
    probabilities: np.ndarray, y: np.ndarray, sets: np.ndarray, counts: np.ndarray
) -> dict[str, np.ndarray]:
    """Return every overall score of a classifier. `sets` is the mask of its prediction sets."""
    rows = np.arange(len(y))
    p_true = probabilities[rows, y]
    correct = probabilities.argmax(axis=1) == y
    rank_of_true = (probabilities >= p_true[:, None]).sum(axis=1)
    by_class = class_scores(probabilities, y, counts)
    is_absent = np.isnan(by_class["recall"])

    def mean(values: np.ndarray) -> np.ndarray:
        return counts @ values / counts.sum(axis=1)

    return {
        "accuracy": mean(correct),
        "top5_accuracy": mean(rank_of_true <= 5),
        "balanced_accuracy": _macro_average(by_class["recall"]),
        "macro_f1": _macro_average(np.where(is_absent, np.nan, by_class["f1"])),
        "auc": _macro_average(by_class["auc"]),
        "nll": mean(-np.log(np.maximum(p_true, _LEAST_PROBABILITY))),
        "brier": mean((probabilities**2).sum(axis=1) - 2 * p_true + 1),
        "ece": ece(probabilities.max(axis=1), correct, counts),
        "coverage": mean(sets[rows, y]),
        "set_size": mean(sets.sum(axis=1)),
    }


def over_splits(scores: Iterable[Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """Return each score's `mean`, `std` and `values` over the splits in which that score is defined."""
    by_split = list(scores)
    summary = {}
    for name in by_split[0]:
        values = np.array([np.asarray(split.get(name, np.nan), float).item() for split in by_split])
        values = values[np.isfinite(values)]
        if len(values):
            std = float(values.std(ddof=1)) if len(values) > 1 else 0.0
            summary[name] = {"mean": float(values.mean()), "std": std, "values": values.tolist()}
    return summary


def _group_sums(counts: np.ndarray, groups: np.ndarray, size: int, values: Any = 1.0) -> np.ndarray:
    """Return, for each draw, the sum of `values` in each of `size` groups. `groups` assigns the objects."""
    rows = np.arange(len(groups))
    by_group = csr_array((np.broadcast_to(values, rows.shape), (rows, groups)), (len(rows), size), float)
    return counts @ by_group


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divide, and give NaN without a warning where the denominator is zero."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


def _macro_average(by_class: np.ndarray) -> np.ndarray:
    """Return each draw's mean over the classes whose score is defined."""
    return _ratio(np.nansum(by_class, axis=1), np.isfinite(by_class).sum(axis=1))

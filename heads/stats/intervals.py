"""Confidence intervals, scores by class and the confusion matrix, for one test set."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from heads.stats.metrics import class_scores, classification_metrics, ece

__all__ = ["bootstrap_intervals", "classification_details", "ece_of_a_calibrated_model", "wilson_interval"]

_BOOTSTRAP_DRAWS = 1000
_ECE_SIMULATIONS = 100
# Draws are scored in batches of about this many counts (draws × objects), to bound memory.
_COUNTS_AT_ONCE = 4_000_000

_Estimate = dict[str, float | None]
"""A score's `value`, and the `low` and `high` ends of its 95% interval. All are None if it is undefined."""


def ece_of_a_calibrated_model(confidence: np.ndarray) -> float:
    """Return the expected calibration error that chance alone would give on a test set of this size.

    Each prediction is simulated to be correct exactly as often as its `confidence` claims.
    """
    rng = np.random.default_rng(0)
    counts = np.ones((1, len(confidence)))
    errors = []
    for _ in range(_ECE_SIMULATIONS):
        correct = rng.random(len(confidence)) < confidence
        errors.append(ece(confidence, correct, counts))
    return float(np.mean(errors))


def bootstrap_intervals(scores: Callable[..., Mapping[str, float]], *samples: np.ndarray) -> dict[str, Any]:
    """Return each of `scores(*samples)` with its 95% interval. The samples are resampled independently."""
    rng = np.random.default_rng(0)
    draws = [scores(*samples)]
    for _ in range(_BOOTSTRAP_DRAWS):
        resampled = [sample[rng.integers(len(sample), size=len(sample))] for sample in samples]
        draws.append(scores(*resampled))
    return {name: _percentile_interval(np.array([draw[name] for draw in draws], float)) for name in draws[0]}


def classification_details(
    probabilities: np.ndarray, y: np.ndarray, sets: np.ndarray, classes: list[str]
) -> dict[str, Any]:
    """Return the overall scores in `intervals`, the scores `per_class`, and the `confusion` matrix.

    Every score has a 95% interval, which is Wilson's for a proportion and a bootstrap interval otherwise.
    """
    overall_batches = []
    class_batches = []
    for counts in _bootstrap_counts(len(y)):
        overall_batches.append(classification_metrics(probabilities, y, sets, counts))
        class_batches.append(class_scores(probabilities, y, counts))
    overall = _concatenate(overall_batches)
    by_class = _concatenate(class_batches)
    predicted = probabilities.argmax(axis=1)
    covered = sets[np.arange(len(y)), y]

    intervals = {name: _percentile_interval(values) for name, values in overall.items()}
    intervals["ece"] = _ece_interval(overall["ece"])
    intervals["accuracy"] = wilson_interval(predicted == y)
    intervals["coverage"] = wilson_interval(covered)
    per_class = {
        name: {
            "objects": int((y == c).sum()),
            "recall": wilson_interval(predicted[y == c] == c),
            "precision": wilson_interval(y[predicted == c] == c),
            "f1": _percentile_interval(by_class["f1"][:, c]),
            "auc": _percentile_interval(by_class["auc"][:, c]),
            "coverage": wilson_interval(covered[y == c]),
        }
        for c, name in enumerate(classes)
    }
    cells = y * len(classes) + predicted
    confusion = np.bincount(cells, minlength=len(classes) ** 2).reshape(len(classes), -1)
    return {"intervals": intervals, "per_class": per_class, "confusion": confusion.tolist()}


def _bootstrap_counts(objects: int) -> Iterator[np.ndarray]:
    """Yield batches of how often each draw holds each object. The first batch is the test set as it is."""
    yield np.ones((1, objects))
    rng = np.random.default_rng(0)
    batches = min(_BOOTSTRAP_DRAWS, _BOOTSTRAP_DRAWS * objects // _COUNTS_AT_ONCE + 1)
    for batch in np.array_split(range(_BOOTSTRAP_DRAWS), batches):
        yield rng.multinomial(objects, np.full(objects, 1 / objects), len(batch)).astype(float)


def _concatenate(batches: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def _percentile_interval(values: np.ndarray) -> _Estimate:
    """Return the first of the `values` with the central 95% of the others, which are its bootstrap draws."""
    draws = values[1:][np.isfinite(values[1:])]
    if not np.isfinite(values[0]) or not len(draws):
        return dict.fromkeys(("value", "low", "high"))
    low, high = np.percentile(draws, [2.5, 97.5]).tolist()
    return {"value": float(values[0]), "low": low, "high": high}


def _ece_interval(values: np.ndarray) -> _Estimate:
    """Return the percentile interval of the calibration error, moved back by the bootstrap's bias.

    Resampling inflates this error, often so much that the plain interval would lie above the value itself.
    """
    estimate = _percentile_interval(values)
    bias = float(np.mean(values)) - float(values[0])
    for end in ("low", "high"):
        estimate[end] = max((estimate[end] or 0) - bias, 0)
    return estimate


def wilson_interval(successes: np.ndarray) -> _Estimate:
    """Return the share of true values in `successes`, with Wilson's 95% interval."""
    from scipy.stats import binomtest

    if not len(successes):
        return dict.fromkeys(("value", "low", "high"))
    low, high = binomtest(int(successes.sum()), len(successes)).proportion_ci(method="wilson")
    return {"value": float(successes.mean()), "low": float(low), "high": float(high)}

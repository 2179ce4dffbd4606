"""Error bars, scores by class and the confusion matrix, for one test side."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from heads.stats.metrics import class_scores, classification_metrics, ece

__all__ = ["details", "ece_of_a_calibrated_model", "resampled"]

_DRAWS = 1000
_NUMBERS_AT_ONCE = 4_000_000


def ece_of_a_calibrated_model(confidence: np.ndarray) -> float:
    """The ECE that chance alone gives on so few rows: each is drawn right as often as it claims to be."""
    rng, once = np.random.default_rng(0), np.ones((1, len(confidence)))
    return float(
        np.mean([ece(confidence, rng.random(len(confidence)) < confidence, once) for _ in range(100)])
    )


def _estimate(values: np.ndarray) -> dict[str, float | None]:
    """The first value, and the central 95% of the others, which are its bootstrap."""
    draws = values[1:][np.isfinite(values[1:])]
    if not np.isfinite(values[0]) or not len(draws):
        return dict.fromkeys(("value", "low", "high"))
    low, high = np.percentile(draws, [2.5, 97.5]).tolist()
    return {"value": float(values[0]), "low": low, "high": high}


def resampled(scores: Callable[..., Mapping[str, float]], *samples: np.ndarray) -> dict[str, Any]:
    """95% intervals for the `scores` of independent samples."""
    rng = np.random.default_rng(0)
    draws = [scores(*samples)]
    draws += [
        scores(*(rows[rng.integers(len(rows), size=len(rows))] for rows in samples)) for _ in range(_DRAWS)
    ]
    return {name: _estimate(np.array([draw[name] for draw in draws], float)) for name in draws[0]}


def _wilson(right: np.ndarray) -> dict[str, float | None]:
    from scipy.stats import binomtest

    if not len(right):
        return dict.fromkeys(("value", "low", "high"))
    low, high = binomtest(int(right.sum()), len(right)).proportion_ci(method="wilson")
    return {"value": float(right.mean()), "low": float(low), "high": float(high)}


def details(probabilities: np.ndarray, y: np.ndarray, sets: np.ndarray, classes: list[str]) -> dict[str, Any]:
    """95% `intervals` (Wilson's for shares, else bootstrapped), the same `per_class`, and the `confusion`."""
    rng, rows = np.random.default_rng(0), len(y)
    overall, by_class = [], []
    for size in [
        0,
        *map(len, np.array_split(range(_DRAWS), min(_DRAWS, _DRAWS * rows // _NUMBERS_AT_ONCE + 1))),
    ]:
        counts = (
            rng.multinomial(rows, np.full(rows, 1 / rows), size).astype(float) if size else np.ones((1, rows))
        )
        overall.append(classification_metrics(probabilities, y, sets, counts))
        by_class.append(class_scores(probabilities, y, counts))
    predicted, covered = probabilities.argmax(axis=1), sets[np.arange(rows), y]
    intervals = {name: _estimate(np.concatenate([part[name] for part in overall])) for name in overall[0]}
    error = intervals["ece"]
    # Resampling inflates ECE, often past its own value, so the interval is moved back by that bias.
    bias = float(np.mean(np.concatenate([part["ece"] for part in overall]))) - overall[0]["ece"].item()
    error |= {end: max((error[end] or 0) - bias, 0) for end in ("low", "high")}
    per_class = {
        name: {
            "objects": int((y == c).sum()),
            "recall": _wilson(predicted[y == c] == c),
            "precision": _wilson(y[predicted == c] == c),
            **{
                score: _estimate(np.concatenate([part[score][:, c] for part in by_class]))
                for score in ("f1", "auc")
            },
            "coverage": _wilson(covered[y == c]),
        }
        for c, name in enumerate(classes)
    }
    confusion = np.bincount(y * len(classes) + predicted, minlength=len(classes) ** 2).reshape(
        len(classes), -1
    )
    intervals |= {"accuracy": _wilson(predicted == y), "coverage": _wilson(covered)}
    return {"intervals": intervals, "per_class": per_class, "confusion": confusion.tolist()}

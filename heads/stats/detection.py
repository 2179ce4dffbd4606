"""How well a score picks out one kind of object: rare classes, and objects from outside the training set."""

import numpy as np

from heads.stats.metrics import auc

__all__ = ["completeness", "detection_scores", "recall_at", "youden_threshold"]


def _caught(positives: np.ndarray, threshold: float) -> float:
    return float(np.mean(positives > threshold)) if len(positives) else np.nan


def recall_at(positives: np.ndarray, negatives: np.ndarray, rate: float) -> float:
    """The share of positives above a cut that lets at most `rate` of the negatives pass."""
    allowed = int(round(rate * len(negatives), 9))
    return _caught(positives, np.sort(negatives)[::-1][allowed] if allowed < len(negatives) else -np.inf)


def completeness(positives: np.ndarray, unlabelled: np.ndarray, population: int) -> dict[str, float]:
    """By the length of a candidate list from `population` objects: the share of positives good enough for it.

    `unlabelled` are the scores of a held-out sample of that population. Lists too short for it to resolve
    are left out.
    """
    lengths = (step * 10**power for power in range(1, 10) for step in (1, 3))
    return {
        str(length): recall_at(positives, unlabelled, length / population)
        for length in lengths
        if population / max(len(unlabelled), 1) <= length < population
    }


def detection_scores(strange: np.ndarray, test: np.ndarray, val: np.ndarray) -> dict[str, float]:
    """Strange objects are the positives, against test objects. Thresholds come from validation objects."""
    scores, positive = np.r_[strange, test], np.arange(len(strange) + len(test)) < len(strange)
    above = [len(values) - np.searchsorted(np.sort(values), strange) for values in (strange, scores)]
    return {
        "auroc": auc(scores, positive, np.ones((1, len(scores)))).item(),
        "ap": float(np.mean(above[0] / above[1])),
        "caught_5": _caught(strange, np.quantile(val, 0.95)),
        "caught_1": _caught(strange, np.quantile(val, 0.99)),
    }


def youden_threshold(strange: np.ndarray, val: np.ndarray) -> float:
    """The cut with most hits less false alarms, halfway between two scores."""
    levels = np.unique(np.r_[strange, val])
    cuts = (levels[1:] + levels[:-1]) / 2 if len(levels) > 1 else levels
    below = [np.searchsorted(np.sort(values), cuts, "right") / len(values) for values in (val, strange)]
    return float(cuts[np.argmax(below[0] - below[1])])

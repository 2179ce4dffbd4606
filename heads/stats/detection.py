"""How well a score picks out one kind of object: a rare class, or objects that are out of distribution."""

import numpy as np

from heads.stats.metrics import auc

__all__ = ["completeness", "detection_scores", "recall_at", "youden_threshold"]

# 10, 30, 100, 300 and so on.
_LIST_LENGTHS = [digit * 10**power for power in range(1, 10) for digit in (1, 3)]


def recall_at(positives: np.ndarray, negatives: np.ndarray, rate: float) -> float:
    """Return the share of positives above the threshold that lets at most `rate` of the negatives pass."""
    # Rounding first keeps a product that should be whole from being lowered by its floating-point error.
    false_positives = int(round(rate * len(negatives), 9))
    if false_positives >= len(negatives):
        return _share_above(positives, -np.inf)
    descending = np.sort(negatives)[::-1]
    return _share_above(positives, descending[false_positives])


def completeness(positives: np.ndarray, unlabelled: np.ndarray, population: int) -> dict[str, float]:
    """Return, for several lengths of candidate list, the share of `positives` that would be on the list.

    The list is drawn from `population` objects, and `unlabelled` has the scores of a held-out sample of them.
    Lists that are too short for that sample to resolve are left out.
    """
    shortest = population / max(len(unlabelled), 1)
    return {
        str(length): recall_at(positives, unlabelled, length / population)
        for length in _LIST_LENGTHS
        if shortest <= length < population
    }


def detection_scores(ood: np.ndarray, test: np.ndarray, val: np.ndarray) -> dict[str, float]:
    """Return how well a score tells out-of-distribution objects from test objects, given its value for each.

    `auroc` and `ap` (average precision) need no threshold. `caught_5` and `caught_1` are the shares of `ood`
    above the thresholds that reject 5% and 1% of the validation objects.
    """
    scores = np.r_[ood, test]
    is_ood = np.arange(len(scores)) < len(ood)
    # Each out-of-distribution object's score serves as a threshold in turn.
    true_positives = len(ood) - np.searchsorted(np.sort(ood), ood)
    flagged = len(scores) - np.searchsorted(np.sort(scores), ood)
    return {
        "auroc": auc(scores, is_ood, np.ones((1, len(scores)))).item(),
        "ap": float(np.mean(true_positives / flagged)),
        "caught_5": _share_above(ood, np.quantile(val, 0.95)),
        "caught_1": _share_above(ood, np.quantile(val, 0.99)),
    }


def youden_threshold(ood: np.ndarray, val: np.ndarray) -> float:
    """Return the threshold that maximises Youden's J, the true-positive rate less the false-positive rate.

    The threshold lies halfway between two of the scores.
    """
    levels = np.unique(np.r_[ood, val])
    thresholds = (levels[1:] + levels[:-1]) / 2 if len(levels) > 1 else levels
    val_accepted = np.searchsorted(np.sort(val), thresholds, "right") / len(val)
    ood_accepted = np.searchsorted(np.sort(ood), thresholds, "right") / len(ood)
    return float(thresholds[np.argmax(val_accepted - ood_accepted)])


def _share_above(scores: np.ndarray, threshold: float) -> float:
    return float(np.mean(scores > threshold)) if len(scores) else np.nan

"""How well graders agree, from the counts of each object's grades."""

import numpy as np

__all__ = ["krippendorff_alpha", "pairwise_agreement"]


def _coincidences(counts: np.ndarray) -> np.ndarray:
    """Return how often each pair of grades was given to one object, where every grade counts once in all.

    `counts` has a row for each object, and a column for each grade.
    """
    counts = counts[counts.sum(axis=1) > 1]
    weighted = counts / (counts.sum(axis=1, keepdims=True) - 1)
    return weighted.T @ counts - np.diag(weighted.sum(axis=0))


def pairwise_agreement(counts: np.ndarray) -> float | None:
    """Return how often two graders of one object give the same grade, or None if no object has two."""
    pairs = _coincidences(counts)
    return float(np.trace(pairs) / pairs.sum()) if pairs.any() else None


def krippendorff_alpha(counts: np.ndarray, *, ordered: bool) -> float | None:
    """Return Krippendorff's alpha, which is 1 for full agreement and 0 for that of chance.

    If the grades are `ordered`, as the columns of `counts` then are, distant grades disagree more than
    neighbouring ones. The result is None if there is nothing to disagree about.
    """
    pairs = _coincidences(counts)
    totals = pairs.sum(axis=0)
    mid_ranks = totals.cumsum() - totals / 2
    distances = np.subtract.outer(mid_ranks, mid_ranks) ** 2 if ordered else 1 - np.eye(len(totals))
    expected = totals @ distances @ totals
    return float(1 - (totals.sum() - 1) * (pairs * distances).sum() / expected) if expected else None

"""How interesting a vector is, going by a few marks."""

from collections.abc import Callable

import numpy as np

from analysis.search.novelty_scores import NoveltyScorer
from store.indexes.exact import ExactIndex

__all__ = ["learn_interest"]

_STRENGTH = 10
# Interesting objects are rare, so the unmarked sample as a whole counts as this many marks of no.
_SAMPLE_WEIGHT = 10
_FLOOR = 0.1


def learn_interest(
    sample: np.ndarray, oddness: NoveltyScorer, marked: np.ndarray, yes: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """Log odds of a yes. Until there is one, novelty, which is lowered beside each no."""
    if not yes.any():
        dull = ExactIndex(marked)

        def novelty(vectors: np.ndarray) -> np.ndarray:
            scores = oddness(vectors).scores
            return (scores + np.column_stack([scores, dull.search(vectors, 1)[0]]).min(axis=1)) / 2

        return novelty
    from sklearn.linear_model import LogisticRegression

    # Half-way whitening, so that the few largest axes do not drown the rest.
    centre = sample.mean(axis=0)
    _, spreads, axes = np.linalg.svd((x := np.vstack([marked, sample]) - centre), full_matrices=False)
    turn = axes.T / (spreads**2 + _FLOOR * np.mean(spreads**2) + 1e-12) ** 0.25
    turn /= np.sqrt(np.mean(np.sum((x @ turn) ** 2, axis=1))) + 1e-12
    weights = np.r_[np.ones(len(marked)), np.full(len(sample), _SAMPLE_WEIGHT / len(sample))]
    model = LogisticRegression(C=_STRENGTH, max_iter=1000)
    model.fit(x @ turn, np.r_[yes, np.zeros(len(sample), bool)], sample_weight=weights)
    direction = (turn @ model.coef_[0]).astype(np.float32)
    return lambda vectors: (vectors - centre) @ direction + np.float32(model.intercept_[0])

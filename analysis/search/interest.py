"""Learning from a few yes and no marks how interesting each vector is."""

from collections.abc import Callable

import numpy as np

from analysis.search.novelty_scores import NoveltyScorer
from store.indexes.exact import ExactIndex

__all__ = ["learn_interest"]

# scikit-learn's C, the inverse strength of the regularisation.
_INVERSE_REGULARISATION = 10
# Interesting objects are rare, so the unmarked sample as a whole counts as this many marks of no.
_SAMPLE_WEIGHT = 10
# This share of the mean variance is added along each axis, so that whitening does not amplify noise.
_VARIANCE_FLOOR = 0.1
_EPSILON = 1e-12


def learn_interest(
    sample: np.ndarray, novelty_scorer: NoveltyScorer, marked: np.ndarray, is_yes: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that scores vectors by how interesting they are.

    `marked` holds the vectors of the marked objects, `is_yes` their marks, and `sample` some vectors of the
    whole store. The score is the log odds of a yes. Until there is a yes, it is based on novelty.
    """
    if is_yes.any():
        return _log_odds_of_yes(sample, marked, is_yes)
    return _novelty_away_from(marked, novelty_scorer)


def _novelty_away_from(
    marked_no: np.ndarray, novelty_scorer: NoveltyScorer
) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that gives novelty, lowered by up to a half near an object that is marked no."""
    index = ExactIndex(marked_no)

    def score(vectors: np.ndarray) -> np.ndarray:
        novelty = novelty_scorer(vectors).scores
        distance_to_no, _ = index.search(vectors, 1)  # This has no column if nothing is marked.
        capped = np.column_stack([novelty, distance_to_no]).min(axis=1)
        return (novelty + capped) / 2

    return score


def _log_odds_of_yes(
    sample: np.ndarray, marked: np.ndarray, is_yes: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """Fit a logistic regression of yes against no and the unmarked sample, and return its logit function."""
    from sklearn.linear_model import LogisticRegression

    centre = sample.mean(axis=0)
    centred = np.vstack([marked, sample]) - centre
    whitening = _half_whitening(centred)
    targets = np.r_[is_yes, np.zeros(len(sample), bool)]
    weights = np.r_[np.ones(len(marked)), np.full(len(sample), _SAMPLE_WEIGHT / len(sample))]
    model = LogisticRegression(C=_INVERSE_REGULARISATION, max_iter=1000)
    model.fit(centred @ whitening, targets, sample_weight=weights)
    direction = (whitening @ model.coef_[0]).astype(np.float32)
    return lambda vectors: (vectors - centre) @ direction + np.float32(model.intercept_[0])


def _half_whitening(centred: np.ndarray) -> np.ndarray:
    """Return a matrix that whitens half-way, so that the few largest principal axes do not drown the rest.

    Each axis is divided by the fourth root of its variance. The transformed vectors have an RMS length of 1.
    """
    _, singular_values, axes = np.linalg.svd(centred, full_matrices=False)
    variances = singular_values**2
    matrix = axes.T / (variances + _VARIANCE_FLOOR * np.mean(variances) + _EPSILON) ** 0.25
    matrix /= np.sqrt(np.mean(np.sum((centred @ matrix) ** 2, axis=1))) + _EPSILON
    return matrix

"""Learning from a few marks and grades how interesting each vector is."""

from collections.abc import Callable

import numpy as np

from analysis.search.novelty_scores import NoveltyScorer
from analysis.search.whitening import half_whitening
from store.indexes.exact import ExactIndex

__all__ = ["learn_interest"]

# scikit-learn's C, the inverse strength of the regularisation.
_INVERSE_REGULARISATION = 10
# Interesting objects are rare, so the unmarked sample as a whole counts as this many marks of no.
_SAMPLE_WEIGHT = 10


def learn_interest(
    sample: np.ndarray, novelty_scorer: NoveltyScorer, marked: np.ndarray, interest: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that scores vectors by how interesting they are.

    `marked` holds the vectors of the marked objects, and `sample` some vectors of the whole store. `interest`
    is 0 for each no, and more for a grade or a yes. The score is the log odds of the highest interest so far.
    While that is 0, it is based on novelty.
    """
    if interest.any():
        return _log_odds_of_yes(sample, marked, interest / interest.max())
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
    sample: np.ndarray, marked: np.ndarray, share_of_yes: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """Fit a logistic regression of yes against no and the unmarked sample, and return its logit function.

    A marked object counts as its `share_of_yes` of a yes, and as the rest of a no.
    """
    from sklearn.linear_model import LogisticRegression

    centre = sample.mean(axis=0)
    centred = np.vstack([marked, sample]) - centre
    whitening = half_whitening(centred)
    whitened = centred @ whitening
    as_yes_then_as_no = np.vstack([whitened[: len(marked)], whitened])
    targets = np.arange(len(as_yes_then_as_no)) < len(marked)
    weights = np.r_[share_of_yes, 1 - share_of_yes, np.full(len(sample), _SAMPLE_WEIGHT / len(sample))]
    model = LogisticRegression(C=_INVERSE_REGULARISATION, max_iter=1000)
    model.fit(as_yes_then_as_no, targets, sample_weight=weights)
    direction = (whitening @ model.coef_[0]).astype(np.float32)
    return lambda vectors: (vectors - centre) @ direction + np.float32(model.intercept_[0])

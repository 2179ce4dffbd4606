"""Scores of how unlike a sample each vector is, and its nearest ordinary neighbours there."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from analysis.search.clumps import copy_radius, without_copies
from store.indexes.exact import ExactIndex

__all__ = ["METHODS", "NoveltyScorer", "NoveltyScores"]

METHODS = ("knn", "mahalanobis", "isolation-forest")

_ORDINARY_SHARE = 0.9
_NAMED = 3
# A repeat is this much nearer to an object than either is to anything ordinary.
_REPEAT_SHARE = 0.25


@dataclass(frozen=True)
class NoveltyScores:
    """`neighbours` are rows of the sample's store, and `gaps` the distances to the first of them.

    Within its `radii`, another object repeats this one.
    """

    scores: np.ndarray
    neighbours: np.ndarray
    gaps: np.ndarray
    radii: np.ndarray


class NoveltyScorer:
    """Copies in the sample count once, so that an artefact cannot hide among its own.

    With `own`, the vectors to be scored come from the sample's store, and none is its own neighbour.
    """

    def __init__(self, rows: np.ndarray, sample: np.ndarray, method: str, k: int, *, own: bool) -> None:
        self.radius, self._k, self._own = copy_radius(sample), k, own
        kept, reach = without_copies(sample, self.radius, k)
        rows, sample = rows[kept], sample[kept]
        self._score = None if method == "knn" else _fitted(method, sample)
        usual = (
            self._score(sample) if self._score else ExactIndex(sample).search(sample, k + 1)[0].mean(axis=1)
        )
        ordinary = usual <= np.quantile(usual, _ORDINARY_SHARE)
        self._reaches = reach[ordinary], reach[~ordinary]
        self._rows, self._ordinary, self._odd = (
            rows[ordinary],
            ExactIndex(sample[ordinary]),
            ExactIndex(sample[~ordinary]),
        )

    def __call__(self, vectors: np.ndarray) -> NoveltyScores:
        distances, places = self._ordinary.search(vectors, max(self._k, _NAMED) + 1)
        odd, odd_places = self._odd.search(vectors, self._k + 1)
        reaches = self._reaches[0][places[:, :1]], self._reaches[1][odd_places[:, :1]]
        inside = distances[:, :1] < reaches[0], odd[:, :1] < reaches[1]
        gaps, neighbours = (
            self._others(inside[0], found, _NAMED) for found in (distances, self._rows[places])
        )
        radii = np.hstack([_REPEAT_SHARE * gaps[:, :1], reaches[1] * inside[1]]).max(axis=1)
        if self._score:
            scores = self._score(vectors).astype(np.float32)
        else:
            every, covered = (
                np.sort(np.hstack([distances, odd]), axis=1),
                inside[0] | inside[1].any(axis=1, keepdims=True),
            )
            scores = self._others(covered, every, self._k).mean(axis=1)
        return NoveltyScores(scores, neighbours, gaps[:, 0], radii)

    def _others(self, covered: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
        """The first `count` of `values`, past the object itself or the copy that stands for it."""
        if not self._own or values.shape[1] == 1:
            return values[:, :count]
        return np.where(covered, values[:, 1:], values[:, :-1])[:, :count]


def _fitted(method: str, sample: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    if method == "mahalanobis":
        from heads.stats.out_of_distribution import OodReference

        return OodReference.of(sample, np.zeros(len(sample), int)).mahalanobis
    from sklearn.ensemble import IsolationForest

    forest = IsolationForest(n_estimators=200, random_state=0).fit(sample)
    return lambda vectors: -forest.score_samples(vectors)

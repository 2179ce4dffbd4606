"""Scores of how unlike a sample each vector is, and its nearest ordinary neighbours there."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from store.neighbours import ExactIndex

__all__ = ["METHODS", "Oddness", "Scored", "copy_radius"]

METHODS = ("knn", "mahalanobis", "isolation-forest")

# Copies lie within this share of the usual distance to a nearest neighbour.
_COPY_SHARE, _ROUNDING = 1 / 3, 1e-5
_ORDINARY_SHARE = 0.9
_NAMED = 3
_BLOCK = 1024


def copy_radius(sample: np.ndarray) -> float:
    """The cosine distance under which two vectors count as copies of one thing."""
    distinct = sample[_firsts(sample, _ROUNDING)]
    nearest = ExactIndex(distinct).search(distinct[:: len(distinct) // 2000 + 1], 2)[0][:, -1]
    return max(_COPY_SHARE * float(np.median(nearest)), _ROUNDING)


def _firsts(vectors: np.ndarray, radius: float) -> np.ndarray:
    """Which have no earlier one within `radius`."""
    first = np.ones(len(vectors), bool)
    for start in range(0, len(vectors), _BLOCK):
        near = vectors[start : start + _BLOCK] @ vectors[: start + _BLOCK].T > 1 - radius
        first[start : start + _BLOCK] = ~np.tril(near, start - 1).any(axis=1)
    return first


@dataclass(frozen=True)
class Scored:
    """`neighbours` are rows of the sample's store, and `gaps` the distances to the first of them."""

    scores: np.ndarray
    neighbours: np.ndarray
    gaps: np.ndarray


class Oddness:
    """Copies in the sample count once, so that an artefact cannot hide among its own.

    With `own`, the vectors to be scored come from the sample's store, and none is its own neighbour.
    """

    def __init__(self, rows: np.ndarray, sample: np.ndarray, method: str, k: int, *, own: bool) -> None:
        self.radius, self._k, self._own = copy_radius(sample), k, own
        kept = _firsts(sample, self.radius)
        rows, sample = rows[kept], sample[kept]
        self._score = None if method == "knn" else _fitted(method, sample)
        usual = (
            self._score(sample) if self._score else ExactIndex(sample).search(sample, k + 1)[0].mean(axis=1)
        )
        ordinary = usual <= np.quantile(usual, _ORDINARY_SHARE)
        self._rows, self._ordinary, self._odd = (
            rows[ordinary],
            ExactIndex(sample[ordinary]),
            ExactIndex(sample[~ordinary]),
        )

    def __call__(self, vectors: np.ndarray) -> Scored:
        distances, places = self._ordinary.search(vectors, max(self._k, _NAMED) + 1)
        gaps, neighbours = (
            self._others(distances, values, _NAMED) for values in (distances, self._rows[places])
        )
        if self._score:
            return Scored(self._score(vectors).astype(np.float32), neighbours, gaps[:, 0])
        distances = np.sort(np.hstack([distances, self._odd.search(vectors, self._k + 1)[0]]), axis=1)
        return Scored(self._others(distances, distances, self._k).mean(axis=1), neighbours, gaps[:, 0])

    def _others(self, distances: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
        """The first `count` of `values`, past the object itself or the copy that stands for it."""
        if not self._own or values.shape[1] == 1:
            return values[:, :count]
        return np.where(distances[:, :1] < self.radius, values[:, 1:], values[:, :-1])[:, :count]


def _fitted(method: str, sample: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    if method == "mahalanobis":
        from heads.rejection import Reference

        return Reference.of(sample, np.zeros(len(sample), int)).mahalanobis
    from sklearn.ensemble import IsolationForest

    forest = IsolationForest(n_estimators=200, random_state=0).fit(sample)
    return lambda vectors: -forest.score_samples(vectors)

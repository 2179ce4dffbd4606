"""Scoring how unlike a comparison sample each vector is, and finding its nearest ordinary neighbours."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from analysis.search.exact_search import exact_index
from analysis.search.near_copies import copy_radius, without_copies

__all__ = ["METHODS", "NoveltyScorer", "NoveltyScores"]

METHODS = ("knn", "mahalanobis", "isolation-forest")

# This share of the sample, the least novel, is "ordinary". The rest are its outliers.
_ORDINARY_SHARE = 0.9
_NEIGHBOURS_LISTED = 3
# A repeat of an object lies within this share of the distance from either to anything ordinary.
_REPEAT_SHARE = 0.25


@dataclass(frozen=True)
class NoveltyScores:
    """The novelty of some vectors, with one entry for each.

    Attributes
    ----------
    scores : numpy.ndarray
        The novelty scores. Higher is more unusual.
    neighbours : numpy.ndarray
        The nearest ordinary objects, nearest first, as rows of the sample's store.
    to_ordinary : numpy.ndarray
        The cosine distance to the first of those neighbours.
    repeat_radii : numpy.ndarray
        The cosine distance within which another object counts as a repeat of this one.
    """

    scores: np.ndarray
    neighbours: np.ndarray
    to_ordinary: np.ndarray
    repeat_radii: np.ndarray


class NoveltyScorer:
    """Scores vectors against a comparison sample, in which near copies count once.

    Parameters
    ----------
    rows : numpy.ndarray
        The sample's rows in its store.
    sample : numpy.ndarray
        The sample's unit vectors.
    method : str
        One of `METHODS`.
    k : int
        How many neighbours the knn score averages over.
    same_store : bool
        Whether the vectors to be scored come from the sample's store. If so, none is its own neighbour.
    objects : int, default 0
        About how many vectors will be scored, which decides how their neighbours are searched for.
    """

    def __init__(
        self, rows: np.ndarray, sample: np.ndarray, method: str, k: int, *, same_store: bool, objects: int = 0
    ) -> None:
        self.copy_radius = copy_radius(sample)
        self._k = k
        self._same_store = same_store
        kept, cover_radii = without_copies(sample, self.copy_radius, k)
        rows = rows[kept]
        sample = sample[kept]

        self._detector = None if method == "knn" else _fit_detector(method, sample)
        if self._detector:
            sample_scores = self._detector(sample)
        else:
            distances, _ = exact_index(sample, len(sample)).search(sample, k + 1)
            sample_scores = distances.mean(axis=1)
        is_ordinary = sample_scores <= np.quantile(sample_scores, _ORDINARY_SHARE)

        self._ordinary_rows = rows[is_ordinary]
        self._ordinary_index = exact_index(sample[is_ordinary], objects)
        self._ordinary_cover_radii = cover_radii[is_ordinary]
        self._outlier_index = exact_index(sample[~is_ordinary], objects)
        self._outlier_cover_radii = cover_radii[~is_ordinary]

    def __call__(self, vectors: np.ndarray) -> NoveltyScores:
        # One more neighbour is fetched than is needed, because the nearest may be the object itself.
        wanted = max(self._k, _NEIGHBOURS_LISTED)
        ordinary_distances, ordinary = self._ordinary_index.search(vectors, wanted + 1)
        outlier_distances, outliers = self._outlier_index.search(vectors, self._k + 1)

        # A vector is "covered" if its nearest match in the sample is itself, or a copy that stands for it.
        covered_by_ordinary = ordinary_distances[:, :1] < self._ordinary_cover_radii[ordinary[:, :1]]
        outlier_radii = self._outlier_cover_radii[outliers[:, :1]]
        covered_by_outlier = outlier_distances[:, :1] < outlier_radii

        to_ordinary = self._without_self(ordinary_distances, covered_by_ordinary, _NEIGHBOURS_LISTED)
        neighbours = self._without_self(
            self._ordinary_rows[ordinary], covered_by_ordinary, _NEIGHBOURS_LISTED
        )
        # The members of a clump of outliers repeat each other as far as its centre covers them.
        clump_radii = outlier_radii * covered_by_outlier
        repeat_radii = np.hstack([_REPEAT_SHARE * to_ordinary[:, :1], clump_radii]).max(axis=1)

        if self._detector:
            scores = self._detector(vectors).astype(np.float32)
        else:
            distances = np.sort(np.hstack([ordinary_distances, outlier_distances]), axis=1)
            # `any` also copes with a sample without outliers, for which there is no column.
            covered = covered_by_ordinary | covered_by_outlier.any(axis=1, keepdims=True)
            scores = self._without_self(distances, covered, self._k).mean(axis=1)
        return NoveltyScores(scores, neighbours, to_ordinary[:, 0], repeat_radii)

    def _without_self(self, by_neighbour: np.ndarray, covered: np.ndarray, count: int) -> np.ndarray:
        """Return the first `count` values of each row, skipping the nearest neighbour where `covered`."""
        if not self._same_store or by_neighbour.shape[1] == 1:
            return by_neighbour[:, :count]
        return np.where(covered, by_neighbour[:, 1:], by_neighbour[:, :-1])[:, :count]


def _fit_detector(method: str, sample: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Fit a Mahalanobis distance or an isolation forest to the sample, and return its scoring function."""
    if method == "mahalanobis":
        from heads.stats.out_of_distribution import OodReference

        one_class = np.zeros(len(sample), int)
        return OodReference.of(sample, one_class).mahalanobis
    from sklearn.ensemble import IsolationForest

    forest = IsolationForest(n_estimators=200, random_state=0).fit(sample)
    return lambda vectors: -forest.score_samples(vectors)

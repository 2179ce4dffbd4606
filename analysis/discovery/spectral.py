"""Spectral clustering of unit vectors, with a choice of the number of clusters."""

import warnings
from functools import reduce
from operator import add

import numpy as np
from scipy import sparse

from store.features.search_vector import unit_length
from store.indexes.exact import ExactIndex

__all__ = ["spectral_clusters"]

_NEIGHBOURS = 10
# The neighbours are chosen among this many times as many of the nearest vectors.
_CANDIDATES_PER_NEIGHBOUR = 10
_MOST_CLUSTERS_CHOSEN = 30
_SPARE_EIGENVECTORS = 20
_POWER_ITERATIONS = 100
# Faster modes get less weight. The one that parts the last cluster has about this share of the slowest's.
_LAST_WEIGHT = 0.5
_LEAST_SPREAD = 0.01
# Clusters are plainly apart if a further one is this many times as costly to cut off as the last was.
_CLEAR_GAP = 5
_LEAST_CUT = 1e-4
# A gap does not count if one cluster would have more of the objects than this. The others may be artefacts.
_LARGEST_SHARE = 0.8


def spectral_clusters(versions: list[np.ndarray], count: int | None) -> np.ndarray:
    """Return each object's cluster, as a number from 0. There are `count` clusters, or fewer among copies.

    `versions` are the objects' vectors in one or more metrics, whose links between neighbours are added up.
    Without a `count`, it is the number of plainly separate clusters if there are any. Otherwise it is the one
    that gives the highest modularity: most links between neighbours inside clusters, beyond those of chance.
    """
    size = len(versions[0])
    graph = reduce(add, map(_neighbour_graph, versions))
    most = count or min(_MOST_CLUSTERS_CHOSEN, max(size // 2, 2))
    diffusion = _Diffusion(graph, most + _SPARE_EIGENVECTORS)
    if count is not None:
        return diffusion.clusters(count, starts=10)

    cuts = np.maximum(1 - diffusion.eigenvalues[: most + 1], _LEAST_CUT)
    counts_before_gaps = 2 + np.flatnonzero(cuts[2:] >= _CLEAR_GAP * cuts[1:-1])
    if len(counts_before_gaps):
        clusters = diffusion.clusters(int(counts_before_gaps[-1]), starts=10)
        if np.bincount(clusters).max() <= _LARGEST_SHARE * size:
            return clusters
    best = max(range(2, most + 1), key=lambda tried: _modularity(graph, diffusion.clusters(tried, starts=2)))
    return diffusion.clusters(best, starts=10)


def _neighbour_graph(vectors: np.ndarray) -> sparse.csr_array:
    """Return symmetric links between each vector and its nearest neighbours.

    In many dimensions, a few hubs are near to everything, and would tie all clusters together. So each
    distance is lengthened by how crowded the neighbour's own surroundings are (local scaling, or CSLS).
    """
    size = len(vectors)
    neighbours = min(_NEIGHBOURS, max(size // 5, 1))
    distances, indices = ExactIndex(vectors).search(vectors, neighbours * _CANDIDATES_PER_NEIGHBOUR)
    spacing = distances[:, 1 : neighbours + 1].mean(axis=1)
    scaled = np.where(indices == np.arange(size)[:, None], np.inf, distances - spacing[indices] / 2)
    chosen = np.take_along_axis(indices, scaled.argsort(axis=1, kind="stable")[:, :neighbours], axis=1)
    ends = (np.arange(size).repeat(neighbours), chosen.ravel())
    links = sparse.csr_array((np.ones(chosen.size), ends), shape=(size, size))
    return links + links.T


class _Diffusion:
    """The slowest modes of a random walk on a graph, along which k-means finds its clusters."""

    def __init__(self, graph: sparse.csr_array, modes: int) -> None:
        from sklearn.utils.extmath import randomized_svd

        root_degrees = np.sqrt(graph.sum(axis=1))
        scaling = sparse.diags_array(1 / root_degrees)
        # The shift makes all eigenvalues positive. Unlike ARPACK, this solver finds every repeated one.
        shifted = (scaling @ graph @ scaling + sparse.eye_array(graph.shape[0])).tocsr() / 2
        vectors, values, _ = randomized_svd(shifted, modes, n_iter=_POWER_ITERATIONS, random_state=0)
        steady_state = root_degrees / np.linalg.norm(root_degrees)
        self._modes = vectors - np.outer(steady_state, steady_state @ vectors)
        self.eigenvalues = 2 * values - 1

    def clusters(self, count: int, starts: int) -> np.ndarray:
        """Return each node's cluster, from the best of several `starts` of k-means."""
        from sklearn.cluster import KMeans
        from sklearn.exceptions import ConvergenceWarning

        first, last = self.eigenvalues[[1, min(count, len(self.eigenvalues) - 1)]]
        weights = _LAST_WEIGHT ** ((first - self.eigenvalues).clip(min=0) / max(first - last, _LEAST_SPREAD))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # It is about copies.
            return KMeans(count, n_init=starts, random_state=0).fit_predict(
                unit_length(self._modes * weights)
            )


def _modularity(graph: sparse.csr_array, clusters: np.ndarray) -> float:
    """Return the share of the links that stay inside a cluster, less the share that chance would give."""
    links = graph.tocoo()
    inside = links.data[clusters[links.row] == clusters[links.col]].sum()
    shares = np.bincount(clusters, graph.sum(axis=1)) / links.data.sum()
    return float(inside / links.data.sum() - shares @ shares)

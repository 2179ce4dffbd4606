"""Linking each object to its copies, without comparing every pair."""

import math
from collections.abc import Callable

import numpy as np

from store.indexes.exact import ExactIndex, load_faiss
from store.objects.groups import components

__all__ = ["Neighbours", "link_copies"]

_NEIGHBOURS = 5
# Up to this many objects, every pair of descriptors is compared.
_MOST_FOR_EXACT_SEARCH = 10_000
_LISTS_READ = 4
_SAMPLE_PER_LIST = 40
_ROWS_PER_BLOCK = 65_536


class Neighbours:
    """A search among `descriptors` of unit length. With many of them it is approximate."""

    def __init__(self, descriptors: np.ndarray) -> None:
        self.descriptors = descriptors
        self._exact = ExactIndex(descriptors) if len(descriptors) <= _MOST_FOR_EXACT_SEARCH else None
        if self._exact is not None:
            return
        faiss = load_faiss()
        lists = 2 * math.isqrt(len(descriptors))
        self._index = faiss.index_factory(descriptors.shape[1], f"IVF{lists},SQfp16")
        self._index.nprobe = _LISTS_READ
        self._index.cp.min_points_per_centroid = 1
        self._index.train(
            descriptors[:: len(descriptors) // (lists * _SAMPLE_PER_LIST) + 1].astype(np.float32)
        )
        for start in range(0, len(descriptors), _ROWS_PER_BLOCK):
            self._index.add(descriptors[start : start + _ROWS_PER_BLOCK].astype(np.float32))

    def search(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each query's cosine distances to its `k` nearest, and their indices. −1 stands for none."""
        if self._exact is not None:
            return self._exact.search(queries, k)
        squared_distances, indices = self._index.search(queries.astype(np.float32), k)
        return squared_distances / 2, indices


def link_copies(
    index: Neighbours, radius: float, confirm: Callable[[np.ndarray], np.ndarray] | None = None
) -> np.ndarray:
    """Return pairs of indices that link the copies among some objects, with the lower index first.

    Candidates are neighbours in the `index` that lie within the cosine distance `radius`. If there is a
    function to `confirm` them, it takes pairs and returns a mask of those that are copies.
    """
    descriptors = index.descriptors
    links = np.empty((0, 2), np.int64)
    searched = np.arange(len(descriptors))
    while True:
        pairs = searched[_close_pairs(index, radius)]
        if confirm is not None and len(pairs):
            pairs = pairs[confirm(pairs)]
        links = np.vstack([links, pairs])
        # Copies can fill each other's lists of neighbours. If so, search again with one of each group.
        if not len(pairs) or np.bincount(components(len(descriptors), pairs)).max() <= _NEIGHBOURS:
            return links
        _, searched = np.unique(components(len(descriptors), links), return_index=True)
        searched.sort()
        index = Neighbours(descriptors[searched])


def _close_pairs(index: Neighbours, radius: float) -> np.ndarray:
    """Pair each descriptor with those of its nearest few that lie within `radius`."""
    descriptors = index.descriptors
    pairs = []
    for start in range(0, len(descriptors), _ROWS_PER_BLOCK):
        distances, neighbours = index.search(descriptors[start : start + _ROWS_PER_BLOCK], _NEIGHBOURS + 1)
        queries, ranks = np.nonzero((distances <= radius) & (neighbours >= 0))
        pairs.append(np.column_stack([start + queries, neighbours[queries, ranks]]))
    ordered = np.sort(np.vstack(pairs), axis=1)
    return np.unique(ordered[ordered[:, 0] != ordered[:, 1]], axis=0)

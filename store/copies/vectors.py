"""Deciding which vectors are so nearly equal that they stand for copies of one object."""

from collections.abc import Callable

import numpy as np

from store.copies.linking import Neighbours, link_copies
from store.features.search_vector import unit_length

__all__ = ["QUERIES_FOR_RADIUS", "near_copy_radius", "vector_copies"]

QUERIES_FOR_RADIUS = 1000
"""How many vectors are enough to measure the usual distance between neighbours."""

# Copies lie within this share of the usual distance to a neighbour.
_COPY_SHARE = 0.03
# That distance is measured to a neighbour this far down the list, because the nearest may all be copies.
# If that one is itself a copy by the measure of a much further one, the further one is used.
_RANKS = (20, 320)

Search = Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray]]


def near_copy_radius(search: Search, queries: np.ndarray, count: int) -> float:
    """Return the cosine distance within which two of `count` vectors are copies.

    `search` gives the distances and indices of the nearest among them, and `queries` are a sample of them.
    """
    ranks = [max(1, min(rank, count // 4)) for rank in _RANKS]
    distances, indices = search(queries, ranks[-1] + 1)
    furthest = np.maximum.accumulate(np.where(indices >= 0, distances, 0), axis=1)
    near, far = (float(np.median(furthest[:, : rank + 1][:, -1])) for rank in ranks)
    return _COPY_SHARE * (far if near < _COPY_SHARE * far else near)


def vector_copies(vectors: np.ndarray) -> np.ndarray:
    """Return pairs of indices that link the nearly equal ones among some vectors."""
    unit_vectors = unit_length(vectors)
    queries = unit_vectors[:: len(vectors) // QUERIES_FOR_RADIUS + 1]
    index = Neighbours(unit_vectors)
    return link_copies(index, near_copy_radius(index.search, queries, len(vectors)))

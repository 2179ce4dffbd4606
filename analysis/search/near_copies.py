"""Removing near copies from the sample that novelty is measured against.

Many copies of one artefact would be each other's nearest neighbours, and so would all look ordinary.
"""

import numpy as np

from analysis.search.exact_search import exact_index
from store.indexes.exact import ExactIndex

__all__ = ["copy_radius", "without_copies"]

# Copies lie within this share of the median distance to a nearest neighbour.
_COPY_SHARE = 1 / 3
# That median is estimated from at most this many vectors.
_MOST_QUERIES = 2000
# Smaller cosine distances are rounding error.
_ROUNDING = 1e-5
_ROWS_PER_BLOCK = 1024

# A clump's members lie within this share of the distance from its centre to the nearest outside object.
_CLUMP_SHARE = 1 / 3
# The centre then stands for everything within this share of the same distance.
_COVERED_SHARE = 0.6
# A larger clump, in objects or as a share of the sample, is an ordinary kind of object.
_LARGEST_CLUMP = 256
_LARGEST_CLUMP_SHARE = 0.1
# If more of the sample than this lies in clumps, they are its normal structure and all are kept.
_MOST_IN_CLUMPS = 0.25


def copy_radius(sample: np.ndarray) -> float:
    """Return the cosine distance under which two vectors count as copies of one object."""
    distinct = sample[_first_occurrences(sample, _ROUNDING)]
    queries = distinct[:: len(distinct) // _MOST_QUERIES + 1]
    distances, _ = ExactIndex(distinct).search(queries, 2)  # The first match is the query itself.
    return max(_COPY_SHARE * float(np.median(distances[:, -1])), _ROUNDING)


def without_copies(sample: np.ndarray, radius: float, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the vectors to keep, and the radius within which each stands for its copies.

    Of the vectors within `radius` of each other, the first is kept. Copies of a faint picture can differ as
    much as galaxies do, but they form a clump with a wide gap around it. Such a clump is replaced by its
    centre if it has more than `k` members, which is enough to fool a search for `k` neighbours.
    """
    keep = _first_occurrences(sample, radius)
    cover_radii = np.full(len(sample), radius, np.float32)
    largest = min(_LARGEST_CLUMP, int(_LARGEST_CLUMP_SHARE * len(sample)))
    if largest > k:
        in_clump, gap_by_centre = _find_clumps(sample, k, largest)
        if in_clump.mean() <= _MOST_IN_CLUMPS:
            keep &= ~in_clump
            for centre, gap in gap_by_centre.items():
                keep[centre] = True
                cover_radii[centre] = max(_COVERED_SHARE * gap, radius)
    return np.flatnonzero(keep), cover_radii[keep]


def _find_clumps(sample: np.ndarray, k: int, largest: int) -> tuple[np.ndarray, dict[int, float]]:
    """Find the isolated clumps that have more than `k` and at most `largest` members.

    Return a mask of their members, and each centre's distance to the nearest object outside its clump.
    """
    distances, neighbours = exact_index(sample, len(sample)).search(sample, largest + 1)
    # A clump ends where the distance jumps most from one neighbour to the next.
    ratios = (distances[:, k:-1] + _ROUNDING) / (distances[:, k + 1 :] + _ROUNDING)
    sizes = k + 1 + ratios.argmin(axis=1)
    ratio_at_edge = ratios.min(axis=1)
    centres = np.flatnonzero(ratio_at_edge < _CLUMP_SHARE)
    largest_then_tightest = np.lexsort((ratio_at_edge[centres], -sizes[centres]))

    in_clump = np.zeros(len(sample), bool)
    gap_by_centre = {}
    for centre in centres[largest_then_tightest]:
        if not in_clump[centre]:
            in_clump[neighbours[centre, : sizes[centre]]] = True
            gap_by_centre[centre] = distances[centre, sizes[centre]]
    return in_clump, gap_by_centre


def _first_occurrences(vectors: np.ndarray, radius: float) -> np.ndarray:
    """Return a mask of the vectors that have no earlier vector within `radius`."""
    is_first = np.ones(len(vectors), bool)
    for start in range(0, len(vectors), _ROWS_PER_BLOCK):
        stop = start + _ROWS_PER_BLOCK
        is_near = vectors[start:stop] @ vectors[:stop].T > 1 - radius
        is_first[start:stop] = ~np.tril(is_near, start - 1).any(axis=1)
    return is_first

"""Copies in a sample, which must count once if an artefact is not to hide among its own."""

import numpy as np

from store.indexes.exact import ExactIndex

__all__ = ["copy_radius", "without_copies"]

# Copies lie within this share of the usual distance to a nearest neighbour.
_COPY_SHARE, _ROUNDING = 1 / 3, 1e-5
_BLOCK = 1024
# A clump's members lie within the first share of the distance from its centre to anything else. It reaches
# as far as the second.
_CLUMP_SHARE, _REACH_SHARE = 1 / 3, 0.6
_LARGEST_CLUMP, _LARGEST_SHARE, _MOST_IN_CLUMPS = 256, 0.1, 0.25


def copy_radius(sample: np.ndarray) -> float:
    """The cosine distance under which two vectors count as copies of one thing."""
    distinct = sample[_firsts(sample, _ROUNDING)]
    nearest = ExactIndex(distinct).search(distinct[:: len(distinct) // 2000 + 1], 2)[0][:, -1]
    return max(_COPY_SHARE * float(np.median(nearest)), _ROUNDING)


def without_copies(sample: np.ndarray, radius: float, fewest: int) -> tuple[np.ndarray, np.ndarray]:
    """The places that are kept, and the distance within which each stands for others.

    Copies of a faint picture can differ as much as galaxies do, but form a clump with a gulf around it.
    One of over `fewest` is left to its centre, unless such clumps are the rule.
    """
    kept, reach = _firsts(sample, radius), np.full(len(sample), radius, np.float32)
    largest = min(_LARGEST_CLUMP, int(_LARGEST_SHARE * len(sample)))
    if largest <= fewest:
        return np.flatnonzero(kept), reach[kept]
    distances, places = ExactIndex(sample).search(sample, largest + 1)
    ratios = (distances[:, fewest:-1] + _ROUNDING) / (distances[:, fewest + 1 :] + _ROUNDING)
    sizes = fewest + 1 + ratios.argmin(axis=1)
    centres = np.flatnonzero(ratios.min(axis=1) < _CLUMP_SHARE)
    clumped, gulfs = np.zeros(len(sample), bool), {}
    for centre in centres[np.lexsort((ratios.min(axis=1)[centres], -sizes[centres]))]:
        if not clumped[centre]:
            clumped[places[centre, : sizes[centre]]], gulfs[centre] = True, distances[centre, sizes[centre]]
    if clumped.mean() <= _MOST_IN_CLUMPS:
        kept &= ~clumped
        for centre, gulf in gulfs.items():
            kept[centre], reach[centre] = True, max(_REACH_SHARE * gulf, radius)
    return np.flatnonzero(kept), reach[kept]


def _firsts(vectors: np.ndarray, radius: float) -> np.ndarray:
    """Which have no earlier one within `radius`."""
    first = np.ones(len(vectors), bool)
    for start in range(0, len(vectors), _BLOCK):
        near = vectors[start : start + _BLOCK] @ vectors[: start + _BLOCK].T > 1 - radius
        first[start : start + _BLOCK] = ~np.tril(near, start - 1).any(axis=1)
    return first

"""A top list without repeats, and the groups in it that may be new kinds of object."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from analysis.search.space import SearchSpace

__all__ = ["Shortlist", "groups_of", "shortlist"]

_READ_AT_ONCE = 5000
_FEWEST_IN_GROUP = 3


@dataclass(frozen=True)
class Shortlist:
    """`places` in the ranking, and their `vectors`. `repeats` has the place that each repeats, or −1."""

    places: np.ndarray
    vectors: np.ndarray
    repeats: np.ndarray


def shortlist(
    space: SearchSpace, rows: np.ndarray, radii: Callable[[np.ndarray, np.ndarray], np.ndarray], length: int
) -> Shortlist:
    """Go down `rows`, skipping each that is nearer to a listed one than the radius of either.

    `radii` gives those of some places, from them and their vectors.
    """
    length = min(length, len(rows))
    places, listed = np.zeros(length, int), np.zeros((length, space.definition.width), np.float32)
    repeats, reaches, count = np.full(len(rows), -1, np.int32), np.zeros(length), 0
    for start in range(0, len(rows), step := max(_READ_AT_ONCE, 2 * length, len(rows) // 100)):
        found, vectors = space.read(part := rows[start : start + step])
        read = start + np.flatnonzero(np.isin(part, found))
        for place, vector, radius in zip(read, vectors, radii(read, vectors), strict=True):
            near = 1 - listed[:count] @ vector < np.minimum(reaches[:count], radius)
            if near.any():
                repeats[place] = places[near.argmax()]
            elif count < length:
                places[count], listed[count], reaches[count], count = place, vector, radius, count + 1
        if count == length:
            break
    return Shortlist(places[:count], listed[:count], repeats)


def groups_of(vectors: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Number from 1 the sets that are nearer to each other than to anything ordinary. Others get 0.

    `gaps` are the distances to the nearest ordinary objects.
    """
    from scipy.cluster.hierarchy import fcluster, linkage

    groups = np.zeros(len(vectors), int)
    if len(vectors) < _FEWEST_IN_GROUP:
        return groups
    relative = (1 - vectors @ vectors.T).clip(min=0) / (np.minimum.outer(gaps, gaps) + 1e-6)
    clusters = fcluster(linkage(relative[np.triu_indices(len(gaps), 1)], "average"), 1, "distance")
    for cluster in dict.fromkeys(clusters):
        if (members := clusters == cluster).sum() >= _FEWEST_IN_GROUP:
            groups[members] = groups.max() + 1
    return groups

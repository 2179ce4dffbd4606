"""The top of a ranking without repeats, and the groups in it that may be new kinds of object."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from analysis.search.space import SearchSpace

__all__ = ["NOT_A_REPEAT", "Shortlist", "find_groups", "make_shortlist"]

NOT_A_REPEAT = -1

# A ranking is read in blocks of at least this many rows, and in about 100 blocks at most.
_FEWEST_ROWS_PER_READ = 5000
_MOST_READS = 100
_FEWEST_IN_GROUP = 3


@dataclass(frozen=True)
class Shortlist:
    """The first objects of a ranking that do not repeat each other.

    Attributes
    ----------
    indices : numpy.ndarray
        The index of each listed object in the ranking.
    vectors : numpy.ndarray
        The vectors of the listed objects.
    repeat_of : numpy.ndarray
        For every object of the ranking, the index of the listed object that it repeats, or `NOT_A_REPEAT`.
    """

    indices: np.ndarray
    vectors: np.ndarray
    repeat_of: np.ndarray


def make_shortlist(
    space: SearchSpace,
    rows: np.ndarray,
    repeat_radii: Callable[[np.ndarray, np.ndarray], np.ndarray],
    length: int,
) -> Shortlist:
    """Go down the ranking `rows`, and list its first `length` objects that are not repeats.

    An object repeats a listed one if each lies within the other's radius. `repeat_radii` returns those radii,
    given some indices in the ranking and their vectors.
    """
    length = min(length, len(rows))
    listed_indices = np.zeros(length, int)
    listed_vectors = np.zeros((length, space.definition.width), np.float32)
    listed_radii = np.zeros(length)
    count = 0
    repeat_of = np.full(len(rows), NOT_A_REPEAT, np.int32)

    step = max(_FEWEST_ROWS_PER_READ, 2 * length, len(rows) // _MOST_READS)
    for start in range(0, len(rows), step):
        block = rows[start : start + step]
        embedded_rows, vectors = space.read(block)
        indices = start + np.flatnonzero(np.isin(block, embedded_rows))
        for index, vector, radius in zip(indices, vectors, repeat_radii(indices, vectors), strict=True):
            distances = 1 - listed_vectors[:count] @ vector
            is_near = distances < np.minimum(listed_radii[:count], radius)
            if is_near.any():
                repeat_of[index] = listed_indices[is_near.argmax()]
            elif count < length:
                listed_indices[count] = index
                listed_vectors[count] = vector
                listed_radii[count] = radius
                count += 1
        if count == length:
            break
    return Shortlist(listed_indices[:count], listed_vectors[:count], repeat_of)


def find_groups(vectors: np.ndarray, to_ordinary: np.ndarray) -> np.ndarray:
    """Return each vector's group, numbered from 1, or 0 if it is in none.

    A group's members are nearer to each other than to any ordinary object. `to_ordinary` is each vector's
    distance to the nearest ordinary object.
    """
    from scipy.cluster.hierarchy import fcluster, linkage

    groups = np.zeros(len(vectors), int)
    if len(vectors) < _FEWEST_IN_GROUP:
        return groups
    distances = (1 - vectors @ vectors.T).clip(min=0)
    relative = distances / (np.minimum.outer(to_ordinary, to_ordinary) + 1e-6)
    tree = linkage(relative[np.triu_indices(len(vectors), 1)], "average")
    clusters = fcluster(tree, t=1, criterion="distance")
    for cluster in dict.fromkeys(clusters):
        members = clusters == cluster
        if members.sum() >= _FEWEST_IN_GROUP:
            groups[members] = groups.max() + 1
    return groups

"""A two-dimensional map of the search vectors.

t-SNE places a few thousand landmarks, and every other object is placed among its nearest landmarks.
"""

import numpy as np

from analysis.search.space import SearchSpace
from store.indexes.exact import ExactIndex

__all__ = ["projection"]

_LANDMARKS = 3000
_NEIGHBOURS = 5
_FEWEST_FOR_TSNE = 4


def projection(space: SearchSpace, rows: np.ndarray, max_points: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a fixed sample of at most `max_points` of `rows`, and their coordinates in the unit square."""
    rows, vectors = space.sample(rows, max_points)
    landmarks = np.random.default_rng(0).permutation(len(rows))[:_LANDMARKS]
    landmark_points = _tsne(vectors[landmarks])
    if len(rows) > len(landmarks):
        points = _interpolate(vectors, vectors[landmarks], landmark_points)
    else:
        points = np.empty_like(landmark_points)
    points[landmarks] = landmark_points
    middle = (points.max(axis=0) + points.min(axis=0)) / 2
    width = max(np.ptp(points, axis=0).max(), 1e-9)
    return rows, (points - middle) / width + 0.5


def _tsne(vectors: np.ndarray) -> np.ndarray:
    """Return the t-SNE coordinates of `vectors`, or points on a circle if they are too few or all equal."""
    from sklearn.manifold import TSNE

    if len(vectors) < _FEWEST_FOR_TSNE or vectors.shape[1] < 2 or not np.ptp(vectors, axis=0).any():
        angles = 2 * np.pi * np.arange(len(vectors)) / len(vectors)
        return np.column_stack([np.cos(angles), np.sin(angles)])
    perplexity = min(30, (len(vectors) - 1) / 3)
    return TSNE(perplexity=perplexity, max_iter=600, angle=0.7, random_state=0).fit_transform(vectors)


def _interpolate(
    vectors: np.ndarray, landmark_vectors: np.ndarray, landmark_points: np.ndarray
) -> np.ndarray:
    """Place each vector at the mean of its nearest landmarks, weighted by inverse cosine distance."""
    distances, nearest = ExactIndex(landmark_vectors).search(vectors, _NEIGHBOURS)
    # Neighbours can lie in different clusters of the map, and their mean in the empty space between. So only
    # the half of them that are drawn closest to the nearest landmark count.
    offsets = landmark_points[nearest] - landmark_points[nearest[:, :1]]
    map_distances = np.linalg.norm(offsets, axis=2)
    is_close = map_distances <= np.median(map_distances, axis=1, keepdims=True)
    weights = is_close / (distances + 1e-6)
    mean_offsets = (weights[..., None] * offsets).sum(1) / weights.sum(1, keepdims=True)
    return landmark_points[nearest[:, 0]] + mean_offsets

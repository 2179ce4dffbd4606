"""A flat map of the search vectors: t-SNE of a few thousand, and others placed among their neighbours."""

import numpy as np

from analysis.search.space import SearchSpace
from store.indexes.exact import ExactIndex

__all__ = ["PALETTE", "projection"]

PALETTE = (
    "#56b4e9",
    "#e69f00",
    "#2fbf8f",
    "#e06fae",
    "#d9cb2b",
    "#8f8cf2",
    "#ef6548",
    "#8cc63f",
    "#b9835a",
    "#37d0d6",
)
"""Colours for classes, which show on white and on black."""

_LANDMARKS, _NEIGHBOURS = 3000, 5


def projection(space: SearchSpace, rows: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """A fixed sample of at `most` so many rows, and their places in the unit square."""
    rows, vectors = space.sample(rows, most)
    chosen = np.random.default_rng(0).permutation(len(rows))[:_LANDMARKS]
    places = _embedded(vectors[chosen])
    if len(rows) > len(chosen):
        distances, nearest = ExactIndex(vectors[chosen]).search(vectors, _NEIGHBOURS)
        # Neighbours can lie on different islands of the map, and their mean in the sea between.
        offsets = places[nearest] - places[nearest[:, :1]]
        reach = np.linalg.norm(offsets, axis=2)
        weights = (reach <= np.median(reach, axis=1, keepdims=True)) / (distances + 1e-6)
        points = places[nearest[:, 0]] + (weights[..., None] * offsets).sum(1) / weights.sum(1, keepdims=True)
    else:
        points = np.empty_like(places)
    points[chosen] = places
    middle, width = (points.max(axis=0) + points.min(axis=0)) / 2, max(np.ptp(points, axis=0).max(), 1e-9)
    return rows, (points - middle) / width + 0.5


def _embedded(vectors: np.ndarray) -> np.ndarray:
    from sklearn.manifold import TSNE

    if len(vectors) < 4 or vectors.shape[1] < 2 or not np.ptp(vectors, axis=0).any():
        angles = 2 * np.pi * np.arange(len(vectors)) / len(vectors)
        return np.column_stack([np.cos(angles), np.sin(angles)])
    perplexity = min(30, (len(vectors) - 1) / 3)
    return TSNE(perplexity=perplexity, max_iter=600, angle=0.7, random_state=0).fit_transform(vectors)

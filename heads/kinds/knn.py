"""k nearest neighbours: a vote of training objects, by cosine similarity of standardised features."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from heads.kinds.base import Grid, TrainingRows, Traits
from heads.stats.sampling import even_sample
from heads.stats.tensors import Tensors, standardiser
from store.features.search_vector import unit_length

__all__ = ["GRID", "TRAITS", "apply", "fit"]

TRAITS = Traits()
GRID: Grid = {"k": (5, 15, 45)}

# A saved head holds at most this many training vectors.
_MOST_KEPT = 16_384
# A neighbour's vote is in proportion to exp(cosine / _VOTE_TEMPERATURE).
_VOTE_TEMPERATURE = 0.1


def fit(rows: TrainingRows, grid: Grid) -> Iterator[tuple[dict[str, Any], Tensors]]:
    """Yield the same sample of the training set for each k.

    The sample favours rare classes, so each class's votes get a weight that makes up for that.
    """
    kept = even_sample(rows.y, _MOST_KEPT)
    x, scaling = standardiser(rows.x[kept], rows.scale)
    in_training = np.bincount(rows.y, minlength=rows.outputs)
    in_sample = np.bincount(rows.y[kept], minlength=rows.outputs)
    vote_weights = in_training / np.maximum(in_sample, 1)
    if rows.weights is not None:
        vote_weights = vote_weights * rows.weights
    tensors = {
        **scaling,
        "sample": unit_length(x).astype(np.float16),
        "classes": rows.y[kept],
        "worth": vote_weights,
    }
    for k in grid["k"]:
        yield {"k": k}, tensors


def apply(settings: dict[str, Any], tensors: Tensors, x: np.ndarray) -> np.ndarray:
    """Return the log of each class's share of the votes."""
    vote_weights = tensors["worth"]
    classes = len(vote_weights)
    cosines = unit_length((x - tensors["mean"]) / tensors["scale"]) @ tensors["sample"].astype(np.float32).T
    k = min(settings["k"], cosines.shape[1])
    nearest = np.argpartition(cosines, -k, axis=1)[:, -k:]
    rows = np.arange(len(x))[:, None]
    votes = np.zeros((len(x), classes))
    np.add.at(votes, (rows, tensors["classes"][nearest]), np.exp(cosines[rows, nearest] / _VOTE_TEMPERATURE))
    votes *= vote_weights
    # Half a vote is spread over the classes, so that one without any vote is unlikely but not impossible.
    smoothing = 0.5 / k / classes
    return np.log(votes / votes.sum(axis=1, keepdims=True) + smoothing)

"""Votes of the nearest training objects, by cosine between standardised features."""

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

_MOST_KEPT = 16_384
# A neighbour's vote falls by e for each step of this much in cosine.
_SOFTNESS = 0.1


def fit(rows: TrainingRows, grid: Grid) -> Iterator[tuple[dict[str, Any], Tensors]]:
    """Keep a bounded sample, with votes that make up for how its classes were sampled."""
    kept = even_sample(rows.y, _MOST_KEPT)
    x, scaling = standardiser(rows.x[kept])
    there, here = (np.bincount(y, minlength=rows.outputs) for y in (rows.y, rows.y[kept]))
    worth = there / np.maximum(here, 1) * (1 if rows.weights is None else rows.weights)
    tensors = scaling | {"sample": unit_length(x).astype(np.float16), "classes": rows.y[kept], "worth": worth}
    for k in grid["k"]:
        yield {"k": k}, tensors


def apply(settings: dict[str, Any], tensors: Tensors, x: np.ndarray) -> np.ndarray:
    """The log of each class's share of the votes, with a little for a class that gets none."""
    cosines = unit_length((x - tensors["mean"]) / tensors["scale"]) @ tensors["sample"].astype(np.float32).T
    k, rows = min(settings["k"], cosines.shape[1]), np.arange(len(x))[:, None]
    nearest = np.argpartition(cosines, -k, axis=1)[:, -k:]
    votes = np.zeros((len(x), len(tensors["worth"])))
    np.add.at(votes, (rows, tensors["classes"][nearest]), np.exp(cosines[rows, nearest] / _SOFTNESS))
    votes *= tensors["worth"]
    return np.log(votes / votes.sum(axis=1, keepdims=True) + 0.5 / k / votes.shape[1])

"""Classes from their names alone: the cosine between CLIP's embeddings of an image and of a sentence."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from heads.kinds.base import Grid, Tensors, TrainingRows
from store.features.search_vector import unit_length

__all__ = ["GRID", "apply", "fit"]

GRID: Grid = {"prompt": ("an astronomical image of {}",)}

_LOGIT_SCALE = 100


def fit(rows: TrainingRows, grid: Grid) -> Iterator[tuple[dict[str, Any], Tensors]]:
    """The training rows are not looked at."""
    from embedder.models.clip import embed_texts

    for prompt in grid["prompt"]:
        texts = tuple(prompt.replace("{}", name.replace("_", " ")) for name in rows.names)
        yield {"prompt": prompt}, {"prototypes": unit_length(embed_texts(rows.backbone, texts))}


def apply(settings: dict[str, Any], tensors: Tensors, x: np.ndarray) -> np.ndarray:
    """Logits."""
    return _LOGIT_SCALE * unit_length(x) @ tensors["prototypes"].T

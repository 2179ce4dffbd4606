"""Classes from their names alone: the cosine between CLIP's embeddings of an image and of a sentence."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from heads.kinds.base import Grid, Input, TrainingRows, Traits
from heads.stats.tensors import Tensors
from store.features.search_vector import unit_length
from store.messages.errors import UserError

__all__ = ["GRID", "TRAITS", "apply", "fit"]


def _clip_column(inputs: Sequence[Input]) -> tuple[Input, ...]:
    """Return the one column that CLIP has projected into the space that it shares with text."""
    projected = tuple(item for item in inputs if item.column.endswith(".clip"))
    if len(projected) != 1:
        raise UserError("Zero-shot needs one CLIP feature set. Make it with `embed run --backbone clip`.")
    return projected


TRAITS = Traits(learns_from_rows=False, choose_inputs=_clip_column)
GRID: Grid = {"prompt": ("an astronomical image of {}",)}

# CLIP multiplies its cosines by this before the softmax.
_LOGIT_SCALE = 100


def fit(rows: TrainingRows, grid: Grid) -> Iterator[tuple[dict[str, Any], Tensors]]:
    """Yield, for each prompt, the embedding of every class's sentence. The training rows are not used."""
    from embedder.models.clip import embed_texts

    for prompt in grid["prompt"]:
        texts = tuple(prompt.replace("{}", name.replace("_", " ")) for name in rows.names)
        yield {"prompt": prompt}, {"prototypes": unit_length(embed_texts(rows.backbone, texts))}


def apply(settings: dict[str, Any], tensors: Tensors, x: np.ndarray) -> np.ndarray:
    """Return the logits, which are the scaled cosines between each image and each class's sentence."""
    return _LOGIT_SCALE * unit_length(x) @ tensors["prototypes"].T

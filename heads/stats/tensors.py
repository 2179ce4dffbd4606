"""The named arrays that hold a fitted model's numbers, and standardising features for a fit."""

import numpy as np

from store.features.standardising import standardiser

__all__ = ["Tensors", "standardiser"]

Tensors = dict[str, np.ndarray]

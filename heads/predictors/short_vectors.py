"""The short vectors by which a head measures how far an object is from its training set."""

from collections.abc import Mapping

import numpy as np

from heads.kinds.base import Input
from store.features.search_vector import SearchVector

__all__ = ["short_vectors"]


def short_vectors(columns: Mapping[Input, np.ndarray], inputs: tuple[Input, ...]) -> np.ndarray:
    """Return the backbone's columns among `inputs`, as a short unit vector, like a search vector."""
    named = {str(item): columns[item] for item in inputs if not item.is_from_table}
    return SearchVector(tuple(named)).project(named)

"""The short vectors by which a head measures how far an object is from its training set."""

from collections.abc import Mapping

import numpy as np

from heads.kinds.base import Input
from store.features.search_vector import SearchVector

__all__ = ["short_vectors"]


def short_vectors(columns: Mapping[Input, np.ndarray], inputs: tuple[Input, ...]) -> np.ndarray:
    """Return the backbone's columns among `inputs`, as a short unit vector, like a search vector.

    An oddity may lie outside an adaptation's axes, so an adapted column counts only if there is no other.
    """
    used = [item for item in inputs if item.is_plain] or [item for item in inputs if not item.is_from_table]
    named = {str(item): columns[item] for item in used}
    return SearchVector(tuple(named)).project(named)

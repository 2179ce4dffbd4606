"""The short vectors by which a head measures how far an object is from its training set."""

from collections.abc import Mapping

import numpy as np

from heads.kinds.base import Input
from store.features.search_vector import SearchVector

__all__ = ["short_vectors"]


def short_vectors(columns: Mapping[Input, np.ndarray], inputs: tuple[Input, ...]) -> np.ndarray:
    """Return a head's `inputs` projected to one short unit vector for each object, as search vectors are."""
    named = {str(item): columns[item] for item in inputs}
    return SearchVector(tuple(named)).project(named)

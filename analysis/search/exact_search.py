"""Choosing the quicker of the two kinds of exact search."""

import platform
from typing import TYPE_CHECKING

import numpy as np

from store.indexes.exact import ExactIndex, load_faiss

if TYPE_CHECKING:
    from analysis.search.bulk_index import BulkIndex

__all__ = ["exact_index"]

_LEAST_PAIRS_IN_BULK = 2 * 10**8  # For fewer, importing torch would take longer than it saves.


def exact_index(vectors: np.ndarray, queries: int) -> "ExactIndex | BulkIndex":
    """Return an exact index of `vectors` that suits about so many `queries` in all."""
    is_long = queries * len(vectors) >= _LEAST_PAIRS_IN_BULK
    if not is_long or platform.machine() != "x86_64" or load_faiss().get_num_gpus():
        return ExactIndex(vectors)
    from analysis.search.bulk_index import BulkIndex

    return BulkIndex(vectors)

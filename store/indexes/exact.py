"""Exact nearest-neighbour search by cosine distance, with FAISS."""

import os
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from store.features.search_vector import unit_length

__all__ = ["MAX_K_ON_GPU", "ExactIndex", "load_faiss", "nearest_in_blocks"]

MAX_K_ON_GPU = 2048
"""The largest k that FAISS searches for on a GPU."""


def load_faiss() -> Any:
    """Import and return FAISS, set up so that it can share a process with torch."""
    on_mac = sys.platform == "darwin"
    if on_mac:
        # There FAISS and torch each bring an OpenMP runtime. The two can share a process only if
        # they are told so, and if just one of them runs threads.
        os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "TRUE")
    import faiss

    if on_mac and "torch" in sys.modules:
        faiss.omp_set_num_threads(1)
    return faiss


class ExactIndex:
    """Exact search among `vectors`, on GPUs if FAISS has any."""

    def __init__(self, vectors: np.ndarray) -> None:
        faiss = load_faiss()
        self._index = faiss.IndexFlatIP(vectors.shape[1])
        self._index.add(unit_length(vectors))
        self._on_gpus = faiss.index_cpu_to_all_gpus(self._index) if faiss.get_num_gpus() else None

    def search(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each query's cosine distances to its `k` nearest vectors, and the indices of those vectors.

        If there are fewer than `k` vectors, all of them are returned.
        """
        k = min(k, self._index.ntotal)
        if not k:
            return np.empty((len(queries), 0), np.float32), np.empty((len(queries), 0), np.int64)
        index = self._index if self._on_gpus is None or k > MAX_K_ON_GPU else self._on_gpus
        cosines, indices = index.search(unit_length(queries), k)
        return np.maximum(1 - cosines, 0), indices


def nearest_in_blocks(
    blocks: Iterable[tuple[np.ndarray, np.ndarray]], queries: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each query's cosine distances to its `k` nearest vectors, and the row numbers of those vectors.

    `blocks` yields row numbers and vectors, and only one block is in memory at a time. If there are fewer
    than `k` vectors, the row numbers are padded with −1.
    """
    faiss = load_faiss()
    best = faiss.ResultHeap(len(queries), k, keep_max=True)
    queries = unit_length(queries)
    for rows, vectors in blocks:
        if len(rows):
            cosines, indices = faiss.knn(
                queries, unit_length(vectors), min(k, len(rows)), faiss.METRIC_INNER_PRODUCT
            )
            best.add_result(cosines, rows[indices])
    best.finalize()
    return np.maximum(1 - best.D, 0), best.I

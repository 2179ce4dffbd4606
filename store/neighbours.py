"""Nearest neighbours by cosine, on FAISS."""

import os
import sys

import numpy as np

from store.search_vector import unit

__all__ = ["ExactIndex"]

_MOST_ON_GPU = 2048


class ExactIndex:
    """Exact search among `vectors`, on GPUs if FAISS has any."""

    def __init__(self, vectors: np.ndarray) -> None:
        on_mac = sys.platform == "darwin"
        if on_mac:
            # There FAISS and torch each bring an OpenMP runtime. The two can share a process only if
            # they are told so, and if just one of them runs threads.
            os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "TRUE")
        import faiss

        if on_mac and "torch" in sys.modules:
            faiss.omp_set_num_threads(1)
        self._index = faiss.IndexFlatIP(vectors.shape[1])
        self._index.add(unit(vectors))
        self._on_gpus = faiss.index_cpu_to_all_gpus(self._index) if faiss.get_num_gpus() else None

    def search(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Each query's cosine distances to its `k` nearest vectors, or to all there are, and their places."""
        k = min(k, self._index.ntotal)
        index = self._index if self._on_gpus is None or k > _MOST_ON_GPU else self._on_gpus
        cosines, places = index.search(unit(queries), k)
        return np.maximum(1 - cosines, 0), places

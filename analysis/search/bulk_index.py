"""Exact nearest-neighbour search for very many queries, which on x86 CPUs is quicker than that of FAISS."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from cluster.local import cores
from embedder.inference.hardware import use_threads
from heads.stats.products import PackedMatrix
from store.features.search_vector import unit_length

__all__ = ["BulkIndex"]

_QUERIES_AT_ONCE = 96  # Their cosines then stay in the processor's cache.
_GROUP_SIZE = 32


class BulkIndex:
    """Gives what `ExactIndex` does. It needs torch, so only a long job gains by it.

    Selecting from every cosine would cost as much as computing them. The `k` nearest vectors must lie in
    the `k` groups with the largest maxima, so only those groups are searched.
    """

    def __init__(self, vectors: np.ndarray) -> None:
        self._count = len(vectors)
        padded = np.pad(unit_length(vectors), ((0, -len(vectors) % _GROUP_SIZE), (0, 0)))
        self._groups = len(padded) // _GROUP_SIZE
        self._matrix = PackedMatrix(torch.from_numpy(padded), _QUERIES_AT_ONCE) if len(vectors) else None

    def search(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each query's cosine distances to its `k` nearest vectors, and their indices."""
        k = min(k, self._count)
        if not (k and len(queries)):
            return np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.int64)
        blocks = torch.from_numpy(unit_length(queries)).split(_QUERIES_AT_ONCE)
        threads = torch.get_num_threads()
        with ThreadPoolExecutor(cores(), initializer=use_threads, initargs=(1,)) as pool:
            cosines, indices = zip(*pool.map(lambda block: self._nearest(block, k), blocks), strict=True)
        torch.set_num_threads(threads)
        return np.maximum(1 - np.concatenate(cosines), 0), np.concatenate(indices)

    def _nearest(self, queries: torch.Tensor, k: int) -> tuple[np.ndarray, np.ndarray]:
        assert self._matrix is not None
        cosines = self._matrix.times(queries)
        cosines[:, self._count :] = -torch.inf
        # A group's members lie `_groups` apart, so that the maxima of all groups are taken side by side.
        maxima = cosines.view(len(queries), _GROUP_SIZE, self._groups).amax(dim=1)
        best_groups = maxima.topk(min(k, self._groups), sorted=False).indices
        candidates = (best_groups[:, :, None] + self._groups * torch.arange(_GROUP_SIZE)).flatten(1)
        nearest = cosines.gather(1, candidates).topk(k)
        return nearest.values.numpy(), candidates.gather(1, nearest.indices).numpy()

"""Measuring an index's recall, and choosing how many of its lists a search reads."""

from typing import Any

import numpy as np

from store.features.search_vector import SEARCH, unit_length
from store.features.stored import FeatureSet
from store.indexes.exact import load_faiss, nearest_in_blocks

__all__ = ["tune"]

_QUERIES, _K = 1000, 10
_GROWTH, _PATIENCE = 1.15, 8


def tune(index: Any, features: FeatureSet, done: np.ndarray, target: float) -> tuple[int, float]:
    """The least `nprobe` that is safely over `target` on some stored vectors, and its recall@10 on others."""
    random = np.random.default_rng(1)
    rows, queries = features.read([SEARCH], random.choice(done, min(_QUERIES, len(done)), replace=False))
    truth = nearest_in_blocks(features.blocks([SEARCH]), queries, _K + 1)[1]

    def recalls(nprobe: int, part: slice) -> np.ndarray:
        found = index.search(
            unit_length(queries[part]), _K + 1, params=load_faiss().SearchParametersIVF(nprobe=nprobe)
        )[1]
        # A query finds itself, which proves nothing.
        others = truth[part] != rows[part, None]
        return ((truth[part, :, None] == found[:, None]).any(axis=2) & others).sum(axis=1) / others.sum(
            axis=1
        )

    nprobe, best, chosen, waited = 1, -1.0, 1, 0
    # Identical vectors tie, and can put the target out of reach.
    while best < target and waited < _PATIENCE:
        each = recalls(nprobe, slice(0, None, 2))
        sure, waited = each.mean() - 2 * each.std() / np.sqrt(len(each)), waited + 1
        if sure > best:
            best, chosen, waited = sure, nprobe, 0
        nprobe = min(int(nprobe * _GROWTH) + 1, index.nlist)
    return chosen, round(float(recalls(chosen, slice(1, None, 2)).mean()), 4)

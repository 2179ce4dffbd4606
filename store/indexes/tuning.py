"""Measuring an index's recall, and choosing how many of its lists a search reads."""

from typing import Any

import numpy as np

from store.features.search_vector import SEARCH, unit_length
from store.features.stored import FeatureSet
from store.indexes.exact import load_faiss, nearest_in_blocks

__all__ = ["NEIGHBOURS_SEARCHED", "tune_nprobe"]

NEIGHBOURS_SEARCHED = 11
"""The k at which recall@10 is measured. A stored vector finds itself too, which does not count."""

_QUERIES = 1000
# Half of the queries choose `nprobe`, and the other half measure its recall without bias.
_TUNING_HALF = slice(0, None, 2)
_HELD_OUT_HALF = slice(1, None, 2)
_NPROBE_GROWTH = 1.15
# Identical vectors tie, which can put the target out of reach. Stop after this many steps without a gain.
_PATIENCE = 8


def tune_nprobe(index: Any, features: FeatureSet, done_rows: np.ndarray, target: float) -> tuple[int, float]:
    """Return the smallest `nprobe` that safely reaches the `target` recall, and its held-out recall@10.

    The queries are stored vectors. Safely means by two standard errors of their mean recall.
    """
    sample_rows = np.random.default_rng(1).choice(done_rows, min(_QUERIES, len(done_rows)), replace=False)
    query_rows, queries = features.read([SEARCH], sample_rows)
    _, true_neighbours = nearest_in_blocks(features.blocks([SEARCH]), queries, NEIGHBOURS_SEARCHED)

    def recall_of_each_query(nprobe: int, half: slice) -> np.ndarray:
        parameters = load_faiss().SearchParametersIVF(nprobe=nprobe)
        _, retrieved = index.search(unit_length(queries[half]), NEIGHBOURS_SEARCHED, params=parameters)
        is_retrieved = (true_neighbours[half, :, None] == retrieved[:, None]).any(axis=2)
        is_other_object = true_neighbours[half] != query_rows[half, None]
        return (is_retrieved & is_other_object).sum(axis=1) / is_other_object.sum(axis=1)

    nprobe = 1
    best_nprobe = 1
    best_lower_bound = -1.0
    steps_without_gain = 0
    while best_lower_bound < target and steps_without_gain < _PATIENCE:
        recalls = recall_of_each_query(nprobe, _TUNING_HALF)
        lower_bound = recalls.mean() - 2 * recalls.std() / np.sqrt(len(recalls))
        if lower_bound > best_lower_bound:
            best_nprobe = nprobe
            best_lower_bound = lower_bound
            steps_without_gain = 0
        else:
            steps_without_gain += 1
        nprobe = min(int(nprobe * _NPROBE_GROWTH) + 1, index.nlist)
    held_out_recall = recall_of_each_query(best_nprobe, _HELD_OUT_HALF).mean()
    return best_nprobe, round(float(held_out_recall), 4)

"""`novelty`: how far each object lies from the rest of its store."""

import numpy as np
import polars as pl

from store.console import progress
from store.errors import UserError
from store.features import open_features
from store.labels import with_labels
from store.layout import Location, locate
from store.neighbours import ExactIndex
from store.objects import read_objects
from store.search_vector import SEARCH
from store.tables import check_out, tidy_positions, write_table

__all__ = ["novelty"]

# A larger store is compared with a sample of itself, which keeps the time in step with its size.
_MOST_COMPARED = 50_000
_MOST_NEIGHBOURS = 1000


def novelty(
    *, k: int = 10, store: Location | None = None, features: str | None = None, out: Location | None = None
) -> pl.DataFrame:
    """Every object's mean cosine distance to its `k` nearest others, the most novel first, at `rank` 1."""
    check_out(out)
    if not 1 <= k <= _MOST_NEIGHBOURS:
        raise UserError(f"-k must be from 1 to {_MOST_NEIGHBOURS}, not {k}.")
    root = locate(store)
    feature_set = open_features(root, features)
    objects = read_objects(root, [])
    drawn = np.random.default_rng(0).choice(
        feature_set.rows, min(feature_set.rows, _MOST_COMPARED), replace=False
    )
    sample_rows, sample = feature_set.read([SEARCH], drawn)
    if len(sample) < 2:
        feature_set.check_coverage(len(sample), len(objects))
        raise UserError("Novelty compares objects with each other, and there is only one. Embed more.")
    index, rows, scores = ExactIndex(sample), [], []
    with progress("Scoring", feature_set.rows) as advance:
        for found, vectors in feature_set.blocks([SEARCH]):
            distances = index.search(vectors, k + 1)[0]
            # An object in the sample is its own nearest neighbour.
            in_sample = np.isin(found, sample_rows)[:, None]
            scores.append(np.where(in_sample, distances[:, 1:], distances[:, :-1]).mean(axis=1))
            rows.append(found)
            advance(len(found))
    feature_set.check_coverage(sum(map(len, rows)), len(objects))
    table = (
        objects[np.concatenate(rows)]
        .with_columns(novelty=np.concatenate(scores))
        .sort("novelty", descending=True, maintain_order=True)
        .with_columns(rank=pl.int_range(1, pl.len() + 1))
    )
    table = tidy_positions(with_labels(root, table), also=["label"])
    if out is not None:
        write_table(table, out)
    return table

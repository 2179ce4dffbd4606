"""Finding pairs of rows that may be duplicates.

Each object gives a bounded number of pairs, so no step takes quadratic time. A table of pairs has the rows
in the columns `a` and `b`, with `a` < `b`.
"""

from functools import partial

import numpy as np
import polars as pl

from analysis.search.space import SearchSpace
from embedder.sources.copies import picture_copies
from store.copies.vectors import QUERIES_FOR_RADIUS, near_copy_radius
from store.features.stored import FeatureSet
from store.indexes.index import open_index
from store.messages.progress import progress
from store.objects.groups import sky_vectors

__all__ = ["by_embedding", "by_equal_values", "by_picture", "by_position"]

_NEIGHBOURS = 5
# How many of an approximate index's inverted lists a search reads.
_NPROBE = 8


def by_equal_values(table: pl.DataFrame, columns: list[str]) -> pl.DataFrame:
    """Pair each `row` of the table with the first row that has the same values in `columns`."""
    links = table.drop_nulls(columns).select("row", first=pl.col("row").min().over(columns))
    return _pair_table(links["first"].to_numpy(), links["row"].to_numpy())


def by_embedding(space: SearchSpace, rows: np.ndarray) -> pl.DataFrame:
    """Pair each of `rows` with those of its nearest few among them whose vectors are nearly equal."""
    index = open_index(space.features)
    wanted = np.isin(np.arange(space.features.rows), rows)
    # A filter stops many exact copies from filling a list of neighbours, but a filtered search cannot use
    # GPUs. So there is one only if some rows are unwanted.
    mask = wanted if len(rows) < index.card.vectors else None
    _, queries = space.sample(rows, QUERIES_FOR_RADIUS)
    radius = near_copy_radius(partial(index.search, among=mask, nprobe=_NPROBE), queries, len(rows))
    pairs = []
    with progress("Finding neighbours", len(rows)) as advance:
        for block_rows, vectors in space.blocks(rows):
            distances, neighbours = index.search(vectors, _NEIGHBOURS + 1, mask, _NPROBE)
            indices, ranks = np.nonzero(distances <= radius)
            pairs.append(_pair_table(block_rows[indices], neighbours[indices, ranks]))
            advance(len(block_rows))
    return pl.concat(pairs).filter(pl.col("b") < len(wanted)).unique(["a", "b"], maintain_order=True)


def by_picture(features: FeatureSet | None, rows: np.ndarray) -> tuple[pl.DataFrame, np.ndarray]:
    """Pair those of `rows` whose pictures are copies. Also return the rows that have no picture."""
    pairs, has_picture = picture_copies([(features, rows)])
    return _pair_table(*rows[pairs].T), rows[~has_picture]


def by_position(objects: pl.DataFrame, radius_arcsec: float) -> pl.DataFrame:
    """Pair each `row` of the objects with its nearest few on the sky, within a radius."""
    from scipy.spatial import KDTree

    located = objects.drop_nulls(["ra", "dec"])
    distinct = located.unique(["ra", "dec"], keep="first", maintain_order=True)
    rows = distinct["row"].to_numpy()
    points = sky_vectors(distinct["ra"].to_numpy(), distinct["dec"].to_numpy())
    chord = 2 * np.sin(min(np.radians(radius_arcsec / 3600), np.pi) / 2)
    _, neighbours = KDTree(points).query(points, _NEIGHBOURS + 1, distance_upper_bound=chord)
    queries, ranks = np.nonzero(neighbours < len(rows))  # KDTree gives len(rows) for a missing neighbour.
    nearby = _pair_table(rows[queries], rows[neighbours[queries, ranks]])
    return pl.concat([by_equal_values(located, ["ra", "dec"]), nearby])


def _pair_table(a: np.ndarray, b: np.ndarray) -> pl.DataFrame:
    """Return a table that has each pair once, without negative rows or rows paired with themselves."""
    table = pl.DataFrame({"a": np.minimum(a, b), "b": np.maximum(a, b)})
    table = table.cast({"a": pl.Int64, "b": pl.Int64})
    return table.filter(pl.col("a") >= 0, pl.col("a") != pl.col("b")).unique(["a", "b"], maintain_order=True)

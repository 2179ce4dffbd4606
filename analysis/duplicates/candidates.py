"""Pairs of rows that may be duplicates. Each object gives a bounded number, so none of this is quadratic."""

import numpy as np
import polars as pl

from analysis.search.space import SearchSpace
from store.indexes.index import open_index
from store.messages.progress import progress
from store.objects.groups import sky_vectors

__all__ = ["by_embedding", "by_phash", "by_position", "pairs_of", "to_first_alike"]

_NEIGHBOURS, _LISTS = 5, 8
_ORDERS, _WINDOW, _MOST_BITS = 16, 8, 6


def pairs_of(a: np.ndarray, b: np.ndarray, **more: np.ndarray) -> pl.DataFrame:
    """Rows `a` < `b`, each pair once."""
    table = pl.DataFrame({"a": np.minimum(a, b), "b": np.maximum(a, b), **more}).cast(
        {"a": pl.Int64, "b": pl.Int64}
    )
    return table.filter(pl.col("a") >= 0, pl.col("a") != pl.col("b")).unique(["a", "b"], maintain_order=True)


def to_first_alike(table: pl.DataFrame, columns: list[str]) -> pl.DataFrame:
    """Each `row` with the first that has the same values."""
    links = table.drop_nulls(columns).select("row", first=pl.col("row").min().over(columns))
    return pairs_of(links["first"].to_numpy(), links["row"].to_numpy())


def by_embedding(space: SearchSpace, rows: np.ndarray) -> pl.DataFrame:
    """Each object's nearest few, with their `distance`."""
    index, found = open_index(space.features), []
    among = np.isin(np.arange(space.features.rows), rows)
    # A filter keeps a crowd of exact copies from taking every place, but rules out GPUs.
    mask = among if len(rows) < index.card.vectors else None
    with progress("Finding neighbours", len(rows)) as advance:
        for own, vectors in space.blocks(rows):
            distances, others = index.search(vectors, _NEIGHBOURS + 1, mask, _LISTS)
            found.append(pairs_of(own.repeat(others.shape[1]), others.ravel(), distance=distances.ravel()))
            advance(len(own))
    return pl.concat(found).filter(pl.col("b") < len(among)).unique(["a", "b"], maintain_order=True)


def by_phash(rows: np.ndarray, hashes: np.ndarray) -> pl.DataFrame:
    """Sort by the hashes' bits in several orders, and pair each object with the likest of the next few."""
    random, found = np.random.default_rng(0), [pairs_of(rows[:0], rows[:0])]
    bits = np.unpackbits(np.ascontiguousarray(hashes).view(np.uint8).reshape(-1, 8), axis=1)
    for _ in range(_ORDERS):
        order = (
            np.ascontiguousarray(np.packbits(bits[:, random.permutation(64)], axis=1))
            .view(">u8")
            .ravel()
            .argsort()
        )
        ordered = hashes[order]
        apart = np.full((_WINDOW, len(rows)), 64, np.uint8)
        for step in range(1, _WINDOW + 1):
            apart[step - 1, :-step] = np.bitwise_count(ordered[:-step] ^ ordered[step:])
        near = np.flatnonzero(apart.min(axis=0) <= _MOST_BITS)
        found.append(pairs_of(rows[order[near]], rows[order[near + apart[:, near].argmin(axis=0) + 1]]))
    return pl.concat(found).unique(maintain_order=True)


def by_position(objects: pl.DataFrame, arcseconds: float) -> pl.DataFrame:
    """Each `row` with its nearest few within so many `arcseconds`."""
    from scipy.spatial import KDTree

    placed = objects.drop_nulls(["ra", "dec"])
    distinct = placed.unique(["ra", "dec"], keep="first", maintain_order=True)
    rows, points = (
        distinct["row"].to_numpy(),
        sky_vectors(distinct["ra"].to_numpy(), distinct["dec"].to_numpy()),
    )
    chord = 2 * np.sin(min(np.radians(arcseconds / 3600), np.pi) / 2)
    places = KDTree(points).query(points, _NEIGHBOURS + 1, distance_upper_bound=chord)[1]
    own, slots = np.nonzero(places < len(rows))
    return pl.concat([to_first_alike(placed, ["ra", "dec"]), pairs_of(rows[own], rows[places[own, slots]])])

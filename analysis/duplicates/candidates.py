"""Finding pairs of rows that may be duplicates.

Each object gives a bounded number of pairs, so no step takes quadratic time. A table of pairs has the rows
in the columns `a` and `b`, with `a` < `b`.
"""

import numpy as np
import polars as pl

from analysis.search.space import SearchSpace
from store.indexes.index import open_index
from store.messages.progress import progress
from store.objects.groups import sky_vectors

__all__ = ["by_embedding", "by_equal_values", "by_phash", "by_position"]

_NEIGHBOURS = 5
# How many of an approximate index's inverted lists a search reads.
_NPROBE = 8

_HASH_BITS = 64
# The pHashes are sorted this many times, each time with their bits in another order.
_BIT_ORDERS = 16
# In each order, a hash is compared with this many that follow it.
_WINDOW = 8
_MOST_DIFFERING_BITS = 6


def by_equal_values(table: pl.DataFrame, columns: list[str]) -> pl.DataFrame:
    """Pair each `row` of the table with the first row that has the same values in `columns`."""
    links = table.drop_nulls(columns).select("row", first=pl.col("row").min().over(columns))
    return _pair_table(links["first"].to_numpy(), links["row"].to_numpy())


def by_embedding(space: SearchSpace, rows: np.ndarray) -> pl.DataFrame:
    """Pair each of `rows` with its nearest few among them, and give the pairs' cosine `distance`."""
    index = open_index(space.features)
    wanted = np.isin(np.arange(space.features.rows), rows)
    # A filter stops many exact copies from filling a list of neighbours, but a filtered search cannot use
    # GPUs. So there is one only if some rows are unwanted.
    mask = wanted if len(rows) < index.card.vectors else None
    pairs = []
    with progress("Finding neighbours", len(rows)) as advance:
        for block_rows, vectors in space.blocks(rows):
            distances, neighbours = index.search(vectors, _NEIGHBOURS + 1, mask, _NPROBE)
            queries = block_rows.repeat(neighbours.shape[1])
            pairs.append(_pair_table(queries, neighbours.ravel(), distance=distances.ravel()))
            advance(len(block_rows))
    return pl.concat(pairs).filter(pl.col("b") < len(wanted)).unique(["a", "b"], maintain_order=True)


def by_phash(rows: np.ndarray, hashes: np.ndarray) -> pl.DataFrame:
    """Pair the rows whose perceptual hashes differ in only a few bits.

    The hashes are sorted with their bits in several random orders. Similar hashes are likely to end up close
    together in one of them, so each is compared only with the next few, and paired with the most similar.
    """
    rng = np.random.default_rng(0)
    hash_bytes = np.ascontiguousarray(hashes).view(np.uint8).reshape(-1, _HASH_BITS // 8)
    bits = np.unpackbits(hash_bytes, axis=1)
    pairs = []
    for _ in range(_BIT_ORDERS):
        shuffled_bytes = np.packbits(bits[:, rng.permutation(_HASH_BITS)], axis=1)
        order = np.ascontiguousarray(shuffled_bytes).view(">u8").ravel().argsort()
        ordered = hashes[order]
        hamming = np.full((_WINDOW, len(rows)), _HASH_BITS, np.uint8)
        for step in range(1, _WINDOW + 1):
            hamming[step - 1, :-step] = np.bitwise_count(ordered[:-step] ^ ordered[step:])
        matched = np.flatnonzero(hamming.min(axis=0) <= _MOST_DIFFERING_BITS)
        partners = matched + hamming[:, matched].argmin(axis=0) + 1
        pairs.append(_pair_table(rows[order[matched]], rows[order[partners]]))
    return pl.concat(pairs).unique(maintain_order=True)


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


def _pair_table(a: np.ndarray, b: np.ndarray, **columns: np.ndarray) -> pl.DataFrame:
    """Return a table that has each pair once, without negative rows or rows paired with themselves."""
    table = pl.DataFrame({"a": np.minimum(a, b), "b": np.maximum(a, b), **columns})
    table = table.cast({"a": pl.Int64, "b": pl.Int64})
    return table.filter(pl.col("a") >= 0, pl.col("a") != pl.col("b")).unique(["a", "b"], maintain_order=True)

"""Grouping copies of one object, which must share a side of every split to prevent leakage."""

import numpy as np
import polars as pl

__all__ = ["COPY", "GROUP", "arcseconds", "components", "same_object_groups", "sky_vectors"]

GROUP = "_group"
"""An optional column. Objects with equal values in it are put in one group too."""

COPY = "_copy"
"""An optional column, in which near copies of one picture or vector have equal values."""

_ONE_ARCSECOND = np.radians(1 / 3600)


def sky_vectors(ra: np.ndarray, dec: np.ndarray) -> np.ndarray:
    """Return unit vectors for positions in degrees. For close pairs, distance is the angle in radians."""
    ra = np.radians(ra)
    dec = np.radians(dec)
    return np.column_stack([np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)])


def arcseconds(chords: np.ndarray) -> np.ndarray:
    """Convert straight-line distances between `sky_vectors` to angles in arcseconds."""
    return np.degrees(2 * np.arcsin(np.minimum(chords / 2, 1))) * 3600


def same_object_groups(objects: pl.DataFrame, *, near_copies: bool = True) -> np.ndarray:
    """Return a group number for each object, counting from 0.

    Objects are linked if they have the same `pixel_hash` or `GROUP`, or if `ra` and `dec` put them within an
    arcsecond. With `near_copies`, so are those that have the same `COPY`. A group is a connected component
    of these links.
    """
    from scipy.spatial import KDTree

    optional = (GROUP, COPY) if near_copies else (GROUP,)
    keys = ["pixel_hash", *(name for name in optional if name in objects)]
    table = objects.select(*keys, "ra", "dec").with_row_index("row")
    links = [_links_between_equals(table.drop_nulls(key), [key]) for key in keys]

    # Equal positions are linked first, since the tree would list every pair of them.
    positioned = table.drop_nulls(["ra", "dec"])
    links.append(_links_between_equals(positioned, ["ra", "dec"]))
    distinct = positioned.unique(["ra", "dec"], keep="first", maintain_order=True)
    tree = KDTree(sky_vectors(distinct["ra"].to_numpy(), distinct["dec"].to_numpy()))
    close_pairs = tree.query_pairs(_ONE_ARCSECOND, output_type="ndarray")
    links.append(distinct["row"].to_numpy()[close_pairs])
    return components(len(table), np.vstack(links))


def components(count: int, links: np.ndarray) -> np.ndarray:
    """Return a group number for each of `count` objects, which is equal for those that `links` connect."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(links), bool), links.T), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def _links_between_equals(table: pl.DataFrame, columns: list[str]) -> np.ndarray:
    """Return pairs of row numbers that link each row to the first with the same values in `columns`."""
    return table.select("row", first=pl.col("row").first().over(columns)).to_numpy()

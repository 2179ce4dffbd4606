"""Which objects are one and the same, and so must share a side of every split."""

import numpy as np
import polars as pl

__all__ = ["GROUP", "arcseconds", "same_object_groups", "sky_vectors"]

GROUP = "_group"
"""An optional column whose equal values link objects too."""

_SAME_POSITION = np.radians(1 / 3600)


def sky_vectors(ra: np.ndarray, dec: np.ndarray) -> np.ndarray:
    """Unit vectors for positions in degrees. A small distance between two is their angle in radians."""
    ra, dec = np.radians(ra), np.radians(dec)
    return np.column_stack([np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)])


def arcseconds(chords: np.ndarray) -> np.ndarray:
    """The angles between `sky_vectors` that lie so far apart."""
    return np.degrees(2 * np.arcsin(np.minimum(chords / 2, 1))) * 3600


def same_object_groups(objects: pl.DataFrame) -> np.ndarray:
    """Number the groups that are linked by equal `pixel_hash`, or by `ra` and `dec` within an arcsecond."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    table = objects.select("pixel_hash", "ra", "dec", f"^{GROUP}$").with_row_index("place")
    placed = table.drop_nulls(["ra", "dec"])
    distinct = placed.unique(["ra", "dec"], keep="first", maintain_order=True)
    tree = KDTree(sky_vectors(distinct["ra"].to_numpy(), distinct["dec"].to_numpy()))
    links = np.vstack(
        [
            _to_first_alike(table.drop_nulls("pixel_hash"), ["pixel_hash"]),
            *([_to_first_alike(table.drop_nulls(GROUP), [GROUP])] if GROUP in table else []),
            _to_first_alike(placed, ["ra", "dec"]),
            distinct["place"].to_numpy()[tree.query_pairs(_SAME_POSITION, output_type="ndarray")],
        ]
    )
    graph = coo_array((np.ones(len(links), bool), links.T), shape=(len(table), len(table)))
    return connected_components(graph, directed=False)[1]


def _to_first_alike(table: pl.DataFrame, columns: list[str]) -> np.ndarray:
    return table.select("place", first=pl.col("place").first().over(columns)).to_numpy()

"""`cluster`: dividing a store's objects into clusters of look-alikes, without labels."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from upath import UPath

from analysis.discovery.spectral import spectral_clusters
from analysis.search.filters import searchable_rows
from analysis.search.results import Output
from analysis.search.space import SearchSpace
from analysis.search.whitening import whitener
from embedder.images.contact_sheet import MOST_TILES
from embedder.notebook import with_pictures
from store.disk.files import read_parquet, write_parquet
from store.features.search_vector import unit_length
from store.indexes.exact import ExactIndex
from store.messages.errors import DamageError, UserError, check_range
from store.messages.log import log
from store.messages.progress import progress
from store.options.types import Location

__all__ = ["MOST_CLUSTERS", "cluster", "saved_clusters"]

MOST_CLUSTERS = 200

_FILE = "clusters.parquet"
# The clusters are found among this many objects. Each of the others joins that of its nearest ones there.
_SAMPLE_SIZE = 6000
_VOTERS = 5
_FEWEST_OBJECTS = 4
_MOST_TILES_PER_CLUSTER = 8
_PICTURES_IN_A_NOTEBOOK = 36


def cluster(
    *,
    k: int | None = None,
    padded: bool = False,
    where: str | None = None,
    columns: str | Sequence[str] | None = None,
    keep: str | Sequence[str] | None = None,
    store: Location | None = None,
    features: str | None = None,
    out: Location | None = None,
) -> pl.DataFrame:
    """Divide the objects into clusters of look-alikes, without using any label.

    The store remembers the latest clusters, and the viewer shows them.

    Parameters
    ----------
    k : int, optional
        How many clusters to make, up to 200. By default a number from 2 to 30 is chosen.
    padded : bool, default False
        Also take the padded cutouts from the edge of a mosaic.
    where : str, optional
        An SQL condition on the catalogue's columns, as in "z < 0.1". Only the objects that meet it are taken.
    columns : str or list of str, optional
        The feature columns to compare, as in "12.cls,12.mean". By default the search vector is compared.
    keep : str or list of str, optional
        Catalogue columns to add to the result.
    store : str or path, optional
        The store. By default it is the one in ``SKYEMBED_STORE``, or else the only ``*.store`` in the working
        folder.
    features : str, optional
        The feature set, which need not be named if the store has only one or a default.
    out : str or path, optional
        A file to write: a table (.csv, .parquet, .fits, .ecsv, .vot), or a contact sheet (.png) with a row of
        typical members for each cluster.

    Returns
    -------
    polars.DataFrame
        Each object's `id` and `cluster`, which is 1 for the largest. Within a cluster, the objects with the
        highest `typicality` come first. That is their cosine similarity to its mean.

    Examples
    --------
    >>> clustered = skyembed.cluster(k=3, store="demo.store")
    >>> len(clustered), clustered["cluster"].unique().sort().to_list()
    (360, [1, 2, 3])
    """
    if k is not None:
        check_range("-k", k, 2, MOST_CLUSTERS)
    space = SearchSpace.open(store, features, columns)
    output = Output(space.features, out, keep)
    rows = searchable_rows(space.features, where, padded=padded)
    needed = max(k or 0, _FEWEST_OBJECTS)
    if len(rows) < needed:
        raise UserError(f"These clusters need at least {needed} objects, and there are {len(rows)}.")

    results = _clusters_of(space, rows, k)
    if k is not None and results["cluster"].n_unique() < k:
        log.warning(
            "So many objects are alike that there are only %d clusters.", results["cluster"].n_unique()
        )
    table = output.result_table(output.read_objects()[results["row"]], results.drop("row"))
    _save(space.features.root, table.select("id", "cluster", "typicality"))
    if output.is_sheet:
        _draw(table, output)
    typical = table.group_by("cluster", maintain_order=True).head(
        max(_PICTURES_IN_A_NOTEBOOK // table["cluster"].n_unique(), 1)
    )
    return with_pictures(table, space.features.root, space.features.name, typical)


def saved_clusters(root: UPath) -> pl.DataFrame | None:
    """Return the `id`, `cluster` and `typicality` of a store's latest clusters, if it has any."""
    try:
        return read_parquet(root / _FILE)
    except (FileNotFoundError, DamageError):
        return None


def _save(root: UPath, clusters: pl.DataFrame) -> None:
    try:
        write_parquet(root / _FILE, clusters)
    except OSError as error:
        log.warning("The store cannot remember the clusters (%s).", error)


def _clusters_of(space: SearchSpace, rows: np.ndarray, count: int | None) -> pl.DataFrame:
    """Return each `row` with its `cluster` and `typicality`, in the order of the result."""
    _, sample = space.sample(rows, _SAMPLE_SIZE)
    whiten = whitener(sample)
    sample = np.unique(sample, axis=0)  # Copies count as one object, so that they are never parted.
    distinct = whiten(sample)
    # Whitening brings out detail, but in vectors that are not adapted also noise.
    # The plain vectors offset that.
    versions = [distinct] if space.is_adapted else [distinct, sample]
    if len(distinct) > max(count or 0, _FEWEST_OBJECTS - 1):
        of_distinct = np.unique(spectral_clusters(versions, count), return_inverse=True)[1]
    else:
        of_distinct = np.arange(len(distinct))
    membership = np.eye(of_distinct.max() + 1, dtype=np.float32)[of_distinct]
    means = unit_length(membership.T @ distinct)
    index = ExactIndex(distinct)

    blocks = []
    with progress("Clustering", len(rows)) as advance:
        for block_rows, vectors in space.blocks(rows):
            vectors = whiten(vectors)
            distances, voters = index.search(vectors, _VOTERS)
            votes = np.einsum("ov,ovc->oc", 1 / (distances + 1e-6), membership[voters])
            clusters = votes.argmax(axis=1)
            typicality = np.einsum("ij,ij->i", vectors, means[clusters])
            blocks.append(pl.DataFrame({"row": block_rows, "cluster": clusters, "typicality": typicality}))
            advance(len(block_rows))
    found = pl.concat(blocks)
    largest_first = np.argsort(-np.bincount(found["cluster"]), kind="stable")
    numbered = found.with_columns(cluster=largest_first.argsort()[found["cluster"]] + 1)
    return numbered.sort("cluster", "typicality", "row", descending=[False, True, False])


def _draw(table: pl.DataFrame, output: Output) -> None:
    """Write a contact sheet with a row of typical members for each cluster."""
    clusters = table.partition_by("cluster")
    per_cluster = min(_MOST_TILES_PER_CLUSTER, MOST_TILES // len(clusters))
    captions: list[tuple[str | None, str]] = []
    for members in clusters:
        title = f"cluster {members['cluster'][0]}: {len(members):,} objects"
        for row in members.head(per_cluster).to_dicts():
            captions.append((row["id"], f"{title}\n{row['label']}" if row.get("label") else title))
        captions += [(None, "")] * (per_cluster - len(members))
    output.write_sheet(
        captions, group_size=per_cluster, groups_per_row=_MOST_TILES_PER_CLUSTER // per_cluster
    )

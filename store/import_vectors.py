"""`import_vectors`: make a feature set from embeddings that were computed elsewhere."""

import hashlib
import os
import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from upath import UPath

from store.disk.layout import absolute_location, as_path, check_name, create_store, read_manifest
from store.features.recipe import IMPORTED, UNNAMED_MODEL, ModelRecipe, Recipe, Rendering
from store.features.search_vector import SEARCH, SearchVector
from store.features.shards import DONE, FAILED, PENDING, Shard
from store.features.spec import FeatureSpec
from store.features.stored import FeatureSet, create_features, feature_names
from store.messages.errors import UserError, list_names
from store.messages.log import log
from store.messages.notebook import as_html
from store.messages.progress import progress
from store.objects.catalogs.catalog import Catalog, position_names, read_catalog
from store.objects.catalogs.columns import ColumnNames
from store.objects.file_names import without_suffix
from store.objects.table import indices_of, read_objects
from store.operations.listings.checks import check_no_column_has_vanished, check_same_batch
from store.operations.listings.intake import take_listing
from store.operations.listings.listing import ObjectListing
from store.operations.outputs import remember_imported_files
from store.operations.vector_files import VectorFile, open_vectors
from store.options.types import Location

__all__ = ["ImportResult", "import_vectors"]

_COLUMN = "embedding"
# Vectors up to this width serve as search vectors whole. Wider ones are projected down, as a backbone's are.
_MAX_UNPROJECTED_WIDTH = 1024
# Under this, float16 starts to lose digits. A usable vector has at least one number as large.
_MIN_MAGNITUDE = 1e-4
# This many vectors are compared with the stored ones, to tell whether a file holds another batch.
_ROWS_COMPARED = 200
_UNUSABLE_REASON = "the vector is NaN or zero, or outside float16's range; scale it to values near 1"


@dataclass(frozen=True)
class ImportResult:
    """What `import_vectors` did. It can be passed wherever a store's path is wanted.

    Attributes
    ----------
    store : str
        The store's path.
    features : str
        The name of the feature set that holds the vectors.
    objects : int
        The number of objects in the store, including those that it had before.
    imported : int
        The number of the given vectors that are now in the feature set.
    failed : int
        The number that could not be used, because they are NaN, zero, or outside the range of float16.
    """

    store: str
    features: str
    objects: int
    imported: int
    failed: int

    def __fspath__(self) -> str:
        return self.store

    def _repr_html_(self) -> str:
        counts = [self.objects, self.imported, self.failed]
        return as_html(f"{self.features} in {self.store}", (["objects", "imported", "failed"], [counts]))


def import_vectors(
    vectors: "str | os.PathLike[str] | np.ndarray",
    *,
    store: Location | None = None,
    name: str | None = None,
    model: str = UNNAMED_MODEL,
    vector_column: str | None = None,
    catalog: Any = None,
    id_column: str | None = None,
    label_column: str | None = None,
    ra_column: str | None = None,
    dec_column: str | None = None,
) -> ImportResult:
    """Import embeddings that were computed elsewhere, for use with heads and search.

    The vectors become a feature set with one column, ``embedding``, in a new store or an existing one. They
    are stored as float16. A vector that is NaN, zero or out of range is recorded as a failed row.

    Parameters
    ----------
    vectors : str, path or numpy.ndarray
        A matrix with a row for each object, or a .npy file of one, or a Parquet file. The other columns of a
        Parquet file are read as its catalogue.
    store : str or path, optional
        The store, which is created if it does not exist. By default it is the one in ``SKYEMBED_STORE``, or
        else one named after the file (``imported.store`` for a matrix).
    name : str, optional
        The name of the feature set. By default it is named after the file (``imported`` for a matrix).
    model : str, default 'unnamed'
        The name of the model that made the vectors. A head applies to another store only if this name and
        the width of the vectors are the same there.
    vector_column : str, optional
        The Parquet column that holds the vectors as lists, or the prefix of numbered columns such as
        feat_0, feat_1, and so on. It is needed only if the file has several such columns.
    catalog : str, path or table, optional
        A catalogue file, or a polars, pandas or astropy table, with a row for each vector in the same order.
        Objects that have no ids, file names or positions are named by their row numbers.
    id_column : str, optional
        The catalogue's column of ids. By default this and the following are found by their usual names.
    label_column : str, optional
        The column of labels.
    ra_column : str, optional
        The column of right ascensions.
    dec_column : str, optional
        The column of declinations.

    Returns
    -------
    ImportResult
        The store, the feature set, and how many vectors were imported.

    Examples
    --------
    >>> import numpy as np
    >>> import polars as pl
    >>> vectors = np.random.default_rng(0).normal(size=(3, 64))
    >>> catalog = pl.DataFrame({"id": ["a", "b", "c"], "label": ["lens", "spiral", "lens"]})
    >>> result = skyembed.import_vectors(vectors, catalog=catalog, model="zoobot", store="zoobot.store")
    >>> result.imported, result.failed
    (3, 0)
    >>> skyembed.open(result).info()["labels"]
    {'lens': 2, 'spiral': 1}
    """
    requested = ColumnNames(id=id_column, label=label_column, ra=ra_column, dec=dec_column)
    with tempfile.TemporaryDirectory(prefix="skyembed-") as scratch:
        if isinstance(vectors, np.ndarray):
            path = Path(scratch, "imported.npy")
            np.save(path, vectors)
        else:
            path = Path(vectors).expanduser()
        name = check_name(name or _name_after(path))
        root = as_path(store or os.environ.get("SKYEMBED_STORE") or f"{path.stem}.store")
        file = open_vectors(path, vector_column, Path(scratch))
        objects, parsed, ids_are_row_numbers = _objects_table(file, catalog, requested)
        table_source = vectors if catalog is None else catalog
        table_path = absolute_location(table_source) if isinstance(table_source, str | os.PathLike) else None
        listing = ObjectListing(objects, f"import:{name}", parsed, table_path)
        spec = _imported_spec(model, width=file.shape[1])
        create_store(root, {"path": None, IMPORTED: True})
        if ids_are_row_numbers:
            listing = _in_order_of_store(root, name, listing, file)
        features, file_rows = _prepare_store(root, name, spec, listing)
        remember_imported_files(root, [vectors, catalog])
        failed = _write_vectors(features, file, file_rows)
    if failed:
        log.warning("%s vectors are unusable, and are failed rows. `store info` says why.", f"{failed:,}")
    return ImportResult(
        store=str(root), features=name, objects=len(file_rows), imported=len(objects) - failed, failed=failed
    )


def _name_after(path: Path) -> str:
    """Return a valid name for a feature set, made from the name of its file."""
    return re.sub(r"[^\w.+-]+", "-", path.stem).strip("-.+")[:100] or "imported"


def _objects_table(
    file: VectorFile, catalog: Any, requested: ColumnNames
) -> tuple[pl.DataFrame, Catalog | None, bool]:
    """Return a table with a row for each vector, its catalogue, and whether the ids are only row numbers."""
    row_numbers = pl.int_range(file.shape[0], eager=True).cast(pl.String).alias("id")
    if catalog is None and file.other_columns is None:
        if requested.by_role():
            raise UserError(
                "The vectors come without columns. Give the table that goes with them as --catalog."
            )
        return row_numbers.to_frame(), None, True

    parsed = read_catalog(file.other_columns if catalog is None else catalog, requested)
    log.info("%s", parsed.note)
    if catalog is not None and file.other_columns is not None:
        # Both have columns. Rows are matched by id if both have ids, and the catalogue's columns win.
        in_file = read_catalog(file.other_columns, ColumnNames()).table
        file_ids = in_file.get_column("id", default=None)
        table = in_file.with_columns(parsed.for_rows(len(row_numbers), file_ids, "vectors"))
    else:
        table = parsed.for_rows(len(row_numbers), None, "vectors")

    if "id" not in table:
        if "file" in table:
            ids = pl.Series([name and without_suffix(name) for name in table["file"]])
            table = table.with_columns(id=ids)
        elif "ra" in table:
            table = table.with_columns(position_names(table))
        else:
            return table.with_columns(row_numbers), parsed, True
    parsed.check_ids(table["id"])
    return table, parsed, False


def _imported_spec(model: str, width: int) -> FeatureSpec:
    """Return the description of imported vectors, whose recipe records only their model's name and width."""
    recipe = Recipe(
        Rendering(pixels="vectors", stretch="none", version=0),
        ModelRecipe(
            backbone=IMPORTED, architecture=f"{width} numbers", weights=model, size=0, crop=1.0, views=1
        ),
    )
    if width <= _MAX_UNPROJECTED_WIDTH:
        search = SearchVector((_COLUMN,), width, method="whole")
    else:
        search = SearchVector((_COLUMN,))
    return FeatureSpec(recipe, {_COLUMN: width}, search)


def _in_order_of_store(root: UPath, name: str, listing: ObjectListing, file: VectorFile) -> ObjectListing:
    """Give objects that have no ids those of the store's rows, unless they are evidently other objects."""
    stored_ids = read_objects(root, [])["id"]
    if stored_ids.is_empty():
        return listing
    if len(stored_ids) != len(listing.table):
        raise UserError(
            f"{root} has {len(stored_ids):,} objects, and there are {len(listing.table):,} vectors without "
            "ids. Give their ids in a --catalog, or choose a new --store."
        )
    table = listing.table.with_columns(stored_ids)
    # A bare matrix cannot be meant as further objects of a store that has ids, so it is an update.
    is_update = listing.catalog is None and not stored_ids.equals(listing.table["id"])
    check_same_batch(root, table, 0 if is_update else _share_replaced(root, name, file))
    log.warning("The vectors have no ids, so they are taken to be in the store's order.")
    return replace(listing, table=table)


def _share_replaced(root: UPath, name: str, file: VectorFile) -> float | None:
    """Return the share of a feature set's vectors that differ from the file's, or None if it has none."""
    if name not in feature_names(root):
        return None
    done = FeatureSet(root, name).done(["pixel_hash"])
    if done.is_empty():
        return None
    sample = done.gather_every(len(done) // _ROWS_COMPARED + 1)
    hashes = _vector_hashes(_as_float16(file.take(sample["row"].to_numpy())))
    return int((sample["pixel_hash"] != pl.Series(hashes, dtype=pl.UInt64)).sum()) / len(sample)


def _prepare_store(
    root: UPath, name: str, spec: FeatureSpec, listing: ObjectListing
) -> tuple[FeatureSet, pl.Series]:
    """Add the objects, their labels and a feature set to the store.

    Return the feature set, and for each of its rows the row of the file that holds the vector, or null.
    """
    objects = listing.table
    if not read_manifest(root)["source"].get(IMPORTED):
        unknown = objects["id"].filter(~objects["id"].is_in(read_objects(root, [])["id"].implode()))
        if len(unknown):
            raise UserError(
                f"{root} has no objects {list_names(unknown, 3)}. Check --id-column, or choose a new --store."
            )
        # In a store of images, `file` says where the pixels are, so the catalogue must not change it.
        listing = replace(listing, table=objects.drop("file", strict=False))
    if name in feature_names(root) and FeatureSet(root, name).spec != spec:
        raise UserError(f"The feature set {name} holds vectors of another model or width. Give a new --name.")
    check_no_column_has_vanished(root, listing)

    take_listing(root, listing)
    ids = read_objects(root, [])["id"]
    features = create_features(root, name, spec, len(ids))
    features.grow(len(ids))
    return features, indices_of(ids, objects["id"])


def _write_vectors(features: FeatureSet, file: VectorFile, file_rows: pl.Series) -> int:
    """Copy the vectors into the feature set, shard by shard, and return how many are unusable."""
    failed = 0
    replaced = 0
    with progress("Importing", file.shape[0]) as advance:
        for shard in features.shards():
            shard_file_rows = file_rows[shard.start : shard.stop]
            rows = shard.start + np.flatnonzero(shard_file_rows.is_not_null().to_numpy())
            if not len(rows):
                continue
            vectors = _as_float16(file.take(shard_file_rows.drop_nulls().to_numpy()))
            largest = np.abs(vectors).max(axis=1)
            usable = np.isfinite(largest) & (largest >= _MIN_MAGNITUDE)
            replaced += _write_shard(shard, features.spec.search, rows, vectors, usable)
            failed += int((~usable).sum())
            advance(len(rows))
    if replaced:
        log.warning("Replaced %s vectors of %s that were different.", f"{replaced:,}", features.name)
    return failed


def _write_shard(
    shard: Shard, search: SearchVector, rows: np.ndarray, vectors: np.ndarray, usable: np.ndarray
) -> int:
    """Write the rows that are new or have changed, and return how many stored vectors they replace."""
    hashes = _vector_hashes(vectors)
    outcomes = pl.select(
        row=pl.Series(rows),
        state=pl.Series(np.where(usable, DONE, FAILED)),
        reason=pl.when(pl.Series(~usable)).then(pl.lit(_UNUSABLE_REASON)),
        pixel_hash=pl.Series(hashes, dtype=pl.UInt64),
    )
    before = shard.verified_record()[rows - shard.start]
    changed = (before["state"] == PENDING) | before["pixel_hash"].ne_missing(outcomes["pixel_hash"])
    if changed.any():
        to_store = usable & changed.to_numpy()
        columns = {_COLUMN: vectors[to_store]}
        columns[SEARCH] = search.project(columns)
        shard.write(outcomes.filter(changed), rows[to_store], columns)
    return int((changed & (before["state"] == DONE)).sum())


def _as_float16(vectors: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):  # A vector that overflows is recorded as failed.
        return np.ascontiguousarray(vectors, np.float16)


def _vector_hashes(vectors: np.ndarray) -> list[int]:
    """Return a 64-bit hash of each vector, which takes the place of an image's pixel hash."""
    return [int.from_bytes(hashlib.sha256(vector.data).digest()[:8]) for vector in vectors]

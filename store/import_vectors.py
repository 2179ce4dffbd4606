"""`import_vectors`: a feature set from embeddings that were made elsewhere."""

import hashlib
import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from upath import UPath

from store.disk.layout import as_path, check_name, create_store
from store.features.recipe import IMPORTED, ModelRecipe, Recipe, Rendering
from store.features.search_vector import SEARCH, SearchVector
from store.features.shards import DONE, FAILED, PENDING
from store.features.spec import FeatureSpec
from store.features.stored import FeatureSet, create_features
from store.messages.errors import UserError, list_names
from store.messages.log import log
from store.messages.notebook import as_html
from store.messages.progress import progress
from store.objects.catalogs.catalog import position_names, read_catalog
from store.objects.catalogs.columns import ColumnNames
from store.objects.file_names import without_suffix
from store.objects.labels import write_labels
from store.objects.table import indices_of, merge_objects, read_objects
from store.operations.vector_files import VectorFile, open_vectors
from store.options.types import Location

__all__ = ["ImportResult", "import_vectors"]

_COLUMN = "embedding"
_WIDEST_UNPROJECTED = 1024


@dataclass(frozen=True)
class ImportResult:
    """What an import did. It can be passed wherever a store's path is wanted."""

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
    model: str = "unnamed",
    vector_column: str | None = None,
    catalog: Any = None,
    id_column: str | None = None,
    label_column: str | None = None,
    ra_column: str | None = None,
    dec_column: str | None = None,
) -> ImportResult:
    """Put a matrix, a `.npy` file or a Parquet file of vectors into a new store or an existing one.

    `catalog` has a row for each vector, in the same order. `model` names what made the vectors: a head
    applies to another store only if that name and the width are the same there.
    """
    wanted = ColumnNames(id_column, None, label_column, ra_column, dec_column)
    with tempfile.TemporaryDirectory(prefix="skyembed-") as scratch:
        if isinstance(vectors, np.ndarray):
            np.save(path := Path(scratch, "imported.npy"), vectors)
        else:
            path = Path(vectors).expanduser()
        name = check_name(name or re.sub(r"[^\w.+-]+", "-", path.stem).strip("-.+")[:100] or "imported")
        root = as_path(store or os.environ.get("SKYEMBED_STORE") or f"{path.stem}.store")
        file = open_vectors(path, vector_column, Path(scratch))
        objects, numbered = _objects(file, catalog, wanted)
        features, places = _take_in(root, name, _spec(model, file.shape[1]), objects, numbered)
        failed = _fill(features, file, places)
    if failed:
        log.warning("%s vectors are unusable, and are failed rows. `store info` says why.", f"{failed:,}")
    return ImportResult(str(root), name, len(places), len(objects) - failed, failed)


def _objects(file: VectorFile, catalog: Any, wanted: ColumnNames) -> tuple[pl.DataFrame, bool]:
    """A row for each vector, and whether their ids are only row numbers."""
    numbers = pl.int_range(file.shape[0], eager=True).cast(pl.String).alias("id")
    if catalog is None and file.others is None:
        if wanted.by_role():
            raise UserError(
                "The vectors come without columns. Give the table that goes with them as --catalog."
            )
        return numbers.to_frame(), True
    read = read_catalog(file.others if catalog is None else catalog, wanted)
    log.info("%s", read.note)
    own = (
        read_catalog(file.others, ColumnNames()).table
        if catalog is not None and file.others is not None
        else None
    )
    table = read.for_rows(len(numbers), own["id"] if own is not None and "id" in own else None, "vectors")
    table = table if own is None else own.with_columns(table)
    if "id" not in table and "file" in table:
        table = table.with_columns(id=pl.Series([name and without_suffix(name) for name in table["file"]]))
    if "id" not in table and "ra" not in table:
        return table.with_columns(numbers), True
    table = table if "id" in table else table.with_columns(position_names(table))
    read.check_ids(table["id"])
    return table, False


def _spec(model: str, width: int) -> FeatureSpec:
    recipe = Recipe(
        Rendering("vectors", "none", 0), ModelRecipe(IMPORTED, f"{width} numbers", model, 0, 1.0, 1)
    )
    whole = SearchVector((_COLUMN,), width, "whole")
    return FeatureSpec(
        recipe, {_COLUMN: width}, whole if width <= _WIDEST_UNPROJECTED else SearchVector((_COLUMN,))
    )


def _take_in(
    root: UPath, name: str, spec: FeatureSpec, objects: pl.DataFrame, numbered: bool
) -> tuple[FeatureSet, pl.Series]:
    """The feature set, and for each of its rows the vector's place in the file, or null."""
    of_images = not create_store(root, {"path": None, IMPORTED: True})["source"].get(IMPORTED)
    known = read_objects(root, [])["id"]
    if numbered and len(known):
        if len(known) != len(objects):
            raise UserError(
                f"{root} has {len(known):,} objects, and there are {len(objects):,} vectors without ids. "
                "Give their ids in a --catalog, or choose a new --store."
            )
        log.warning("The vectors have no ids, so they are taken to be in the store's order.")
        objects = objects.with_columns(known)
    if of_images and len(unknown := objects["id"].filter(~objects["id"].is_in(known.implode()))):
        raise UserError(
            f"{root} has no objects {list_names(unknown, 3)}. Check --id-column, or choose a new --store."
        )
    if (root / "features.zarr" / name / "zarr.json").exists() and FeatureSet(root, name).spec != spec:
        raise UserError(f"The feature set {name} holds vectors of another model or width. Give a new --name.")
    merge_objects(root, objects.drop("label", *["file"] * of_images, strict=False))
    if "label" in objects:
        write_labels(root, objects.drop_nulls("label"), f"import:{name}", repeated=True)
    ids = read_objects(root, []).select("id")
    features = create_features(root, name, spec, len(ids))
    features.grow(len(ids))
    return features, indices_of(ids["id"], objects["id"])


def _fill(features: FeatureSet, file: VectorFile, places: pl.Series) -> int:
    failed = replaced = 0
    with progress("Importing", file.shape[0]) as advance:
        for shard in features.shards():
            here = places[shard.start : shard.stop]
            rows = shard.start + np.flatnonzero(here.is_not_null().to_numpy())
            if not len(rows):
                continue
            exact = file.take(here.drop_nulls().to_numpy())
            with np.errstate(over="ignore"):
                vectors = np.ascontiguousarray(exact, np.float16)
            largest = np.abs(vectors).max(axis=1)
            # Under 1e-4, float16 starts to lose digits.
            good = np.isfinite(largest) & (largest >= 1e-4)
            hashes = [int.from_bytes(hashlib.sha256(vector.data).digest()[:8]) for vector in vectors]
            why = "the vector is NaN or zero, or outside float16's range; scale it to values near 1"
            outcomes = pl.select(
                row=pl.Series(rows),
                state=pl.Series(np.where(good, DONE, FAILED)),
                reason=pl.when(pl.Series(~good)).then(pl.lit(why)),
                pixel_hash=pl.Series(hashes, dtype=pl.UInt64),
            )
            before = shard.sound_record()[rows - shard.start]
            new = (before["state"] == PENDING) | before["pixel_hash"].ne_missing(outcomes["pixel_hash"])
            replaced += int((new & (before["state"] == DONE)).sum())
            if new.any():
                kept = {_COLUMN: vectors[good & new.to_numpy()]}
                kept[SEARCH] = features.spec.search.project(kept)
                shard.write(outcomes.filter(new), rows[good & new.to_numpy()], kept)
            failed += int((~good).sum())
            advance(len(rows))
    if replaced:
        log.warning("Replaced %s vectors of %s that were different.", f"{replaced:,}", features.name)
    return failed

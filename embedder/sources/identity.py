"""Telling which of a store's objects each listed image is: by where it lies, or by its pixels."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count
from typing import Any

import polars as pl
from upath import UPath

from cluster.local import cores
from embedder.images.pixels import BadImage
from embedder.images.render import VERSION, pixel_hash
from embedder.sources.base import Source
from embedder.sources.pictures import read_pixels
from store.objects.table import read_objects
from store.operations.listings.listing import LOCATION_COLUMNS

__all__ = [
    "COMPARED",
    "has_same_pixels",
    "ids_at_locations",
    "location_columns",
    "read_pixel_hashes",
    "with_ids",
    "with_store_ids",
]

COMPARED = ("pixel_hash", "version", "outdated")
"""The columns of a record by which `has_same_pixels` knows an image."""

_BATCH_SIZE = 1024  # A thread pool takes all its inputs at once, so batches bound the memory that is used.


def location_columns(source: Source) -> list[str]:
    """Return the columns of a source that say where each image lies."""
    return [name for name in LOCATION_COLUMNS if name in source.objects]


def with_store_ids(root: UPath, source: Source) -> Source:
    """Return a source in which each file has the id that the store knows it by.

    An id that was made from a file's name stays with the object when the file is moved.
    """
    if not source.named_by_location:
        return source
    location = location_columns(source)
    stored = read_objects(root, location)
    if not set(location) <= set(stored.columns):
        return source
    return with_ids(source, ids_at_locations(source, stored), stored["id"])


def ids_at_locations(source: Source, stored: pl.DataFrame) -> pl.Series:
    """Return the id of the one `stored` object at each of a source's locations, or null."""
    location = location_columns(source)
    known = stored.unique(location, keep="none").select("id", *location)
    return source.objects.select(location).join(known, on=location, how="left", maintain_order="left")["id"]


def with_ids(source: Source, known_ids: pl.Series, stored_ids: pl.Series) -> Source:
    """Return a source whose objects have the `known_ids`, and their own ids where those are null.

    If an object's own id now belongs to another, it gets a suffix such as "~2" that none of the store's has.
    """
    own_ids = source.objects["id"]
    ids = known_ids.fill_null(own_ids)
    is_taken = known_ids.is_null() & own_ids.is_in(known_ids.drop_nulls().implode())
    if is_taken.any():
        in_use = {name for name in (*ids, *stored_ids) if "~" in name}
        free_ids = [_free_id(name, in_use) for name in own_ids.filter(is_taken)]
        ids = ids.scatter(is_taken.arg_true(), free_ids)
    return replace(source, objects=source.objects.with_columns(id=ids))


def _free_id(name: str, in_use: set[str]) -> str:
    return next(f"{name}~{number}" for number in count(2) if f"{name}~{number}" not in in_use)


def read_pixel_hashes(source: Source, indices: pl.Series) -> pl.Series:
    """Return the hash of the pixels of a source's objects at `indices`, or null where they cannot be read."""
    return _read_fingerprints(source, indices)["pixel_hash"]


def has_same_pixels(source: Source, indices: pl.Series, records: pl.DataFrame) -> pl.Series:
    """Return whether each object at `indices` has the pixels that were embedded, as far as can be told.

    `records` has the `COMPARED` columns of each. A hash that an earlier version took proves nothing against
    an image that it may have read differently.
    """
    now = _read_fingerprints(source, indices)
    is_from_earlier_version = records["version"].ne_missing(VERSION) | records["outdated"].fill_null(False)
    return now["pixel_hash"].eq_missing(records["pixel_hash"]) | (
        is_from_earlier_version & now["is_corrected"]
    )


def _read_fingerprints(source: Source, indices: pl.Series) -> pl.DataFrame:
    def read(location: dict[str, Any]) -> tuple[int | None, bool]:
        try:
            pixels = read_pixels(source.reader, location)
        except BadImage:
            return None, False
        return pixel_hash(pixels), pixels.is_corrected

    rows: list[tuple[int | None, bool]] = []
    with ThreadPoolExecutor(cores()) as pool:
        for batch in source.locations[indices].iter_slices(_BATCH_SIZE):
            rows += pool.map(read, batch.to_dicts())
    return pl.DataFrame(rows, {"pixel_hash": pl.UInt64, "is_corrected": pl.Boolean}, orient="row")

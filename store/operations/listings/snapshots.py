"""What each catalogue said when it was last read, which a store keeps under `catalogs/`."""

import hashlib
import os
from typing import Any

import polars as pl
from upath import UPath

from store.disk.files import read_json, read_parquet, write_json, write_parquet
from store.disk.layout import catalog_of
from store.objects.labels import DATASET
from store.operations.listings.listing import ObjectListing

__all__ = ["Snapshot", "is_dataset_catalog", "snapshot_files"]

_FOLDER = "catalogs"


def snapshot_files(root: UPath, pattern: str = "*") -> list[UPath]:
    """Return those files of a store's snapshots whose names match a pattern."""
    return sorted((root / _FOLDER).glob(pattern))


def is_dataset_catalog(root: UPath, path: str | None) -> bool:
    """Return whether a file is the catalogue that the store remembers for its dataset."""
    remembered = catalog_of(root)
    return path is not None and remembered is not None and _real_path(path) == _real_path(remembered)


def _real_path(path: str) -> str:
    return path if "://" in path else os.path.realpath(path)


class Snapshot:
    """The last reading of the catalogue that a listing comes from.

    The dataset has one snapshot, whichever file its catalogue is in. Imports have one for each file.
    """

    def __init__(self, root: UPath, listing: ObjectListing) -> None:
        if listing.origin == DATASET or is_dataset_catalog(root, listing.path):
            name = DATASET
        else:
            identity = _real_path(listing.path) if listing.path else listing.origin
            name = f"import-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"
        self._values_path = root / _FOLDER / f"{name}.parquet"
        self._header_path = root / _FOLDER / f"{name}.json"

    def values(self) -> pl.DataFrame | None:
        """Return the values by `id`, or None if the catalogue has not been read before."""
        return read_parquet(self._values_path) if self._values_path.exists() else None

    def header(self) -> dict[str, Any] | None:
        """Return the catalogue's own names for its `columns`, and the name for each of its `roles`."""
        return read_json(self._header_path) if self._header_path.exists() else None

    def save(self, listing: ObjectListing, values: pl.DataFrame, earlier: pl.DataFrame | None) -> None:
        """Replace the `earlier` values by the present ones.

        Rows and columns that are not listed now are kept, so that they bring no news if they come back.
        """
        if earlier is not None:
            listed_names = set(values.columns)
            absent_columns = [name for name in earlier.columns if name not in listed_names]
            kept = earlier.select("id", *map(earlier.get_column, absent_columns))
            present = values.join(kept, on="id", how="left", maintain_order="left")
            absent_rows = earlier.join(values.select("id"), on="id", how="anti", maintain_order="left")
            values = pl.concat([present, absent_rows], how="diagonal_relaxed")
        if earlier is None or not values.equals(earlier):
            write_parquet(self._values_path, values)

        catalog = listing.catalog
        header = {
            "columns": list(catalog.column_names) if catalog else [],
            "roles": catalog.found.by_role() if catalog else {},
        }
        if header != self.header():
            write_json(self._header_path, header)

"""The objects that a dataset or an import lists, and what is known about where their values come from."""

from dataclasses import dataclass

import polars as pl

from store.objects.catalogs.catalog import Catalog

__all__ = ["LOCATION_COLUMNS", "ObjectListing"]

LOCATION_COLUMNS = ("file", "index")
"""The columns that say where an object's pixels are: a file, and for a stack the index in that file."""


@dataclass(frozen=True)
class ObjectListing:
    """One reading of a dataset or of an import's catalogue.

    Attributes
    ----------
    table : polars.DataFrame
        A row for each object, with its `id`, perhaps its `label`, and its other values.
    origin : str
        The origin under which its labels are recorded.
    catalog : Catalog, optional
        The catalogue that the values were read from.
    path : str, optional
        The absolute path of that catalogue. It is None for a table in memory.
    folder_labels : bool
        Whether the labels are the names of the images' folders.
    """

    table: pl.DataFrame
    origin: str
    catalog: Catalog | None = None
    path: str | None = None
    folder_labels: bool = False

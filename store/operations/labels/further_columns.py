"""Keeping the columns that a table of labels has beside its labels, such as a grader's notes."""

import polars as pl
from upath import UPath

from store.disk.files import list_parts, read_parquet
from store.messages.errors import list_names
from store.messages.log import log
from store.objects.catalogs.catalog import Catalog
from store.objects.descriptions import add_descriptions
from store.objects.table import merge_objects, read_objects, with_common_types
from store.operations.listings.snapshots import snapshot_files

__all__ = ["keep_further_columns"]


def keep_further_columns(root: UPath, catalog: Catalog, ids: pl.Series) -> list[str]:
    """Add a table's further columns to the store's objects, and return their names.

    `ids` has the object of each row, or null. A column that the store has from a catalogue stays as it is,
    because no undo could restore it. A warning names the columns whose values are left out.
    """
    used = catalog.found.by_role().values()
    names = [name for name in catalog.column_names if name not in used]
    # A column whose name has a meaning in a store was renamed when the table was read.
    unreserved = set(catalog.table.columns) - catalog.found.by_role().keys()
    reserved = [name for name in names if name not in unreserved]
    columns = [catalog.table[name] for name in names if name not in reserved]
    if not names:
        return []
    rows = pl.DataFrame([ids.alias("id"), *columns]).drop_nulls("id").unique("id", keep="last")

    catalogued = _catalogue_columns(root)
    kept = [column.name for column in columns if column.name not in catalogued]
    if kept:
        new_values = rows.select("id", *map(rows.get_column, kept))
        if overwritten := _differing_columns(root, new_values, only_filled=True):
            log.warning("Replaced earlier values in the column(s) %s.", list_names(overwritten))
        merge_objects(root, new_values)
        add_descriptions(root, {name: entry for name, entry in catalog.descriptions.items() if name in kept})
        log.info("Kept the further column(s) %s with the objects.", list_names(kept))
    if left_out := [*reserved, *_differing_columns(root, rows.drop(kept))]:
        log.warning(
            "Left out the column(s) %s, because the store has its own. Rename a column to keep it.",
            list_names(left_out),
        )
    return kept


def _catalogue_columns(root: UPath) -> set[str]:
    """Return the names of the columns that a dataset or an import has given the store."""
    files = [*list_parts(root / "objects"), *snapshot_files(root, "*.parquet")]
    return {name for path in files for name in read_parquet(path, rows=0).columns}


def _differing_columns(root: UPath, rows: pl.DataFrame, *, only_filled: bool = False) -> list[str]:
    """Return the columns in which `rows` has any value other than the store's.

    With `only_filled`, a value that the store lacks is no difference.
    """
    stored = rows.select("id").join(read_objects(root, rows.columns), on="id", maintain_order="left")
    before, given = with_common_types(stored, rows)
    differing = []
    for name in rows.columns:
        differs = given[name].is_not_null() & given[name].ne_missing(before[name])
        if (differs & before[name].is_not_null() if only_filled else differs).any():
            differing.append(name)
    return differing

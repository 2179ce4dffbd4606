"""Joining a catalogue to a stack of images."""

import polars as pl

from store.objects.catalogs.catalog import Catalog, position_names

__all__ = ["join_catalog"]


def join_catalog(
    objects: pl.DataFrame, catalog: Catalog, *, numbered: bool, match_by_id: bool
) -> tuple[pl.DataFrame, bool]:
    """Add the columns of a catalogue that has a row for each image.

    Parameters
    ----------
    objects : DataFrame
        The stack's objects.
    catalog : Catalog
        The catalogue.
    numbered : bool
        Whether the objects' ids are row numbers. If so, and the catalogue has no ids, the objects are named
        after their positions if those are all known and distinct.
    match_by_id : bool
        Whether the objects already have ids by which to match the rows. Otherwise rows are taken in order.

    Returns
    -------
    objects : DataFrame
        The objects, with the catalogue's columns.
    numbered : bool
        Whether the ids are still row numbers.
    """
    rows = catalog.for_rows(len(objects), objects["id"] if match_by_id else None, "images")
    rows = rows.rename({"file": "file_catalog"}, strict=False)
    if numbered and "id" not in rows and "ra" in rows:
        names = position_names(rows)
        if not names.has_nulls() and names.is_unique().all():
            rows = rows.with_columns(names)
    still_numbered = numbered and "id" not in rows
    return objects.with_columns(rows), still_numbered

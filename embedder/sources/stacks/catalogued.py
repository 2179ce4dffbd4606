"""Joining a catalogue to a stack of images."""

import numpy as np
import polars as pl

from store.messages.errors import UserError
from store.objects.catalogs.catalog import Catalog, position_names
from store.objects.groups import arcseconds, sky_vectors

__all__ = ["join_catalog"]

_MOST_ARCSEC_APART = 10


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
    if not (match_by_id and "id" in catalog.table):
        _check_same_positions(objects, rows, catalog.raw.name)
    rows = rows.rename({"file": "file_catalog"}, strict=False)
    if numbered and "id" not in rows and "ra" in rows:
        names = position_names(rows)
        if not names.has_nulls() and names.is_unique().all():
            rows = rows.with_columns(names)
    still_numbered = numbered and "id" not in rows
    return objects.with_columns(rows), still_numbered


def _check_same_positions(objects: pl.DataFrame, rows: pl.DataFrame, name: str) -> None:
    """Refuse rows that are taken in order, if their positions show that they are in another order."""
    if "ra" not in objects or "ra" not in rows:
        return
    ours, theirs = (sky_vectors(table["ra"].to_numpy(), table["dec"].to_numpy()) for table in (objects, rows))
    apart = np.flatnonzero(arcseconds(np.linalg.norm(ours - theirs, axis=1)) > _MOST_ARCSEC_APART)
    if len(apart):
        raise UserError(
            f"The rows of {name} are taken in the order of the images, but {len(apart):,} of them lie over "
            f"{_MOST_ARCSEC_APART} arcsec from their image, such as that for {objects['id'][int(apart[0])]}. "
            "Give the catalogue the images' ids, or embed without it and use `store label --match 1arcsec`."
        )

"""Taking a listing's objects, values and labels into a store."""

import polars as pl
from upath import UPath

from store.disk.files import locked
from store.messages.errors import list_names
from store.messages.log import log
from store.objects.descriptions import add_descriptions
from store.objects.labels import DATASET
from store.objects.sides import FIXED_SPLIT
from store.objects.table import blank_values, indices_of, merge_objects, read_objects
from store.operations.listings.labels import take_labels
from store.operations.listings.listing import LOCATION_COLUMNS, ObjectListing
from store.operations.listings.snapshots import Snapshot, is_dataset_catalog

__all__ = ["take_listing"]


def take_listing(root: UPath, listing: ObjectListing) -> None:
    """Add a listing's new objects to a store, and apply whatever has changed in it since it was last read.

    Every step can be repeated, and the snapshot is saved last. So if the process dies, the next reading
    finds the same changes and completes them.
    """
    with locked(root, "catalogs"):
        _take_listing(root, listing)


def _take_listing(root: UPath, listing: ObjectListing) -> None:
    snapshot = Snapshot(root, listing)
    earlier = snapshot.values()
    table = _with_earlier_spelling(listing.table, earlier)
    # Locations and fixed sides come from the files as they are now, so they are not the catalogue's values.
    values = table.drop(*LOCATION_COLUMNS, FIXED_SPLIT, strict=False)
    if listing.folder_labels:
        values = values.drop("label", strict=False)

    unlabelled = table.drop("label", strict=False)
    stored_ids = read_objects(root, [])["id"]
    changed, blanked = _changes(unlabelled, _values_before(root, listing, earlier), stored_ids)
    # New objects come before their labels, and labels before new locations: whether a label came from a
    # folder is judged by the file that the store still has for the object.
    is_new = ~table["id"].is_in(stored_ids.implode())
    if is_new.any():
        merge_objects(root, changed.filter(is_new))
    if "label" in table:
        take_labels(root, listing, earlier)
    if not is_new.all():
        merge_objects(root, changed.filter(~is_new))
    blank_values(root, blanked)
    if listing.catalog:
        add_descriptions(root, listing.catalog.descriptions)
    if values.width > 1:
        snapshot.save(listing, values, earlier)
    if blanked:
        counts = (f"{name} ({len(ids):,})" for name, ids in blanked.items())
        log.warning("Removed the values that were blanked in the catalogue: %s.", list_names(counts))


def _with_earlier_spelling(table: pl.DataFrame, earlier: pl.DataFrame | None) -> pl.DataFrame:
    """Return the table with the old name of each column whose name has only changed its letter case."""
    if earlier is None:
        return table
    names = set(table.columns)
    earlier_names = set(earlier.columns)
    absent = {name.casefold(): name for name in earlier_names - names}
    return table.rename({name: absent.pop(name.casefold(), name) for name in names - earlier_names})


def _values_before(root: UPath, listing: ObjectListing, earlier: pl.DataFrame | None) -> pl.DataFrame | None:
    """Return the values of the last reading. In a store without snapshots, its own values stand for those."""
    if earlier is not None or listing.origin != DATASET or not is_dataset_catalog(root, listing.path):
        return earlier
    # The store's positions and locations may come from the images, and not from the catalogue.
    stored = read_objects(root, listing.table.columns)
    return stored.drop("ra", "dec", *LOCATION_COLUMNS, FIXED_SPLIT, strict=False)


def _changes(
    table: pl.DataFrame, earlier: pl.DataFrame | None, stored_ids: pl.Series
) -> tuple[pl.DataFrame, dict[str, pl.Series]]:
    """Return the table with null for each value that is as it was, and for each column the ids now blank."""
    if earlier is None:
        return table, {}
    earlier = earlier.join(stored_ids.to_frame(), on="id", how="semi")
    earlier_rows = indices_of(table["id"], earlier["id"])
    columns = []
    blanked = {}
    earlier_names = set(earlier.columns)
    for column in table.drop("id"):
        if column.name not in earlier_names:
            continue
        before = earlier[column.name].gather(earlier_rows)
        columns.append(column.zip_with(_differs(column, before), column.clear(len(column))))
        blank_ids = table["id"].filter(column.is_null() & before.is_not_null())
        if len(blank_ids):
            blanked[column.name] = blank_ids
    return table.with_columns(columns), blanked


def _differs(column: pl.Series, before: pl.Series) -> pl.Series:
    """Return a mask of the values that differ, in a type that holds both columns."""
    if column.dtype != before.dtype:
        both = pl.concat([column.to_frame(), before.to_frame()], how="vertical_relaxed").to_series()
        return both.head(len(column)).ne_missing(both.tail(len(column)))
    return column.ne_missing(before)

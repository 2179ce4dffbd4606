"""Joining a catalogue to the image files that it describes."""

import shlex

import polars as pl

from embedder.sources.base import PROBLEM
from embedder.sources.files.folders import check_unique_files, with_folder_labels
from embedder.sources.files.listing import Listing
from store.messages.errors import UserError, list_names
from store.objects.catalogs.catalog import Catalog
from store.objects.file_names import match_names, without_suffix

__all__ = ["find_files", "with_files"]

_ROWS_TRIED = 100


def find_files(catalog: Catalog, listing: Listing) -> pl.Series:
    """Each row's place in the listing, by its file or else its id, or null."""
    names = next((catalog.table[role] for role in ("file", "id") if role in catalog.table), None)
    if names is None:
        return pl.repeat(None, len(catalog.table), dtype=pl.UInt32, eager=True)
    return match_names(names, listing.files, listing.root.name)


def with_files(catalog: Catalog, listing: Listing, places: pl.Series) -> tuple[pl.DataFrame, list[str]]:
    """The catalogue's rows as objects, and notes for the user.

    A row without an image will be a failed one.
    """
    table = catalog.table
    if places.is_null().all():
        raise UserError(_nothing_matches(catalog, listing))
    found = with_folder_labels(listing.files).select(pl.all().gather(places))
    named = table["file" if "file" in table else "id"]
    if "id" not in table:
        check_unique_files(listing.files[places.drop_nulls().unique()])
        missing = pl.Series([name and without_suffix(name) for name in named], dtype=pl.String)
        table = table.with_columns(id=found["id"].fill_null(missing))
    catalog.check_ids(table["id"])
    problem = pl.format("no image file, or more than one, is called {}", named).fill_null(
        "the catalogue names no file"
    )
    table = table.with_columns(
        found["file"],
        pl.when(places.is_null()).then(problem).alias(PROBLEM),
        *(column for column in found if column.name not in ("id", "file", *table.columns)),
    )
    left = listing.files["file"].filter(~pl.int_range(len(listing.files), eager=True).is_in(places.implode()))
    note = (
        f"Left out {len(left):,} image(s) that are not in the catalogue: {list_names(left.head(3))}. To have them "
        "too, add rows for them, or embed into a new --store without --catalog and then use `store label`."
    )
    return table, [note] * (len(left) > 0)


def _nothing_matches(catalog: Catalog, listing: Listing) -> str:
    table = catalog.table
    for column in table.head(_ROWS_TRIED).select(pl.selectors.string() | pl.selectors.integer()):
        if match_names(column.cast(pl.String), listing.files, listing.root.name).count() > len(column) / 2:
            advice = f"Add --id-column {shlex.quote(column.name)}."
            return f"{catalog.raw.name} names the images in its column {column.name}. {advice}"
    names = next((table[role] for role in ("file", "id") if role in table), None)
    has = f"columns {list_names(table.columns)}" if names is None else list_names(names.head(3))
    mosaic = " If the images are mosaics to cut its positions from, give --cutout." * ("ra" in table)
    return (
        f"No row of {catalog.raw.name} names an image in {listing.root}. It has {has}, and the images are "
        f"{list_names(listing.files['file'].head(3))}. Choose a column with --file-column or --id-column.{mosaic}"
    )

"""Joining a catalogue to the image files that it describes."""

import shlex

import polars as pl

from embedder.sources.base import PROBLEM
from embedder.sources.files.folders import check_unique_files
from embedder.sources.files.listing import Listing
from store.messages.errors import UserError, list_names
from store.objects.catalogs.catalog import Catalog
from store.objects.file_names import match_names, without_suffix

__all__ = ["join_to_files", "match_files"]

_ROWS_TRIED = 100  # How many rows are searched for a column that names the images.


def match_files(catalog: Catalog, listing: Listing) -> pl.Series:
    """Return the index in the listing of each catalogue row's file, or null where there is no one match."""
    names = _image_names(catalog.table)
    if names is None:
        return pl.repeat(None, len(catalog.table), dtype=pl.UInt32, eager=True)
    return match_names(names, listing.files, listing.root.name)


def _image_names(table: pl.DataFrame) -> pl.Series | None:
    """Return the column by which a catalogue names its images: `file`, or else `id`."""
    return next((table[name] for name in ("file", "id") if name in table), None)


def join_to_files(
    catalog: Catalog, listing: Listing, file_indices: pl.Series
) -> tuple[pl.DataFrame, list[str]]:
    """Return the catalogue's rows as objects with their files, and notes for the user.

    The listing's further columns, such as its folders' labels, fill those that the catalogue lacks.
    `file_indices` comes from `match_files`. A row without an image is kept, and will be recorded as failed.
    """
    table = catalog.table
    names = _image_names(table)
    if names is None or file_indices.is_null().all():
        raise UserError(_no_match_message(catalog, listing))
    matched = listing.files.select(pl.all().gather(file_indices))
    if "id" not in table:
        check_unique_files(listing.files[file_indices.drop_nulls().unique()])
        fallback_ids = pl.Series([name and without_suffix(name) for name in names], dtype=pl.String)
        table = table.with_columns(id=matched["id"].fill_null(fallback_ids))
    catalog.check_ids(table["id"])
    not_found = pl.format("no image file, or more than one, is called {}", names)
    problem = pl.when(file_indices.is_null()).then(not_found.fill_null("the catalogue names no file"))
    folder_columns = [column for column in matched if column.name not in ("id", "file", *table.columns)]
    table = table.with_columns(matched["file"], problem.alias(PROBLEM), *folder_columns)
    return table, _notes_on_uncatalogued_files(listing, file_indices)


def _notes_on_uncatalogued_files(listing: Listing, file_indices: pl.Series) -> list[str]:
    is_catalogued = pl.int_range(len(listing.files), eager=True).is_in(file_indices.implode())
    left_out = listing.files["file"].filter(~is_catalogued)
    if left_out.is_empty():
        return []
    return [
        f"Left out {len(left_out):,} image(s) that are not in the catalogue: {list_names(left_out.head(3))}. "
        "To have them too, add rows for them, or embed into a new --store without --catalog and then use "
        "`store label`."
    ]


def _no_match_message(catalog: Catalog, listing: Listing) -> str:
    """Say that no row names an image, and suggest a column that does if there is one."""
    table = catalog.table
    for column in table.head(_ROWS_TRIED).select(pl.selectors.string() | pl.selectors.integer()):
        matches = match_names(column.cast(pl.String), listing.files, listing.root.name)
        if matches.count() > len(column) / 2:
            advice = f"Add --id-column {shlex.quote(column.name)}."
            return f"{catalog.raw.name} names the images in its column {column.name}. {advice}"
    names = _image_names(table)
    contents = f"columns {list_names(table.columns)}" if names is None else list_names(names.head(3))
    message = (
        f"No row of {catalog.raw.name} names an image in {listing.root}. It has {contents}, and the images "
        f"are {list_names(listing.files['file'].head(3))}. Choose a column with --file-column or --id-column."
    )
    if "ra" in table:
        message += " If the images are mosaics to cut its positions from, give --cutout."
    return message

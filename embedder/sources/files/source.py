"""A dataset of image files: by themselves, with a catalogue, or as mosaics to cut from."""

from dataclasses import replace

import polars as pl

from embedder.sources.base import Source, SourceKind
from embedder.sources.files.catalogued import find_files, with_files
from embedder.sources.files.folders import check_unique_files, with_folder_labels
from embedder.sources.files.listing import list_files
from embedder.sources.files.reader import FileReader
from embedder.sources.options import (
    SourceOptions,
    column_names,
)
from embedder.sources.storage import located
from store.messages.errors import UserError, list_names
from store.objects.catalogs.catalog import Catalog, position_names, read_catalog
from store.objects.catalogs.columns import unit_in_name
from store.objects.catalogs.values import as_number
from store.objects.file_names import IMAGE_SUFFIX
from store.options.lengths import Length, SizeRule, parse_size
from store.options.values import split_commas

__all__ = ["FILES", "file_source"]


def open_files(path: str, options: SourceOptions) -> Source | None:
    """List a folder, a file or a pattern of image files."""
    if located(path).is_file() and not IMAGE_SUFFIX.search(path):
        raise UserError(
            f"{path} is not an image or a stack that can be read. Give JPEG, PNG, TIFF, WebP, FITS, "
            "HDF5 or .npy, unpacked from any archive. A table goes to --catalog."
        )
    try:
        return file_source(path, options)
    except FileNotFoundError:
        return None


FILES = SourceKind(open_files)


def file_source(path: str, options: SourceOptions) -> Source:
    """With `--cutout` and positions, the files are mosaics unless the catalogue names them."""
    listing = list_files(path, tuple(split_commas(options["bands"]) or ()))
    size = parse_size(options["cutout"]) if options["cutout"] else None
    if options["min_cutout"] and not size:
        raise UserError("--min-cutout goes with --cutout, as in --cutout '3*Maj' --min-cutout 30arcsec.")
    if options["catalog"] is None:
        if needs := [f"{role}-column" for role in column_names(options).by_role()] or ["cutout"] * bool(
            size and size.column
        ):
            raise UserError(f"--{needs[0]} names a column, so it needs a --catalog.")
        check_unique_files(listing.files)
        reader = FileReader(listing.root, options, listing.bands, size)
        return Source(path, with_folder_labels(listing.files), reader, listing.root)

    catalog = read_catalog(options["catalog"], column_names(options))
    if size and size.column:
        catalog, size = _with_sizes(catalog, size, size.column)
    positioned = bool(size) and "ra" in catalog.table
    reader = FileReader(listing.root, options, listing.bands, size, positioned)
    places = find_files(catalog, listing)
    matched = len(places) - places.null_count()
    if positioned and ("{tile}" in path or matched < min(len(places), len(listing.files)) / 2):
        from embedder.sources.files.mosaics import on_tiles

        objects, notes = on_tiles(catalog, listing, reader)
    else:
        if positioned and "id" not in catalog.table and places.drop_nulls().is_duplicated().any():
            catalog = replace(catalog, table=catalog.table.with_columns(position_names(catalog.table)))
        objects, notes = with_files(catalog, listing, places)
    first = [name for name in ("id", "file") if name in objects]
    return Source(
        path, objects.select(*first, pl.exclude(first)), reader, listing.root, notes=[catalog.note, *notes]
    )


def _with_sizes(catalog: Catalog, size: SizeRule, wanted: str) -> tuple[Catalog, SizeRule]:
    """Find the column of sizes, and take its unit from the catalogue unless the user gave one."""
    table = catalog.table
    name = next(
        (n for n in (wanted, *table.columns) if n in table and n.casefold() == wanted.casefold()), None
    )
    if name is None or (sizes := as_number(table[name])).is_null().all():
        numeric = [column.name for column in table if column.dtype.is_numeric()]
        raise UserError(
            f'{catalog.raw.name} has no numbers in "{wanted}" for --cutout. Choose from: {list_names(numeric, 40)}.'
        )
    unit, length = catalog.raw.units.get(name) or unit_in_name(name), size.length
    if unit and not size.unit_given:
        length = Length.parse(f"{length.value:f}{unit}", f"--cutout, in the unit of {name},")
    return replace(catalog, table=table.with_columns(sizes)), SizeRule(length, name)

"""A dataset of image files: by themselves, with a catalogue, or as mosaics to cut from."""

from dataclasses import replace

import polars as pl

from embedder.sources.base import Source, SourceKind
from embedder.sources.files.catalogued import join_to_files, match_files
from embedder.sources.files.folders import check_unique_files, with_folder_labels
from embedder.sources.files.listing import Listing, list_files
from embedder.sources.files.reader import FileReader
from embedder.sources.options import SourceOptions, column_names
from embedder.sources.storage import parse_location
from store.messages.errors import UserError, list_names
from store.objects.catalogs.catalog import Catalog, position_names, read_catalog
from store.objects.catalogs.columns import unit_in_name
from store.objects.catalogs.numbers import as_number
from store.objects.file_names import IMAGE_SUFFIX
from store.options.lengths import Length, SizeRule, parse_size
from store.options.values import split_commas

__all__ = ["FILES", "file_source"]


def open_files(path: str, options: SourceOptions) -> Source | None:
    """List a folder, a file or a pattern of image files, or return None if there is no such path."""
    if parse_location(path).is_file() and not IMAGE_SUFFIX.search(path):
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
    """List image files, and join them to the catalogue if there is one."""
    listing = list_files(path, tuple(split_commas(options["bands"]) or ()))
    size = parse_size(options["cutout"]) if options["cutout"] else None
    if options["min_cutout"] and not size:
        raise UserError("--min-cutout goes with --cutout, as in --cutout '3*Maj' --min-cutout 30arcsec.")
    if options["catalog"] is not None:
        return _catalogued_source(path, listing, size, options)
    _check_no_column_is_named(options, size)
    check_unique_files(listing.files)
    reader = FileReader(listing.root, options, listing.bands, size)
    objects = with_folder_labels(listing.files)
    return Source(
        path, objects, reader, listing.root, named_by_location=True, folder_labels=True, may_be_mixed=True
    )


def _check_no_column_is_named(options: SourceOptions, size: SizeRule | None) -> None:
    """Refuse the options that name a column, for a dataset that has no catalogue."""
    flags = [f"--{role}-column" for role in column_names(options).by_role()]
    if size and size.column:
        flags.append("--cutout")
    if flags:
        raise UserError(f"{flags[0]} names a column, so it needs a --catalog.")


def _catalogued_source(path: str, listing: Listing, size: SizeRule | None, options: SourceOptions) -> Source:
    """Return a source with an object for each row of the catalogue.

    With `--cutout` and positions, the files are taken for mosaics unless the catalogue names them.
    """
    catalog = read_catalog(options["catalog"], column_names(options))
    if size and size.column:
        catalog, size = _resolve_size_column(catalog, size, size.column)
    at_positions = bool(size) and "ra" in catalog.table
    reader = FileReader(listing.root, options, listing.bands, size, at_positions)
    file_indices = match_files(catalog, listing)
    few_match = file_indices.count() < min(len(file_indices), len(listing.files)) / 2
    if at_positions and ("{tile}" in path or few_match):
        from embedder.sources.files.mosaics import assign_tiles

        objects, notes = assign_tiles(catalog, listing, reader)
        named_by_location = False
    else:
        if at_positions and "id" not in catalog.table and file_indices.drop_nulls().is_duplicated().any():
            # Several objects are cut from one file, so the file's name cannot be their id.
            catalog = replace(catalog, table=catalog.table.with_columns(position_names(catalog.table)))
        objects, notes = join_to_files(catalog, listing, file_indices)
        named_by_location = "id" not in catalog.table
    leading = [name for name in ("id", "file") if name in objects]
    objects = objects.select(*leading, pl.exclude(leading))
    return Source(
        path,
        objects,
        reader,
        listing.root,
        notes=[catalog.note, *notes],
        catalog=catalog,
        named_by_location=named_by_location,
        folder_labels=catalog.found.label is None,
        may_be_mixed=not at_positions,
    )


def _resolve_size_column(catalog: Catalog, size: SizeRule, wanted: str) -> tuple[Catalog, SizeRule]:
    """Find the column of sizes in any letter case, and take its unit from the catalogue unless one was given.

    Return the catalogue with that column as numbers, and the rule with the column's true name and unit.
    """
    table = catalog.table
    if wanted in table:
        name = wanted
    else:
        name = next((name for name in table.columns if name.casefold() == wanted.casefold()), wanted)
    sizes = as_number(table[name]) if name in table else None
    if sizes is None or sizes.is_null().all():
        numeric = [column.name for column in table if column.dtype.is_numeric()]
        raise UserError(
            f'{catalog.raw.name} has no numbers in "{wanted}" for --cutout. '
            f"Choose from: {list_names(numeric, 40)}."
        )
    unit = catalog.raw.units.get(name) or unit_in_name(name)
    length = size.length
    if unit and not size.unit_given:
        length = Length.parse(f"{length.value:f}{unit}", f"--cutout, in the unit of {name},")
    return replace(catalog, table=table.with_columns(sizes)), SizeRule(length, name)

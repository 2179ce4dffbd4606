"""A dataset of image files: by themselves, with a catalogue, or as mosaics to cut from."""

from dataclasses import replace

import polars as pl

from embedder.sources.base import Source, SourceKind
from embedder.sources.cutout_sizes import CutoutSizes
from embedder.sources.files.catalogued import join_to_files, match_files
from embedder.sources.files.folders import check_unique_files, with_folder_labels
from embedder.sources.files.listing import Listing, list_files
from embedder.sources.files.reader import FileReader
from embedder.sources.options import SourceOptions, column_names
from embedder.sources.stacks.source import find_stacks
from embedder.sources.storage import parse_location
from store.messages.errors import UserError
from store.objects.catalogs.catalog import position_names, read_catalog
from store.objects.file_names import ARCHIVE_SUFFIX, IMAGE_SUFFIX, PARQUET_SUFFIX, STACK_SUFFIX
from store.options.values import split_commas

__all__ = ["FILES", "check_no_column_is_named", "file_source"]


def open_files(path: str, options: SourceOptions) -> Source | None:
    """List a folder, a file or a pattern of image files, or return None if the path has none of those."""
    location = parse_location(path)
    if location.is_file() and not IMAGE_SUFFIX.search(path):
        return None
    if (PARQUET_SUFFIX.search(path) or ARCHIVE_SUFFIX.search(path)) and not location.is_dir():
        return None
    if STACK_SUFFIX.search(path) and find_stacks(path):
        return None
    try:
        return file_source(path, options)
    except FileNotFoundError:
        return None


FILES = SourceKind(open_files)


def file_source(path: str, options: SourceOptions) -> Source:
    """List image files, and join them to the catalogue if there is one."""
    listing = list_files(path, tuple(split_commas(options["bands"]) or ()))
    sizes = CutoutSizes.from_options(options)
    if options["catalog"] is not None:
        return _catalogued_source(path, listing, sizes, options)
    check_no_column_is_named(options, sizes)
    check_unique_files(listing.files)
    reader = FileReader(listing.root, options, listing.bands, sizes)
    objects = with_folder_labels(listing.files)
    return Source(
        path, objects, reader, listing.root, named_by_location=True, folder_labels=True, may_be_mixed=True
    )


def check_no_column_is_named(options: SourceOptions, sizes: CutoutSizes) -> None:
    """Refuse the options that name a column, for a dataset that has no catalogue."""
    flags = [f"--{role}-column" for role in column_names(options).by_role()]
    if sizes.columns:
        flags.append("--cutout")
    if flags:
        raise UserError(f"{flags[0]} names a column, so it needs a --catalog.")


def _catalogued_source(path: str, listing: Listing, sizes: CutoutSizes, options: SourceOptions) -> Source:
    """Return a source with an object for each row of the catalogue.

    With `--cutout` and positions, the files are taken for mosaics unless the catalogue names them.
    """
    sizes, catalog = sizes.resolved_in(read_catalog(options["catalog"], column_names(options)))
    at_positions = sizes.rule is not None and "ra" in catalog.table
    reader = FileReader(listing.root, options, listing.bands, sizes, at_positions)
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
        objects, notes = join_to_files(
            catalog, replace(listing, files=with_folder_labels(listing.files)), file_indices
        )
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

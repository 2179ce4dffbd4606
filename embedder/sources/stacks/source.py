"""Listing the objects of stack files, with the columns stored in the files and those of a catalogue."""

import polars as pl

from embedder.sources.base import Source, SourceKind
from embedder.sources.container_files import find_containers
from embedder.sources.options import SourceOptions, column_names
from embedder.sources.stacks.arrays import INDEX
from embedder.sources.stacks.catalogued import join_catalog
from embedder.sources.stacks.decoding import ArrayDecoder
from embedder.sources.stacks.formats import is_zarr
from embedder.sources.stacks.galaxy10 import GALAXY10_CLASS_COLUMN, GALAXY10_CLASSES, GALAXY10_NUMBER_COLUMNS
from embedder.sources.stacks.reader import StackReader, describe_stack, is_stack
from embedder.sources.storage import Root, parse_location
from store.messages.errors import UserError
from store.objects.catalogs.catalog import read_catalog
from store.objects.catalogs.columns import ColumnNames
from store.objects.file_names import STACK_SUFFIX

__all__ = ["STACKS", "find_stacks", "stack_source"]


def find_stacks(path: str) -> tuple[Root, list[str]] | None:
    """Return a folder and the names of a dataset's stacks in it, or None for a dataset of another kind."""
    location = parse_location(path)
    if location.is_dir() and is_zarr(location):
        return location.parent, [location.name]
    found = find_containers(path, STACK_SUFFIX)
    if found is None:
        return None
    root, files = found[0], sorted(found[1])
    return (root, files) if is_stack(root / files[0], alone=location.is_file()) else None


def open_stacks(path: str, options: SourceOptions) -> Source | None:
    """List a stack, or the stacks of a folder or a glob. Return None for other datasets."""
    found = find_stacks(path)
    return found and stack_source(path, *found, options)


STACKS = SourceKind(open_stacks)


def stack_source(path: str, root: Root, files: list[str], options: SourceOptions) -> Source:
    """List the images in the stack `files` under `root`, which the user gave as `path`.

    An image's id comes from a column if there is one. Otherwise it is the image's row number, after the
    name of its file if there may be several files.
    """
    stack_name, objects, stored_columns = _list_images(path, root, files, options)
    reader = StackReader(root, stack_name, ArrayDecoder.from_options(options))
    ids_by_location = objects["id"]
    numbered = len(files) == 1
    has_stored_ids = False
    notes: list[str] = []
    # With a catalogue, the flags are about its columns, and not about those stored in the file.
    wanted = column_names(options) if options["catalog"] is None else ColumnNames()
    if _is_galaxy10(stored_columns, wanted):
        objects = objects.hstack(_galaxy10_columns(stored_columns))
        notes = ["This is the layout of Galaxy10 DECaLS, so its class names are used."]
    elif len(stored_columns) == len(objects) or wanted.by_role():
        has_stored_ids = wanted.find(stored_columns.columns, path).id is not None
        in_file = read_catalog(stored_columns, wanted)
        objects, numbered = join_catalog(objects, in_file, numbered=numbered, match_by_id=False)
        notes = [in_file.note]
    catalog = None
    if options["catalog"] is not None:
        catalog = read_catalog(options["catalog"], column_names(options))
        objects, numbered = join_catalog(objects, catalog, numbered=numbered, match_by_id=has_stored_ids)
        notes = [catalog.note]
    if options["stretch"] is None:
        first = objects.row(0, named=True)
        reader.decoder.warn_if_flux_looks_stretched(lambda: reader.read_array(first["file"], first[INDEX]))
    named_by_location = objects["id"].equals(ids_by_location)
    return Source(path, objects, reader, root, numbered, notes, catalog, named_by_location)


def _list_images(
    path: str, root: Root, files: list[str], options: SourceOptions
) -> tuple[str, pl.DataFrame, pl.DataFrame]:
    """Return the stack's name, each image's id, file and index, and the columns stored beside the images."""
    wanted_name = None if options["hdu"] is None else str(options["hdu"])
    # A glob that matches one file today may match more later, and the ids must not change then.
    ids_include_file = len(files) > 1 or parse_location(path).name != files[0]
    stack_names = set()
    objects_by_file = []
    columns_by_file = []
    for file in files:
        stack_name, count, columns = describe_stack(root / file, wanted_name)
        prefix = f"{STACK_SUFFIX.sub('', file)}/" if ids_include_file else ""
        index = pl.int_range(count)
        ids = prefix + index.cast(pl.String)
        stack_names.add(stack_name)
        objects_by_file.append(pl.select(index.alias(INDEX), id=ids, file=pl.lit(file)))
        columns_by_file.append(columns)
    objects = pl.concat(objects_by_file).select("id", "file", INDEX)
    stored_columns = pl.concat(columns_by_file, how="diagonal_relaxed")
    if len(stack_names) > 1 or objects.is_empty():
        raise UserError(f"{path} must hold images, under one name in every file. Choose it with --hdu NAME.")
    return stack_names.pop(), objects, stored_columns


def _is_galaxy10(stored_columns: pl.DataFrame, wanted: ColumnNames) -> bool:
    """Return whether the file has the columns of Galaxy10, and the user has asked for no other reading."""
    has_layout = {GALAXY10_CLASS_COLUMN, *GALAXY10_NUMBER_COLUMNS} <= set(stored_columns.columns)
    return has_layout and wanted in (ColumnNames(), ColumnNames(label=GALAXY10_CLASS_COLUMN))


def _galaxy10_columns(stored_columns: pl.DataFrame) -> pl.DataFrame:
    """Return Galaxy10's numbers and class names. Some positions occur twice, so they cannot serve as ids."""
    class_names = dict(enumerate(GALAXY10_CLASSES))
    label = pl.col(GALAXY10_CLASS_COLUMN).cast(pl.Int64).replace_strict(class_names, default=None)
    return stored_columns.select(pl.col(GALAXY10_NUMBER_COLUMNS).cast(pl.Float64), label=label)

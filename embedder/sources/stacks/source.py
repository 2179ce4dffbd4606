"""The objects of stack files, with their own columns and a catalogue's."""

import polars as pl

from embedder.sources.base import Source, SourceKind
from embedder.sources.options import (
    SourceOptions,
    column_names,
)
from embedder.sources.stacks.arrays import INDEX, Unstacker, with_catalog
from embedder.sources.stacks.galaxy10 import GALAXY10_CLASSES, GALAXY10_COLUMNS
from embedder.sources.stacks.reader import STACK_SUFFIX, StackReader, describe_stack, is_stack
from embedder.sources.storage import Root, located, matching, root_and_pattern
from store.messages.errors import UserError
from store.objects.catalogs.columns import ColumnNames

__all__ = ["STACKS", "stack_source"]


def open_stacks(path: str, options: SourceOptions) -> Source | None:
    """List an HDF5 or `.npy` stack, or all those that a pattern matches."""
    location = located(path)
    is_file = location.is_file()
    if is_file:
        root, files = location.parent, [location.name]
    elif STACK_SUFFIX.search(path) and not location.is_dir():
        root, pattern = root_and_pattern(location)
        files = sorted(matching(root, pattern))
    else:
        return None
    if not files or not is_stack(root / files[0], alone=is_file):
        return None
    return stack_source(path, root, files, options)


STACKS = SourceKind(open_stacks)


def stack_source(path: str, root: Root, files: list[str], options: SourceOptions) -> Source:
    """An image's id is its row number, after its file's name if there are several, or from a column."""
    hdu = options["hdu"]
    keys, places, tables = set(), [], []
    for file in files:
        key, count, columns = describe_stack(root / file, None if hdu is None else str(hdu))
        prefix = f"{STACK_SUFFIX.sub('', file)}/" * (len(files) > 1 or not located(path).is_file())
        index = pl.int_range(count)
        places.append(pl.select(index.alias(INDEX), id=prefix + index.cast(pl.String), file=pl.lit(file)))
        keys.add(key)
        tables.append(columns)
    objects, columns = (
        pl.concat(places).select("id", "file", INDEX),
        pl.concat(tables, how="diagonal_relaxed"),
    )
    if len(keys) > 1 or objects.is_empty():
        raise UserError(f"{path} must hold images, under one name in every file. Choose it with --hdu NAME.")
    reader = StackReader(root, keys.pop(), Unstacker.by(options))
    numbered = len(files) == 1
    notes: list[str] = []
    # With a catalogue, the flags are about its columns, and not the file's own.
    wanted = column_names(options) if options["catalog"] is None else ColumnNames()
    named = False
    if set(GALAXY10_COLUMNS) <= set(columns.columns) and wanted in (ColumnNames(), ColumnNames(label="ans")):
        # Some of its positions occur twice, so they cannot serve as names.
        label = pl.col("ans").cast(pl.Int64).replace_strict(dict(enumerate(GALAXY10_CLASSES)), default=None)
        objects = objects.hstack(columns.select(pl.col(GALAXY10_COLUMNS[1:]).cast(pl.Float64), label=label))
        notes = ["This is the layout of Galaxy10 DECaLS, so its class names are used."]
    elif len(columns) == len(objects) or wanted.by_role():
        named = wanted.find(columns.columns, path).id is not None
        objects, numbered, notes = with_catalog(objects, columns, wanted, numbered, named=False)
    if options["catalog"] is not None:
        objects, numbered, notes = with_catalog(
            objects, options["catalog"], column_names(options), numbered, named
        )
    if (first := objects.row(0, named=True)) and options["stretch"] is None:
        reader.unstack.check(lambda: reader.image(first["file"], first[INDEX]))
    return Source(path, objects, reader, root, numbered, notes)

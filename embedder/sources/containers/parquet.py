"""Parquet files with a column of images, as Hugging Face and the Multimodal Universe publish them."""

import json
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import polars as pl

from embedder.images.pixels import Pixels
from embedder.sources.base import Source, SourceKind
from embedder.sources.container_files import container_stamps, find_containers
from embedder.sources.containers.describing import described
from embedder.sources.containers.parquet_cells import Cells, cells_of, holds_images
from embedder.sources.containers.row_groups import RowGroups, open_parquet
from embedder.sources.options import SourceOptions
from embedder.sources.stacks.arrays import INDEX
from embedder.sources.storage import Root
from store.messages.errors import UserError, first_line, list_names
from store.messages.log import log
from store.messages.progress import progress
from store.objects.file_names import PARQUET_SUFFIX, without_suffix

__all__ = ["PARQUET"]

_USUAL_NAMES = ("image", "images", "img")
_GROUP = "_row_group"
_ROW = "_row_in_group"
_NAME = "_name"
_MOST_TEXT_BYTES = 100
_ACCESS_ADVICE = "Check the connection and your keys. A gated dataset on the Hub needs HF_TOKEN."


@dataclass(frozen=True)
class _ParquetReader:
    """Reads each object's cell from its row group."""

    root: Root
    groups: RowGroups
    cells: Cells
    columns = ("file", INDEX, _GROUP, _ROW)
    is_remote = False  # Even for a URL: one thread fetches a whole row group, so more would not help.

    def stamps(self, objects: pl.DataFrame) -> pl.DataFrame:
        return container_stamps(self.root, objects["file"], objects[INDEX])

    def read(self, location: dict[str, Any]) -> Pixels:
        cell = self.groups.cell(location["file"], location[_GROUP], location[_ROW])
        return self.cells.decode(cell, self.root / location["file"])


@dataclass(frozen=True)
class _Shard:
    """What one file holds.

    Attributes
    ----------
    column : pyarrow.Field
        The column of images.
    leaves : list of str
        The paths, in Parquet's schema, of the parts of that column.
    objects : DataFrame
        Where each image lies, and the name that it had as a file.
    stored : DataFrame
        The columns that have one number or text in each row, with classes by their names.
    class_columns : list of str
        Those of them that Hugging Face has marked as classes.
    """

    column: Any
    leaves: list[str]
    objects: pl.DataFrame
    stored: pl.DataFrame
    class_columns: list[str]


def _open(path: str, options: SourceOptions) -> Source | None:
    """List the rows of Parquet files, or return None for a dataset of another kind."""
    found = find_containers(path, PARQUET_SUFFIX)
    if found is None:
        return None
    root, files = found
    shards = _read_shards(root, files, str(options["hdu"] or "") or None)
    if not shards:
        return None
    first = shards[0]
    cells = cells_of(first.column.type, root, options)
    is_plain = len(first.leaves) == 1
    leaves = [leaf for leaf in first.leaves if is_plain or set(leaf.split(".")[1:]) & set(cells.fields)]
    objects = pl.concat(shard.objects for shard in shards)
    if objects.is_empty():
        raise UserError(f"{path} has no rows.")
    names = objects[_NAME]
    stems = pl.Series([name and without_suffix(name) for name in names], dtype=pl.String).str.replace(
        r"^(/|\w+://).*/", ""
    )
    has_names = not stems.has_nulls() and stems.is_unique().all()
    objects = objects.drop(_NAME).with_columns(id=stems if has_names else objects["id"])
    reader = _ParquetReader(root, RowGroups(root, leaves), cells)
    return described(
        Source(path, objects, reader, root, named_by_location=not has_names),
        pl.concat((shard.stored for shard in shards), how="diagonal_relaxed"),
        options,
        containers=objects["file"],
        names=names if names.count() else None,
        label_column=first.class_columns[0] if len(first.class_columns) == 1 else None,
    )


def _read_shards(root: Root, files: list[str], wanted: str | None) -> list[_Shard]:
    """List the files that have images. Others, such as a catalogue in the same folder, are left out."""
    import pyarrow

    shards = {}
    with progress("Listing Parquet files", len(files)) as advance:
        for file in files:
            try:
                with open_parquet(root / file) as parquet:
                    if column := _image_column(parquet.schema_arrow, file, wanted):
                        shards[file] = _read_shard(parquet, file, column)
            except (pyarrow.ArrowException, OSError) as error:
                is_damaged = isinstance(error, pyarrow.ArrowException) or isinstance(root, Path)
                advice = "If it is a download, it may be incomplete." if is_damaged else _ACCESS_ADVICE
                raise UserError(f"Cannot read {root / file} ({first_line(error)}). {advice}") from error
            advance(1)
    if shards and (others := [file for file in files if file not in shards]):
        log.warning("Leaving out %s, with no column of images.", list_names(others, 3))
    _warn_of_configurations(list(shards))
    file_by_layout = {tuple(shard.leaves): file for file, shard in shards.items()}
    if len(file_by_layout) > 1:
        raise UserError(
            f"{list_names(file_by_layout.values(), 2)} hold their images differently. "
            "Choose one kind with a glob."
        )
    return list(shards.values())


def _warn_of_configurations(files: list[str]) -> None:
    """Warn if several folders each have a training set, as a repository's configurations do."""
    folders = {PurePosixPath(file).parent for file in files if PurePosixPath(file).name.startswith("train")}
    if len(folders) > 1:
        log.warning(
            "%s are joined into one dataset. If they are versions of the same images, give only one of them.",
            list_names(sorted(map(str, folders)), 4),
        )


def _image_column(schema: Any, file: str, wanted: str | None) -> Any:
    """Return the field that holds a file's images, or None. It refuses to guess between several."""
    from pyarrow import types

    fields = [field for field in schema if holds_images(field.type)]
    if wanted:
        chosen = [field for field in fields if field.name.casefold() == wanted.casefold()]
    else:
        usual = [field for field in fields if field.name.lower() in _USUAL_NAMES]
        chosen = usual or [field for field in fields if types.is_nested(field.type)] or fields
    if fields and len(chosen) != 1:
        names = list_names(field.name for field in chosen or fields)
        raise UserError(f"{file} may have images in the columns {names}. Choose one with --hdu NAME.")
    return chosen[0] if chosen else None


def _read_shard(parquet: Any, file: str, column: Any) -> _Shard:
    from pyarrow import types

    schema = parquet.schema_arrow
    leaves = [leaf.path for leaf in parquet.schema if f"{leaf.path}.".startswith(f"{column.name}.")]
    plain = [
        field.name
        for field in schema
        if not (
            types.is_nested(getattr(field.type, "storage_type", field.type))
            or _is_large_binary(parquet, field)
            or field == column
        )
    ]
    stored = pl.DataFrame(parquet.read(plain, use_pandas_metadata=False)) if plain else pl.DataFrame()
    classes = {name: names for name, names in _class_names(schema, file).items() if name in stored}
    stored = stored.with_columns(_named_classes(stored[name], names, file) for name, names in classes.items())

    lengths = [parquet.metadata.row_group(group).num_rows for group in range(parquet.num_row_groups)]
    groups = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    index = np.arange(len(groups))
    objects = pl.DataFrame({INDEX: index, _GROUP: groups, _ROW: index - np.cumsum([0, *lengths])[groups]})
    names: Any = pl.lit(None, pl.String)
    if (paths := f"{column.name}.path") in leaves:
        names = (
            pl.DataFrame(parquet.read([paths]))
            .to_series()
            .struct.field("path")
            .cast(pl.String)
            .replace("", None)
        )
    ids = f"{PARQUET_SUFFIX.sub('', file)}/" + pl.col(INDEX).cast(pl.String)
    objects = objects.select(ids.alias("id"), pl.lit(file).alias("file"), pl.all(), names.alias(_NAME))
    return _Shard(column, leaves, objects, stored, list(classes))


def _is_large_binary(parquet: Any, field: Any) -> bool:
    """Return whether a column holds blobs, such as masks, and not short text that was saved as bytes."""
    metadata = parquet.metadata
    if not (holds_images(field.type) and metadata.num_row_groups):
        return False
    group = metadata.row_group(0)
    chunks = (group.column(index) for index in range(group.num_columns))
    size = sum(chunk.total_uncompressed_size for chunk in chunks if chunk.path_in_schema == field.name)
    return size > _MOST_TEXT_BYTES * (group.num_rows + 1)


def _class_names(schema: Any, file: str) -> dict[str, list[str]]:
    """Return the names of the classes in each column that Hugging Face describes as a `ClassLabel`."""
    try:
        described = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    except ValueError as error:
        raise UserError(f"In {file}, the names of the classes are damaged ({error}).") from error
    features = described.get("info", described).get("features") or {}
    return {
        name: feature["names"]
        for name, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel" and "names" in feature
    }


def _named_classes(codes: pl.Series, names: list[str], file: str) -> pl.Series:
    """Return the name of each class. The number -1 stands for no label."""
    if not codes.dtype.is_numeric():
        return codes
    if len(unknown := codes.filter((codes < -1) | (codes >= len(names)))):
        raise UserError(
            f"{file} has the class {unknown[0]} in {codes.name}, and names only {len(names)} classes."
        )
    return codes.cast(pl.Int64).replace_strict(dict(enumerate(names)), default=None, return_dtype=pl.String)


PARQUET = SourceKind(_open)

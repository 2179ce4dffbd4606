"""Giving the images of a container the columns that are stored with them, and those of a catalogue."""

from dataclasses import replace

import polars as pl

from embedder.sources.base import Source
from embedder.sources.container_files import with_sides_from_names
from embedder.sources.options import SourceOptions, column_names
from embedder.sources.stacks.catalogued import join_catalog
from store.messages.errors import UserError, list_names
from store.messages.log import log
from store.objects.catalogs.catalog import Catalog, read_catalog
from store.objects.catalogs.columns import ColumnNames
from store.objects.catalogs.raw_table import RawTable
from store.objects.file_names import match_names

__all__ = ["described"]


def described(
    source: Source,
    stored: pl.DataFrame,
    options: SourceOptions,
    *,
    containers: pl.Series,
    names: pl.Series | None = None,
    label_column: str | None = None,
) -> Source:
    """Return a source with its `stored` columns, those of any catalogue, and the sides of its own split.

    Parameters
    ----------
    source : Source
        The objects with their locations, and with the ids that serve if no column has any.
    stored : DataFrame
        The columns that lie beside the images, with a row for each.
    options : SourceOptions
        The checked source options.
    containers : Series
        The name of the file that holds each object.
    names : Series, optional
        The name that each image had as a file of its own, by which a catalogue may call it.
    label_column : str, optional
        The stored column of classes, for use if the user names none and none has a usual name.
    """
    # With a catalogue, the flags are about its columns, and not about the stored ones.
    wanted = column_names(options) if options["catalog"] is None else ColumnNames()
    if stored.width or wanted.by_role():
        if label_column and wanted.find(stored.columns, str(source.path)).label is None:
            wanted = replace(wanted, label=label_column)
        wanted.find(stored.columns, str(source.path))
        in_file = read_catalog(RawTable.of_rows(str(source.path), stored), wanted)
        objects, _ = join_catalog(source.objects, in_file, numbered=False, match_by_id=False)
        is_unnamed = source.named_by_location and in_file.found.id is None
        source = replace(source, objects=objects, notes=[in_file.note], named_by_location=is_unnamed)
    if options["catalog"] is not None:
        source = _with_catalog(source, read_catalog(options["catalog"], column_names(options)), names)
    return replace(source, objects=with_sides_from_names(source.objects, containers))


def _with_catalog(source: Source, catalog: Catalog, names: pl.Series | None) -> Source:
    """Add a catalogue's columns: by id or by file name if both have those, and otherwise row by row."""
    table = catalog.table
    known = source.objects.select("id") if names is None else source.objects.select("id", file=names)
    rows_by_key = {key: match_names(table[key], known) for key in ("id", "file") if key in table}
    # The first column that names any image is used. If none does, the first one explains the refusal.
    key = max(rows_by_key, key=lambda key: rows_by_key[key].count() > 0, default=None)
    images_have_names = not source.named_by_location or names is not None
    if key is None or not (images_have_names or rows_by_key[key].count()):
        objects, _ = join_catalog(source.objects, catalog, numbered=False, match_by_id=False)
        source = replace(source, named_by_location=source.named_by_location and "id" not in table)
        return replace(source, objects=objects, notes=[catalog.note], catalog=catalog)

    rows = rows_by_key[key]
    _check_matches(catalog, table[key], rows, known["id"])
    table = table.rename({"file": "file_catalog", "id": "id_catalog"}, strict=False)
    table = table.drop("id_catalog") if key == "id" else table
    by_object = pl.DataFrame({"_row": pl.Series(range(len(known)), dtype=rows.dtype)}).join(
        table.with_columns(_row=rows), on="_row", how="left", maintain_order="left"
    )
    columns = by_object.drop("_row")
    if "label" in columns and "label" in source.objects:
        columns = columns.with_columns(columns["label"].fill_null(source.objects["label"]))
    return replace(
        source, objects=source.objects.with_columns(columns), notes=[catalog.note], catalog=catalog
    )


def _check_matches(catalog: Catalog, names: pl.Series, rows: pl.Series, ids: pl.Series) -> None:
    """Refuse a catalogue that names no image, or one twice, and warn of its rows that name none."""
    if rows.is_null().all():
        raise UserError(
            f"No row of {catalog.raw.name} names an image. "
            f"It has {list_names(names.head(3))}, and the images "
            f"are {list_names(ids.head(3))}. Choose a column with --id-column or --file-column."
        )
    is_repeated = rows.is_duplicated() & rows.is_not_null()
    if is_repeated.any():
        raise UserError(f"{catalog.raw.where(is_repeated)} names the same image as another row. Keep one.")
    if rows.has_nulls():
        log.warning(
            "%s names no image, and is left out: %s.",
            catalog.raw.where(rows.is_null()),
            list_names(names.filter(rows.is_null()), 3),
        )

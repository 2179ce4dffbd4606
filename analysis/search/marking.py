"""Reading the yes and no marks that a user gives, by id or in a table."""

from typing import Any, TypeAlias

import polars as pl

from analysis.search.examples import Ids, as_ids
from store.messages.errors import UserError, list_names
from store.objects.marks import MARKS
from store.objects.table import rows_of

__all__ = ["MarksTable", "collect_marks"]

MarksTable: TypeAlias = Any
"""Whatever can be read as a catalogue: the path of a file, or a table in memory from any library."""

_YES_WORDS = ("yes", "y", "true", "t", "1", "1.0")
_NO_WORDS = ("no", "n", "false", "f", "0", "0.0")
_MARK_BY_WORD = dict.fromkeys(_YES_WORDS, True) | dict.fromkeys(_NO_WORDS, False)


def collect_marks(objects: pl.DataFrame, yes: Ids, no: Ids, forget: Ids, table: MarksTable) -> pl.DataFrame:
    """Return the given marks as one table of `id` and `mark`, so that all are checked before any is saved.

    An object to `forget` gets a null mark. A mark that is given by id overrides one in the `table`.
    """
    by_id: list[tuple[str, bool | None]] = []
    for ids, mark in ((yes, True), (no, False), (forget, None)):
        by_id += [(object_id, mark) for object_id in as_ids(ids)]
    sources = [] if table is None else [_read_marks_table(table)]
    sources.append(pl.DataFrame(by_id, MARKS, orient="row"))
    for source in sources:
        conflicts = source.unique(maintain_order=True).filter(pl.col("id").is_duplicated())
        if len(conflicts):
            raise UserError(f"{conflicts['id'][0]} is given two different marks. Keep one.")
    marks = pl.concat(sources).unique("id", keep="last", maintain_order=True)
    unknown_ids = marks.join(objects, on="id", how="anti", maintain_order="left")["id"]
    rows_of(objects, unknown_ids.head(1).to_list())  # This raises the usual error for an unknown id.
    return marks


def _read_marks_table(table: MarksTable) -> pl.DataFrame:
    """Return the `id` and `mark` of each row of a user's table that has a mark."""
    from store.objects.catalogs.catalog import read_catalog
    from store.objects.catalogs.columns import ColumnNames
    from store.objects.catalogs.formats.text import NoHeader

    try:
        catalog = read_catalog(table, ColumnNames())
    except NoHeader as error:
        raise UserError(f"{table} needs a header with the columns id and mark.") from error
    rows = catalog.table
    column = _mark_column(rows.columns)
    if "id" not in rows or column is None:
        raise UserError(
            f"{catalog.raw.name} needs the columns id and mark. It has: {list_names(rows.columns, 40)}."
        )
    words = rows[column].cast(pl.String).str.strip_chars().str.to_lowercase().replace("", None)
    marks = words.replace_strict(_MARK_BY_WORD, default=None, return_dtype=pl.Boolean)
    unreadable = words.is_not_null() & marks.is_null()
    if unreadable.any():
        raise UserError(
            f'{catalog.raw.where(unreadable)} has the mark "{words.filter(unreadable)[0]}". '
            "Write yes or no, or leave it blank."
        )
    without_id = marks.is_not_null() & rows["id"].is_null()
    if without_id.any():
        raise UserError(f"{catalog.raw.where(without_id)} has a mark and no id. Fill it in.")
    return pl.DataFrame({"id": rows["id"], "mark": marks}, MARKS).drop_nulls()


def _mark_column(columns: list[str]) -> str | None:
    """Return the column named "mark", or else the one named "label", in any letter case."""
    for wanted in ("mark", "label"):
        for column in columns:
            if column.casefold() == wanted:
                return column
    return None

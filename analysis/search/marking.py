"""Yes and no marks as users give them: by id, or in a table."""

from typing import Any

import polars as pl

from analysis.search.examples import as_ids
from store.messages.errors import UserError, list_names
from store.objects.marks import MARKS
from store.objects.table import rows_of

__all__ = ["given_marks"]

_WORDS = dict.fromkeys(("yes", "y", "true", "t", "1", "1.0"), True) | dict.fromkeys(
    ("no", "n", "false", "f", "0", "0.0"), False
)


def given_marks(objects: pl.DataFrame, yes: Any, no: Any, forget: Any, table: Any) -> pl.DataFrame:
    """`id` and `mark`, all checked before any is saved. Ids that are named win over the table's."""
    named = [(name, mark) for ids, mark in ((yes, True), (no, False), (forget, None)) for name in as_ids(ids)]
    parts = [*([] if table is None else [_from_table(table)]), pl.DataFrame(named, MARKS, orient="row")]
    for part in parts:
        if len(clashing := part.unique(maintain_order=True).filter(pl.col("id").is_duplicated())):
            raise UserError(f"{clashing['id'][0]} is given two different marks. Keep one.")
    marks = pl.concat(parts).unique("id", keep="last", maintain_order=True)
    rows_of(objects, marks.join(objects, on="id", how="anti", maintain_order="left")["id"].head(1).to_list())
    return marks


def _from_table(table: Any) -> pl.DataFrame:
    from store.objects.catalogs.catalog import read_catalog
    from store.objects.catalogs.columns import ColumnNames
    from store.objects.catalogs.text import NoHeader

    try:
        catalog = read_catalog(table, ColumnNames())
    except NoHeader as error:
        raise UserError(f"{table} needs a header with the columns id and mark.") from error
    rows, where = catalog.table, catalog.raw.name
    titles = [title for wanted in ("mark", "label") for title in rows.columns if title.casefold() == wanted]
    if "id" not in rows or not titles:
        raise UserError(f"{where} needs the columns id and mark. It has: {list_names(rows.columns, 40)}.")
    words = rows[titles[0]].cast(pl.String).str.strip_chars().str.to_lowercase().replace("", None)
    marks = words.replace_strict(_WORDS, default=None, return_dtype=pl.Boolean)
    if (wrong := words.is_not_null() & marks.is_null()).any():
        raise UserError(
            f'{catalog.raw.where(wrong)} has the mark "{words.filter(wrong)[0]}". '
            "Write yes or no, or leave it blank."
        )
    if (nameless := marks.is_not_null() & rows["id"].is_null()).any():
        raise UserError(f"{catalog.raw.where(nameless)} has a mark and no id. Fill it in.")
    return pl.DataFrame({"id": rows["id"], "mark": marks}, MARKS).drop_nulls()

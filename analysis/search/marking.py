"""Reading the marks and grades that a user gives, by id or in a table."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import polars as pl

from analysis.search.examples import Ids, as_ids
from store.messages.errors import UserError, list_names
from store.messages.log import log
from store.objects.marks import MARKS, TOP_GRADE
from store.objects.table import find_column, rows_of

if TYPE_CHECKING:
    from store.objects.catalogs.catalog import Catalog

__all__ = ["Grades", "MarksTable", "marks_by_id", "marks_in_table", "merge_marks"]

MarksTable: TypeAlias = Any
"""Whatever can be read as a catalogue: the path of a file, or a table in memory from any library."""

Grades: TypeAlias = Mapping[str, float] | Mapping[int, float] | None
"""How interesting each of some objects is, by id."""

_YES_WORDS = ("yes", "y", "true", "t")
_NO_WORDS = ("no", "n", "false", "f")
_MARK_BY_WORD = dict.fromkeys(_YES_WORDS, True) | dict.fromkeys(_NO_WORDS, False)
_MARK_COLUMNS = ("mark", "label")
_GRADE_COLUMNS = ("grade", "interest")


def marks_by_id(yes: Ids, no: Ids, forget: Ids, grade: Grades) -> pl.DataFrame:
    """Return the marks that are given by id as one table. An object to `forget` gets a null mark."""
    rows: list[tuple[str, bool | None, float | None]] = []
    for ids, mark in ((yes, True), (no, False), (forget, None)):
        rows += [(object_id, mark, None) for object_id in as_ids(ids)]
    for object_id, number in (grade or {}).items():
        if not 0 <= number <= TOP_GRADE:
            raise UserError(f"A grade runs from 0 to {TOP_GRADE}, and {object_id} is given {number:g}.")
        rows.append((as_ids(object_id)[0], number >= TOP_GRADE / 2, float(number)))
    return pl.DataFrame(rows, MARKS, orient="row")


def merge_marks(objects: pl.DataFrame, *sources: pl.DataFrame) -> pl.DataFrame:
    """Check tables of marks, and return them as one, in which later ones override earlier."""
    for source in sources:
        conflicts = source.unique(maintain_order=True).filter(pl.col("id").is_duplicated())
        if len(conflicts):
            raise UserError(f"{conflicts['id'][0]} is given two different marks. Keep one.")
    marks = pl.concat(sources).unique("id", keep="last", maintain_order=True)
    unknown_ids = marks.join(objects, on="id", how="anti", maintain_order="left")["id"]
    rows_of(objects, unknown_ids.head(1).to_list())  # This raises the usual error for an unknown id.
    return marks


def marks_in_table(table: MarksTable, *, expects_grades: bool) -> pl.DataFrame:
    """Return the `id`, `mark` and any `grade` of each row of a user's table that has a mark or a grade.

    `expects_grades` says whether the question has grades already, among which a 1 is not plainly a yes.
    """
    from store.objects.catalogs.catalog import read_catalog
    from store.objects.catalogs.columns import ColumnNames
    from store.objects.catalogs.formats.text import NoHeader

    if table is None:
        return MARKS.to_frame()
    try:
        catalog = read_catalog(table, ColumnNames())
    except NoHeader as error:
        raise UserError(f"{table} needs a header with the columns id and mark.") from error
    rows = catalog.table
    columns = [
        column for name in (*_MARK_COLUMNS, *_GRADE_COLUMNS) if (column := find_column(name, rows.columns))
    ]
    if "id" not in rows or not columns:
        raise UserError(
            f"{catalog.raw.name} needs the columns id and mark, or id and grade. "
            f"It has: {list_names(rows.columns, 40)}."
        )
    marks = _read_column(catalog, columns[0], expects_grades=expects_grades)
    if unused := [column for column in columns[1:] if column.casefold() in _GRADE_COLUMNS]:
        log.warning(
            "The marks are read from %s, and not from %s. Remove it to use that.", columns[0], unused[0]
        )
    without_id = marks["mark"].is_not_null() & rows["id"].is_null()
    if without_id.any():
        raise UserError(f"{catalog.raw.where(without_id)} has a mark and no id. Fill it in.")
    return rows.select("id").hstack(marks).drop_nulls("mark")


def _read_column(catalog: "Catalog", column: str, *, expects_grades: bool) -> pl.DataFrame:
    """Return each row's `mark` and `grade`. Numbers are grades, unless they are a mark's 1 and 0."""
    words = (
        catalog.table[column].cast(pl.String).str.strip_chars().str.to_lowercase().replace(["", "nan"], None)
    )
    marks = words.replace_strict(_MARK_BY_WORD, default=None, return_dtype=pl.Boolean)
    numbers = words.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    unreadable = words.is_not_null() & marks.is_null() & ~numbers.is_between(0, TOP_GRADE).fill_null(False)
    if unreadable.any():
        raise UserError(
            f'{catalog.raw.where(unreadable)} has the mark "{words.filter(unreadable)[0]}". '
            f"Write yes or no, or a grade from 0 to {TOP_GRADE}, or leave it blank."
        )
    if column.casefold() in _GRADE_COLUMNS or not numbers.is_in([0.0, 1.0]).all():
        return pl.DataFrame({"mark": marks.fill_null(numbers >= TOP_GRADE / 2), "grade": numbers})
    if expects_grades and (numbers == 1).any():
        raise UserError(
            f"In {catalog.raw.name}, 1 could be a yes or a low grade, since this question has grades. "
            f"Write yes, or call the column grade."
        )
    return pl.DataFrame({"mark": marks.fill_null(numbers == 1), "grade": numbers.clear(len(numbers))})

"""Reading the marks and grades that a user gives, by id or in a table."""

from collections.abc import Mapping
from numbers import Real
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
_MARK_BY_DIGIT = {"1": True, "1.0": True, "0": False, "0.0": False}


def marks_by_id(yes: Ids, no: Ids, forget: Ids, grade: Grades) -> pl.DataFrame:
    """Return the marks that are given by id as one table. An object to `forget` gets a null mark."""
    rows: list[tuple[str, bool | None, float | None]] = []
    for ids, mark in ((yes, True), (no, False), (forget, None)):
        rows += [(object_id, mark, None) for object_id in as_ids(ids)]
    for object_id, number in (grade or {}).items():
        if not (isinstance(number, Real) and 0 <= number <= TOP_GRADE):
            raise UserError(
                f"A grade is a number from 0 to {TOP_GRADE}, and {object_id} is given {number!r}."
            )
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
    mark, label, grade, interest = (
        find_column(name, rows.columns) for name in ("mark", "label", "grade", "interest")
    )
    grade = grade or interest
    if label and not mark and (not grade or _holds_marks(catalog, label)):
        mark = label
    if "id" not in rows or not (mark or grade):
        raise UserError(
            f"{catalog.raw.name} needs the columns id and mark, or id and grade. "
            f"It has: {list_names(rows.columns, 40)}."
        )
    if mark is None:
        marks = _read_grades(catalog, str(grade))
    elif grade and expects_grades:  # This is how `rank` writes its own table.
        marks = _combined(
            catalog, _read_marks(catalog, mark, expects_grades=True), _read_grades(catalog, grade)
        )
    else:
        marks = _read_marks(catalog, mark, expects_grades=expects_grades)
        if grade:
            log.warning("The column %s is left out. To read its grades, remove the column %s.", grade, mark)
    without_id = marks["mark"].is_not_null() & rows["id"].is_null()
    if without_id.any():
        raise UserError(f"{catalog.raw.where(without_id)} has a mark and no id. Fill it in.")
    return rows.select("id").hstack(marks).drop_nulls("mark")


def _words(catalog: "Catalog", column: str) -> pl.Series:
    return (
        catalog.table[column].cast(pl.String).str.strip_chars().str.to_lowercase().replace(["", "nan"], None)
    )


def _holds_marks(catalog: "Catalog", column: str) -> bool:
    words = _words(catalog, column).drop_nulls()
    return len(words) > 0 and words.is_in([*_MARK_BY_WORD, *_MARK_BY_DIGIT]).all()


def _read_grades(catalog: "Catalog", column: str) -> pl.DataFrame:
    """Return each row's `mark` and `grade`, from a column of grades in which yes and no may stand too."""
    words = _words(catalog, column)
    marks = words.replace_strict(_MARK_BY_WORD, default=None, return_dtype=pl.Boolean)
    grades = words.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    _refuse(
        catalog,
        words,
        words.is_not_null() & marks.is_null() & ~grades.is_between(0, TOP_GRADE).fill_null(False),
    )
    return pl.DataFrame({"mark": marks.fill_null(grades >= TOP_GRADE / 2), "grade": grades})


def _read_marks(catalog: "Catalog", column: str, *, expects_grades: bool) -> pl.DataFrame:
    """Return the same from a column of marks, in which 1 is a yes. It holds grades only if that is plain."""
    words = _words(catalog, column)
    marks = words.replace_strict(_MARK_BY_WORD | _MARK_BY_DIGIT, default=None, return_dtype=pl.Boolean)
    is_other = words.is_not_null() & marks.is_null()
    ones = words.is_in(["1", "1.0"]).sum()
    if is_other.sum() >= max(ones, 1) and column.casefold() == "mark":
        graded = _read_grades(catalog, column)
        log.warning(
            "The numbers in %s are read as grades from 0 to %d, in which 1 is low.", column, TOP_GRADE
        )
        return graded
    _refuse(catalog, words, is_other)
    if expects_grades and ones:
        raise UserError(
            f"In {catalog.raw.name}, 1 could be a yes or a low grade, since this question has grades. "
            "Write yes, or call the column grade."
        )
    return pl.DataFrame({"mark": marks}).with_columns(grade=pl.lit(None, pl.Float64))


def _combined(catalog: "Catalog", marks: pl.DataFrame, grades: pl.DataFrame) -> pl.DataFrame:
    """Return each row's grade if it has one, and else its mark. The two must agree."""
    disagree = (marks["mark"] != grades["mark"]).fill_null(False)
    if disagree.any():
        raise UserError(
            f"{catalog.raw.where(disagree)} has a mark and a grade that disagree. Blank one of them."
        )
    return grades.with_columns(pl.col("mark").fill_null(marks["mark"]))


def _refuse(catalog: "Catalog", words: pl.Series, unreadable: pl.Series) -> None:
    if unreadable.any():
        raise UserError(
            f'{catalog.raw.where(unreadable)} has the mark "{words.filter(unreadable)[0]}". '
            "Write yes or no, or leave it blank. "
            f"A grade from 0 to {TOP_GRADE} goes in a column called grade."
        )

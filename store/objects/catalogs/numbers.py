"""Reading numbers from text, with decimal points or commas, and with or without separators of thousands."""

import numpy as np
import polars as pl

from store.disk.tables import FORMULA
from store.messages.errors import list_names
from store.messages.log import log
from store.objects.catalogs.raw_table import RawTable

__all__ = ["MISSING", "as_number", "decimal_marks", "infer_types", "number_text", "unescape_formulas"]

MISSING = ["NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "null", "NULL", "--", "?"]
"""The words that stand for a missing label or number."""

_MISSING_NUMBER = [*MISSING, "None", "-", "...", "na"]
# The comma in 1,234 may separate thousands. The commas in 1,23 and 1,2345 and 0,123 cannot.
# The same holds for points.
_SURE_DECIMAL = r"^[-+\u2212]?(\d+MARK(\d{1,2}|\d{4,})|0MARK\d+)$"
_GROUPED = r"^[-+\u2212]?[1-9]\d{0,2}(SEPARATOR\d{3})+(MARK\d+)?$"
_AMBIGUOUS_COMMA = r"^-?[1-9]\d{0,2},\d{3}$"
_SPACES_IN_NUMBERS = "\u00a0\u2009\u202f"
_ROWS_SEARCHED_FOR_MARKS = 1000
_CELLS_PER_BATCH = 500_000
# A float64 holds every whole number of up to this many digits exactly.
_FLOAT64_DIGITS = 15


def unescape_formulas(column: pl.Series) -> pl.Series:
    """Take off the apostrophe that skyembed's CSV files put before text that looks like a formula.

    `="007"`, by which other programs keep a spreadsheet from reading an id as a number, becomes `007`.
    """
    if not (column.str.starts_with("'") | column.str.starts_with("=")).any():
        return column
    return column.str.replace(r'^="([^"]*)"$', "${1}").str.replace(f"^'({FORMULA})", "${1}")


def number_text(column: pl.Series) -> pl.Series:
    """Return a column as text with ASCII minus signs, decimal points, and null for missing values."""
    text = column.cast(pl.String).str.strip_chars().replace(["", *_MISSING_NUMBER], None)
    return text.str.replace(r"^[\u2212\u2013]", "-").str.replace(",", ".", literal=True)


def as_number(column: pl.Series) -> pl.Series:
    """Return a column as floats, with null for what is not a number. Text may have decimal commas."""
    numbers = column if column.dtype.is_numeric() else number_text(column)
    return numbers.cast(pl.Float64, strict=False).fill_nan(None)


def decimal_marks(raw: RawTable) -> str:
    """Return which of "." and "," are decimal marks at the top of a table of text.

    A point is ruled out only in a file with semicolons, in which more columns have a decimal comma than have
    any point. A list such as "1,2" could otherwise make 17123 of the magnitude 17.123.
    """
    top = raw.table.head(_ROWS_SEARCHED_FOR_MARKS).select(pl.col(pl.String))
    cells = pl.concat(top.get_columns(), rechunk=True)

    def columns_with(pattern: str) -> int:
        matches = cells.str.contains(pattern).fill_null(False).to_numpy()
        return int(matches.reshape(top.width, len(top)).any(axis=1).sum())

    sure_points = columns_with(_SURE_DECIMAL.replace("MARK", "[.]"))
    sure_commas = columns_with(_SURE_DECIMAL.replace("MARK", ","))
    if not sure_commas:
        return "." if sure_points else ""
    is_continental = raw.separator == ";" and sure_commas > columns_with(r"^[-+\u2212]?\d+\.\d")
    return "," if is_continental and not sure_points else ".,"


def infer_types(table: pl.DataFrame, marks: str) -> list[pl.Series]:
    """Return each column of text as numbers if it is all numbers and nothing would be lost, or else as text.

    `marks` are the table's `decimal_marks`.
    """
    # Each call to polars has a fixed cost, so short columns are laid end to end and examined together.
    columns = table.get_columns()
    per_batch = max(1, _CELLS_PER_BATCH // max(len(table), 1))
    typed = []
    for start in range(0, len(columns), per_batch):
        typed += _infer_types_together(columns[start : start + per_batch], marks)
    return typed


def _infer_types_together(columns: list[pl.Series], marks: str) -> list[pl.Series]:
    length = len(columns[0])

    def in_any_row(condition: pl.Series) -> np.ndarray:
        by_column = condition.fill_null(False).to_numpy().reshape(len(columns), length)
        return np.asarray(by_column.any(axis=1))

    def names_where(mask: np.ndarray) -> str:
        return list_names(columns[index].name for index in np.flatnonzero(mask))

    cells = pl.concat(columns, rechunk=True)
    ungrouped = _without_thousands_separators(cells, marks)
    text = number_text(ungrouped)
    as_type = {
        "text": cells,
        "integer": text.cast(pl.Int64, strict=False),
        "float": text.cast(pl.Float64, strict=False),
    }
    is_given = text.is_not_null()
    is_whole = text.str.contains(r"^[+-]?\d+$")
    all_whole = ~in_any_row(~is_whole)
    fits_integers = all_whole & ~in_any_row(is_given & as_type["integer"].is_null())
    loses_digits = in_any_row(is_whole & (text.str.len_bytes() > _FLOAT64_DIGITS))
    fits_floats = ~all_whole & ~loses_digits & ~in_any_row(is_given & as_type["float"].is_null())

    is_ambiguous = fits_floats & in_any_row(ungrouped.str.contains(_AMBIGUOUS_COMMA)) & ("," not in marks)
    is_grouped = (fits_integers | fits_floats) & in_any_row(ungrouped != cells)
    if is_grouped.any():
        log.warning("Took the numbers in %s to have separators of thousands.", names_where(is_grouped))
    if is_ambiguous.any():
        log.warning(
            "Kept the column(s) %s as text, because 1,234 could mean 1234 or 1.234. Take the commas out.",
            names_where(is_ambiguous),
        )
    has_leading_zeros = in_any_row(text.str.contains(r"^0\d"))  # 007 is a name.
    stays_text = is_ambiguous | has_leading_zeros | ~in_any_row(is_given)
    kinds = np.select([stays_text, fits_integers, fits_floats], ["text", "integer", "float"], "text")
    typed = []
    for index, (column, kind) in enumerate(zip(columns, kinds, strict=True)):
        values = as_type[kind].slice(index * length, length).alias(column.name)
        typed.append(unescape_formulas(values) if kind == "text" else values)
    return typed


def _without_thousands_separators(cells: pl.Series, marks: str) -> pl.Series:
    """Take the separators out of numbers such as 1,200,000, where the decimal `marks` leave no doubt."""
    other_marks = {".": ",", ",": ". "}.get(marks, "")
    separator = f"[{_SPACES_IN_NUMBERS}{other_marks}]"
    is_grouped = cells.str.contains(
        _GROUPED.replace("SEPARATOR", separator).replace("MARK", f"[{marks or '.,'}]")
    )
    if not is_grouped.any():
        return cells
    return cells.str.replace_all(separator, "").zip_with(is_grouped.fill_null(False), cells)

"""Turning a catalogue's columns into names, numbers and degrees."""

import math
import unicodedata

import polars as pl

from store.disk.tables import FORMULA
from store.messages.errors import UserError
from store.objects.catalogs.columns import unit_in_name
from store.objects.catalogs.formats import RawTable

__all__ = ["as_degrees", "as_label", "as_name", "as_number", "has_decimal_commas", "infer_type"]

_MISSING = ["NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "null", "NULL", "--", "?"]
_MISSING_NUMBER = [*_MISSING, "None", "-", "...", "na"]
_SEXAGESIMAL = (
    r"^(?<sign>[+-]?)\s*(?<whole>\d{1,3})\s*(?<mark>[hd°:\s])\s*(?<minutes>\d{1,2}(?:\.\d*)?)"
    r"""(?:\s*[m'′:\s]\s*(?<seconds>\d{1,2}(?:\.\d*)?)\s*(?:s|"|″|'')?|\s*[m'′])?$"""
)
_DEGREES_PER_HOUR = 15
_DEGREES_PER_UNIT = {
    **dict.fromkeys(("rad", "radian", "radians"), 180 / math.pi),
    **dict.fromkeys(("h", "hr", "hour", "hours", "hourangle"), _DEGREES_PER_HOUR),
    "arcmin": 1 / 60,
    "arcsec": 1 / 3600,
    "mas": 1 / 3_600_000,
}
# A spreadsheet shows a long id as in 1.23766E+18.
_SCIENTIFIC_NOTATION = r"^\d[.,]\d+[eE]\+\d\d$"
# The comma in 1,234 may separate thousands. The commas in 1,23 and 1,2345 and 0,123 cannot.
_AMBIGUOUS_COMMA = r"^-?[1-9]\d{0,2},\d{3}$"
_DECIMAL_COMMA = r"^-?(\d+,(\d{1,2}|\d{4,})|0,\d+)$"
_ROWS_SEARCHED_FOR_COMMAS = 1000
# A float64 holds every whole number of up to this many digits exactly.
_FLOAT64_DIGITS = 15


def _unescape_formulas(column: pl.Series) -> pl.Series:
    """Take off the apostrophe that skyembed's CSV files put before text that looks like a formula."""
    return column.str.replace(f"^'({FORMULA})", "${1}")


def as_name(raw: RawTable, name: str) -> pl.Series:
    """Return a column of ids or file names as text. Long ids that were rounded to floats are refused."""
    column = raw.table[name]
    if column.dtype.is_nested():
        raise UserError(f"{name} of {raw.name} holds several values for each row. Choose another column.")
    if column.dtype.is_float():
        column = column.fill_nan(None)
        mantissa_bits = 24 if column.dtype == pl.Float32 else 53
        is_rounded = column.abs() >= 2**mantissa_bits
        if not is_rounded.any() and (column == column.round()).all():
            column = column.cast(pl.Int64)
        column = column.cast(pl.String)
    else:
        column = column.cast(pl.String).str.strip_chars().replace("", None)
        is_rounded = column.str.contains(_SCIENTIFIC_NOTATION)
    if is_rounded.any():
        raise UserError(
            f"{raw.where(is_rounded)} has {column.filter(is_rounded)[0]} in {name}: a long id that has been "
            "rounded to a floating-point number. Export the column again, as text or integers."
        )
    if column.str.contains(r"[^\x00-\x7f]").any():  # Accents can be encoded in two ways.
        column = pl.Series([text and unicodedata.normalize("NFC", text) for text in column], dtype=pl.String)
    return _unescape_formulas(column) if raw.is_text else column


def as_label(raw: RawTable, name: str) -> pl.Series:
    """Return a column of class names, with null for a blank or a word such as N/A.

    If all the labels are whole numbers, 1.0 becomes 1.
    """
    labels = as_name(raw, name).replace(_MISSING, None)
    if labels.str.contains(r"^-?\d+(\.0+)?$").all():
        return labels.str.replace(r"\.0+$", "")
    return labels


def _number_text(column: pl.Series) -> pl.Series:
    """Return a column as text with ASCII minus signs, decimal points, and null for missing values."""
    text = column.cast(pl.String).str.strip_chars().replace(["", *_MISSING_NUMBER], None)
    return text.str.replace(r"^[\u2212\u2013]", "-").str.replace(",", ".", literal=True)


def as_number(column: pl.Series) -> pl.Series:
    """Return a column as floats, with null for what is not a number. Text may have decimal commas."""
    numbers = column if column.dtype.is_numeric() else _number_text(column)
    return numbers.cast(pl.Float64, strict=False).fill_nan(None)


def has_decimal_commas(table: pl.DataFrame) -> bool:
    """Return whether any number at the top of a table of text can only be read with a decimal comma."""
    top = table.head(_ROWS_SEARCHED_FOR_COMMAS).select(pl.col(pl.String))
    return any(column.str.contains(_DECIMAL_COMMA).any() for column in top)


def infer_type(column: pl.Series, decimal_commas: bool) -> pl.Series:
    """Return a column of text as numbers if it is all numbers and nothing would be lost, or else as text.

    `decimal_commas` says whether the table is known to use them.
    """
    text = _number_text(column)
    with_commas = column.filter(column.str.contains(",", literal=True))
    is_ambiguous = (
        not decimal_commas and len(with_commas) and with_commas.str.contains(_AMBIGUOUS_COMMA).all()
    )
    has_leading_zeros = text.str.contains(r"^0\d").any()  # 007 is a name.
    if is_ambiguous or has_leading_zeros or text.is_null().all():
        return _unescape_formulas(column)

    is_integer = text.str.contains(r"^[+-]?\d+$")
    numbers = text.cast(pl.Int64 if is_integer.all() else pl.Float64, strict=False)
    loses_digits = not is_integer.all() and (is_integer & (text.str.len_bytes() > _FLOAT64_DIGITS)).any()
    if numbers.null_count() == text.null_count() and not loses_digits:
        return numbers
    return _unescape_formulas(column)


def as_degrees(raw: RawTable, name: str, role: str) -> pl.Series:
    """Return a column of RA or Dec in degrees, as `role` says. A negative RA is wrapped to 0 to 360.

    The column may hold degrees, numbers in the unit that it states, or sexagesimal text.
    """
    column = raw.table[name]
    if column.dtype.is_nested():
        raise UserError(f"{name} of {raw.name} holds several values for each row. Give --{role}-column.")
    is_ra = role == "ra"
    unit = (raw.units.get(name) or unit_in_name(name) or "").lower()
    scale = _DEGREES_PER_UNIT.get(unit, 1)
    if column.dtype.is_numeric():
        degrees = as_number(column) * scale
        is_given = degrees.is_not_null()
    else:
        text = _number_text(column).str.strip_prefix("'")
        is_given = text.is_not_null()
        degrees = as_number(text.str.replace(r"\s*(°|deg|d)$", "")) * scale
        if (is_given & degrees.is_null()).any():
            if is_ra and unit.startswith("deg"):
                _check_not_like_hours(raw, name, text)
            degrees = degrees.fill_null(_parse_sexagesimal(text, hours=is_ra))

    low, high = (-180, 360) if is_ra else (-90, 90)
    is_invalid = is_given & ~degrees.is_between(low, high).fill_null(False)
    if is_invalid.any():
        example = "150.25 or 10:01:00.0" if is_ra else "-2.5 or -02:30:00"
        raise UserError(
            f'{raw.where(is_invalid)} has "{column.filter(is_invalid)[0]}" in {name}, which is not a '
            f"position. Write it as in {example}, or leave it blank."
        )
    if is_ra:
        return degrees.zip_with((degrees >= 0).fill_null(True), degrees + 360)
    return degrees


def _check_not_like_hours(raw: RawTable, name: str, text: pl.Series) -> None:
    """Refuse an RA such as 10:30:00 in a column whose unit is degrees, since it may mean hours."""
    is_like_hours = text.str.contains(r"^\d+[: ]")
    if is_like_hours.any():
        raise UserError(
            f"{raw.where(is_like_hours)} has a sexagesimal {name}, whose unit is degrees. If it is in "
            "hours, take the unit out. If not, write it as in 10d30m00s."
        )


def _parse_sexagesimal(text: pl.Series, *, hours: bool) -> pl.Series:
    """Return sexagesimal text in degrees, or null. With `hours`, it is in hours unless marked d or °."""
    parts = text.str.to_lowercase().str.extract_groups(_SEXAGESIMAL).struct.unnest()
    whole = pl.col("whole").cast(pl.Float64)
    minutes = pl.col("minutes").cast(pl.Float64)
    seconds = pl.col("seconds").cast(pl.Float64).fill_null(0)
    in_hours = pl.lit(hours) & ~pl.col("mark").is_in(["d", "°"])
    scale = pl.when(in_hours).then(_DEGREES_PER_HOUR).otherwise(1)
    # The sign is read separately, because -00 would lose it as a number.
    sign = pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    degrees = scale * sign * (whole + minutes / 60 + seconds / 3600)
    is_valid = (minutes <= 60) & (seconds <= 60)
    return parts.select(pl.when(is_valid).then(degrees)).to_series()

"""Turning a catalogue's columns into ids, labels and degrees."""

import unicodedata
from typing import Any

import numpy as np
import polars as pl

from store.messages.errors import UserError
from store.objects.catalogs.numbers import MISSING, as_number, number_text, unescape_formulas
from store.objects.catalogs.raw_table import RawTable
from store.objects.catalogs.units import DEGREES_PER_HOUR, position_unit

__all__ = ["as_degrees", "as_label", "as_name", "name_from_python"]

_SEXAGESIMAL = (
    r"^(?<sign>[+-]?)\s*(?<whole>\d{1,3})\s*(?<mark>[hd°:\s])\s*(?<minutes>\d{1,2}(?:\.\d*)?)"
    r"""(?:\s*[m'′:\s]\s*(?<seconds>\d{1,2}(?:\.\d*)?)\s*(?:s|"|″|'')?|\s*[m'′])?$"""
)
# A spreadsheet shows a long id as in 1.23766E+18.
_SCIENTIFIC_NOTATION = r"^\d[.,]\d+[eE]\+\d\d$"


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
    return unescape_formulas(column) if raw.is_text else column


def as_label(raw: RawTable, name: str) -> pl.Series:
    """Return a column of class names, with null for a blank or a word such as N/A.

    If all the labels are whole numbers, 1.0 becomes 1.
    """
    labels = as_name(raw, name).replace(MISSING, None)
    if labels.str.contains(r"^-?\d+(\.0+)?$").all():
        return labels.str.replace(r"\.0+$", "")
    return labels


def as_degrees(raw: RawTable, name: str, role: str) -> pl.Series:
    """Return a column of RA or Dec in degrees, as `role` says. A negative RA is wrapped to 0 to 360.

    The column may hold degrees, numbers in the unit that it states, or sexagesimal text.
    """
    column = raw.table[name]
    if column.dtype.is_nested():
        raise UserError(f"{name} of {raw.name} holds several values for each row. Give --{role}-column.")
    is_ra = role == "ra"
    scale, is_stated = position_unit(raw, name)
    if scale is None and as_number(column).count():
        raise UserError(
            f"{raw.where(as_number(column).is_not_null())} has a plain number in {name}, which is said to be "
            "sexagesimal. Write it as in 10:01:00.0, or correct the unit."
        )
    is_said_to_be_degrees = is_stated and scale == 1
    scale = scale or 1
    if column.dtype.is_numeric():
        degrees = as_number(column) * scale
        is_given = degrees.is_not_null()
    else:
        text = number_text(column).str.strip_prefix("'")
        is_given = text.is_not_null()
        degrees = as_number(text.str.replace(r"\s*(°|deg|d)$", "")) * scale
        if (is_given & degrees.is_null()).any():
            if is_ra and is_said_to_be_degrees:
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
    scale = pl.when(in_hours).then(DEGREES_PER_HOUR).otherwise(1)
    # The sign is read separately, because -00 would lose it as a number.
    sign = pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    degrees = scale * sign * (whole + minutes / 60 + seconds / 3600)
    is_valid = (minutes <= 60) & (seconds <= 60)
    return parts.select(pl.when(is_valid).then(degrees)).to_series()


def name_from_python(value: Any) -> str | None:
    """Return an id or a label from Python as text: b"a" as "a", 3.0 as "3", and a missing value as None."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, float | np.floating):
        if np.isnan(value):
            return None
        if abs(value) >= 2 ** (np.finfo(type(value)).nmant + 1):
            raise UserError(
                f"{value} is a long id that has been rounded to a floating-point number. "
                "Give text or integers."
            )
        return str(int(value)) if float(value).is_integer() else str(value)
    is_missing = value is None or value is np.ma.masked or type(value).__name__ == "NAType"
    return None if is_missing else str(value)

"""Turning a catalogue's columns into names, numbers and degrees."""

import math
import unicodedata

import polars as pl

from store.disk.tables import FORMULA
from store.messages.errors import UserError
from store.objects.catalogs.columns import unit_in_name
from store.objects.catalogs.formats import Raw

__all__ = ["as_degrees", "as_label", "as_name", "as_number", "has_decimal_commas", "inferred"]

_MISSING = ["NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "null", "NULL", "--", "?"]
_MISSING_NUMBER = [*_MISSING, "None", "-", "...", "na"]
_SEXAGESIMAL = (
    r"^(?<sign>[+-]?)\s*(?<whole>\d{1,3})\s*(?<mark>[hd°:\s])\s*(?<minutes>\d{1,2}(?:\.\d*)?)"
    r"""(?:\s*[m'′:\s]\s*(?<seconds>\d{1,2}(?:\.\d*)?)\s*(?:s|"|″|'')?|\s*[m'′])?$"""
)
_DEGREES_PER = {"rad": 180 / math.pi, "radian": 180 / math.pi, "radians": 180 / math.pi}
_DEGREES_PER |= dict.fromkeys(("h", "hr", "hour", "hours", "hourangle"), 15)
_DEGREES_PER |= {"arcmin": 1 / 60, "arcsec": 1 / 3600, "mas": 1 / 3_600_000}


def _as_written(column: pl.Series) -> pl.Series:
    """Take off the apostrophe that our CSV files put before text that looks like a formula."""
    return column.str.replace(f"^'({FORMULA})", "${1}")


def as_name(raw: Raw, title: str) -> pl.Series:
    """Ids or file names: text, exactly as written."""
    column = raw.table[title]
    if column.dtype.is_nested():
        raise UserError(f"{title} of {raw.name} holds several values for each row. Choose another column.")
    if column.dtype.is_float():
        column = column.fill_nan(None)
        rounded = column.abs() >= 2 ** (24 if column.dtype == pl.Float32 else 53)
        whole = not rounded.any() and (column == column.round()).all()
        column = (column.cast(pl.Int64) if whole else column).cast(pl.String)
    else:
        column = column.cast(pl.String).str.strip_chars().replace("", None)
        rounded = column.str.contains(r"^\d[.,]\d+[eE]\+\d\d$")
    if rounded.any():
        raise UserError(
            f"{raw.where(rounded)} has {column.filter(rounded)[0]} in {title}: a long id that has been "
            "rounded "
            "to a floating-point number. Export the column again, as text or integers."
        )
    if column.str.contains(r"[^\x00-\x7f]").any():
        column = pl.Series([name and unicodedata.normalize("NFC", name) for name in column], dtype=pl.String)
    return _as_written(column) if raw.is_text else column


def as_label(raw: Raw, title: str) -> pl.Series:
    """Class names, with null where the cell is blank or says that it is."""
    labels = as_name(raw, title).replace(_MISSING, None)
    return labels.str.replace(r"\.0+$", "") if labels.str.contains(r"^-?\d+(\.0+)?$").all() else labels


def _number_text(column: pl.Series) -> pl.Series:
    text = column.cast(pl.String).str.strip_chars().replace(["", *_MISSING_NUMBER], None)
    return text.str.replace(r"^[\u2212\u2013]", "-").str.replace(",", ".", literal=True)


def as_number(column: pl.Series) -> pl.Series:
    """Floats, with a decimal point or comma. Null for anything else."""
    numbers = column if column.dtype.is_numeric() else _number_text(column)
    return numbers.cast(pl.Float64, strict=False).fill_nan(None)


def has_decimal_commas(table: pl.DataFrame) -> bool:
    """Whether any number at the top of a table of text can only be read with a decimal comma."""
    sure = r"^-?(\d+,(\d{1,2}|\d{4,})|0,\d+)$"
    return any(column.str.contains(sure).any() for column in table.head(1000).select(pl.col(pl.String)))


def inferred(column: pl.Series, decimal_commas: bool) -> pl.Series:
    """A column of text as numbers, if all of it is numbers and nothing would be lost."""
    text = _number_text(column)
    digits = text.str.contains(r"^[+-]?\d+$")
    # 007 is a name, and 1,234 may be a thousand or one.
    commas = column.filter(column.str.contains(",", literal=True))
    unclear = not decimal_commas and len(commas) and commas.str.contains(r"^-?[1-9]\d{0,2},\d{3}$").all()
    if not (unclear or text.is_null().all() or text.str.contains(r"^0\d").any()):
        numbers = text.cast(pl.Int64 if digits.all() else pl.Float64, strict=False)
        too_long = not digits.all() and (digits & (text.str.len_bytes() > 15)).any()
        if numbers.null_count() == text.null_count() and not too_long:
            return numbers
    return _as_written(column)


def as_degrees(raw: Raw, title: str, role: str) -> pl.Series:
    """RA or Dec from degrees, from the column's own unit, or from sexagesimal text."""
    column = raw.table[title]
    if column.dtype.is_nested():
        raise UserError(f"{title} of {raw.name} holds several values for each row. Give --{role}-column.")
    unit = (raw.units.get(title) or unit_in_name(title) or "").lower()
    scale = _DEGREES_PER.get(unit, 1)
    if column.dtype.is_numeric():
        degrees = as_number(column) * scale
        given = degrees.is_not_null()
    else:
        text = _number_text(column).str.strip_prefix("'")
        given = text.is_not_null()
        degrees = as_number(text.str.replace(r"\s*(°|deg|d)$", "")) * scale
        if (given & degrees.is_null()).any():
            if role == "ra" and unit.startswith("deg") and (parted := text.str.contains(r"^\d+[: ]")).any():
                raise UserError(
                    f"{raw.where(parted)} has a sexagesimal {title}, whose unit is degrees. If it is in "
                    "hours, "
                    "take the unit out. If not, write it as in 10d30m00s."
                )
            degrees = degrees.fill_null(_sexagesimal(text, hours=role == "ra"))
    low, high = (-180, 360) if role == "ra" else (-90, 90)
    wrong = given & ~degrees.is_between(low, high).fill_null(False)
    if wrong.any():
        example = "150.25 or 10:01:00.0" if role == "ra" else "-2.5 or -02:30:00"
        raise UserError(
            f'{raw.where(wrong)} has "{column.filter(wrong)[0]}" in {title}, which is not a position. '
            f"Write it as in {example}, or leave it blank."
        )
    return degrees.zip_with((degrees >= 0).fill_null(True), degrees + 360) if role == "ra" else degrees


def _sexagesimal(text: pl.Series, *, hours: bool) -> pl.Series:
    parts = text.str.to_lowercase().str.extract_groups(_SEXAGESIMAL).struct.unnest()
    whole, minutes, seconds = (pl.col(name).cast(pl.Float64) for name in ("whole", "minutes", "seconds"))
    seconds = seconds.fill_null(0)
    in_hours = pl.lit(hours) & ~pl.col("mark").is_in(["d", "°"])
    # The sign is read by itself, because -00 is no negative number.
    size = pl.when(in_hours).then(15).otherwise(1) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    valid = (minutes <= 60) & (seconds <= 60)
    return parts.select(pl.when(valid).then(size * (whole + minutes / 60 + seconds / 3600))).to_series()

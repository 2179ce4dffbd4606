"""Writing a table of results in the format that its file name asks for."""

import io
import os
import re
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from upath import UPath

from store.disk.files import atomic_write
from store.disk.layout import absolute_location, as_path
from store.messages.errors import UserError, list_names
from store.options.types import Location

if TYPE_CHECKING:
    from astropy.table import Column

__all__ = ["FORMULA", "TABLE_FORMATS", "check_not_catalog", "check_out", "tidy_positions", "write_table"]

# A spreadsheet runs text that starts so as a formula, unless an apostrophe comes first. Text that already
# has apostrophes there gets one more, which lets a reader take exactly one off.
FORMULA = r"'*[=+\-@\t\r]"
_NUMBER = r"^[+-]?\d+\.?\d*$"


def _as_text(column: pl.Series) -> pl.Series:
    if not column.dtype.is_nested():
        return column
    return ("[" + column.cast(pl.List(pl.String)).list.join(",") + "]").alias(column.name)


def _defused(column: pl.Series) -> pl.Series:
    if column.dtype != pl.String:
        return column
    risky = column.str.contains(f"^{FORMULA}") & ~column.str.contains(_NUMBER)
    return ("'" + column).zip_with(risky.fill_null(False), column).alias(column.name)


def _write_csv(table: pl.DataFrame, file: io.BufferedIOBase) -> None:
    header = _defused(pl.Series(table.columns)).to_list()
    # Unquoted, a row that starts with # would be read back as a comment.
    quotes: Any = "non_numeric" if _as_text(table[:, 0]).cast(pl.String).str.starts_with("#").any() else None
    for start in range(0, max(len(table), 1), 20_000):
        columns = [_defused(_as_text(column)) for column in table.slice(start, 20_000)]
        text = pl.DataFrame(dict(zip(header, columns, strict=True))).write_csv(
            include_header=start == 0, quote_style=quotes
        )
        file.write(text.encode())


def _write_parquet(table: pl.DataFrame, file: io.BufferedIOBase) -> None:
    # Through memory, because polars hides the cause of a failed write, such as a full disk.
    buffer = io.BytesIO()
    table.write_parquet(buffer)
    file.write(buffer.getbuffer())


def _astropy_column(column: pl.Series, format: str) -> "Column":
    from astropy.table import Column, MaskedColumn

    missing = column.is_null().to_numpy()
    if format == "fits" and missing.any() and (column.dtype == pl.Boolean or column.dtype.is_integer()):
        # FITS marks a missing integer by a value that must not occur, and astropy has no missing logical.
        values = column.cast(pl.Int64, strict=False).fill_null(0).to_numpy()
        if column.dtype != pl.UInt64:
            return MaskedColumn(values, column.name, mask=missing, fill_value=np.iinfo(np.int64).min)
    if isinstance(column.dtype, pl.Array) or column.dtype.is_float():
        data = column.to_numpy()
    elif column.dtype.is_integer() or column.dtype == pl.Boolean:
        data = column.fill_null(strategy="zero").to_numpy()
    else:
        data = np.array(_as_text(column).cast(pl.String).fill_null("").to_list(), dtype=str)
        if format == "fits":
            data = np.strings.encode(data, "utf-8")
    unit = "deg" if column.name in ("ra", "dec") else None
    meta = {"ucd": f"pos.eq.{column.name};meta.main"} if unit and format == "votable" else None
    if missing.any() and data.ndim == 1:
        return MaskedColumn(data, column.name, mask=missing, unit=unit, meta=meta)
    return Column(data, column.name, unit=unit, meta=meta)


def _write_astropy(format: str, table: pl.DataFrame, file: io.BufferedIOBase) -> None:
    from astropy.table import Table
    from astropy.utils.exceptions import AstropyWarning

    if format == "fits":
        # A FITS header holds printable ASCII only.
        table = table.rename(lambda name: re.sub(r"[^ -~]", lambda match: ascii(match[0])[1:-1], name))
    converted = Table([_astropy_column(column, format) for column in table], copy=False)
    buffer = io.StringIO() if format == "ascii.ecsv" else io.BytesIO()
    with warnings.catch_warnings(action="ignore", category=AstropyWarning):
        converted.write(buffer, format=format)
    content = buffer.getvalue()
    file.write(_with_hashes_quoted(content).encode() if isinstance(content, str) else content)


def _with_hashes_quoted(ecsv: str) -> str:
    """astropy leaves a row that starts with # unquoted, and then reads it as a comment."""
    header = re.split(r"^(?!#)", ecsv, maxsplit=1, flags=re.MULTILINE)[0]
    return header + re.sub(r"^#\S*", r'"\g<0>"', ecsv[len(header) :], flags=re.MULTILINE)


_WRITERS: dict[str, Callable[[pl.DataFrame, io.BufferedIOBase], None]] = {
    ".csv": _write_csv,
    ".parquet": _write_parquet,
    ".fits": partial(_write_astropy, "fits"),
    ".ecsv": partial(_write_astropy, "ascii.ecsv"),
    ".vot": partial(_write_astropy, "votable"),
}


TABLE_FORMATS = tuple(_WRITERS)


def tidy_positions(table: pl.DataFrame, also: Sequence[str] = ()) -> pl.DataFrame:
    """Drop `ra`, `dec` and the columns in `also` where they hold nothing at all."""
    return table.drop(name for name in ("ra", "dec", *also) if table[name].null_count() == len(table))


def check_out(out: Location | None) -> None:
    """Refuse, before any work is done, a file name that `write_table` could not use."""
    if out is None:
        return
    path = as_path(out)
    if path.suffix.lower() not in _WRITERS or path.is_dir():
        raise UserError(f"Cannot write a table to {path}. Give a file name ending in {list_names(_WRITERS)}.")


def check_not_catalog(out: Location | None, catalog: object) -> None:
    """Refuse to write over the user's own `catalog`, if that is a file."""
    if out is None or not isinstance(catalog, str | os.PathLike):
        return
    if os.path.realpath(absolute_location(out)) == os.path.realpath(absolute_location(catalog)):
        raise UserError(
            f"{out} is the catalogue that the objects or labels come from. Write to another file."
        )


def write_table(table: pl.DataFrame, out: Location) -> UPath:
    """Write a table whole, or leave the file as it was."""
    check_out(out)
    path = as_path(out)
    with atomic_write(path) as file:
        _WRITERS[path.suffix.lower()](table, file)
    return path

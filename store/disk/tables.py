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

# A spreadsheet runs text that starts like this as a formula, unless an apostrophe comes first. Text that
# already has apostrophes there gets one more, so that a reader can always take exactly one off.
FORMULA = r"'*[=+\-@\t\r]"
_NUMBER = r"^[+-]?\d+\.?\d*$"
_CSV_ROWS_PER_BLOCK = 20_000


def _lists_as_text(column: pl.Series) -> pl.Series:
    """Return a column of lists as text such as `[1,2,3]`, and any other column unchanged."""
    if not column.dtype.is_nested():
        return column
    return ("[" + column.cast(pl.List(pl.String)).list.join(",") + "]").alias(column.name)


def _escape_formulas(column: pl.Series) -> pl.Series:
    """Put an apostrophe before any text that a spreadsheet would run as a formula."""
    if column.dtype != pl.String:
        return column
    is_formula = column.str.contains(f"^{FORMULA}") & ~column.str.contains(_NUMBER)
    return ("'" + column).zip_with(is_formula.fill_null(False), column).alias(column.name)


def _write_csv(table: pl.DataFrame, file: io.BufferedIOBase) -> None:
    header = _escape_formulas(pl.Series(table.columns)).to_list()
    # Unquoted, a row that starts with # would be read back as a comment.
    first_column = _lists_as_text(table[:, 0]).cast(pl.String)
    quote_style: Any = "non_numeric" if first_column.str.starts_with("#").any() else None
    # An empty table still gets one block, for its header.
    for start in range(0, max(len(table), 1), _CSV_ROWS_PER_BLOCK):
        block = table.slice(start, _CSV_ROWS_PER_BLOCK)
        columns = [_escape_formulas(_lists_as_text(column)) for column in block]
        escaped = pl.DataFrame(dict(zip(header, columns, strict=True)))
        file.write(escaped.write_csv(include_header=start == 0, quote_style=quote_style).encode())


def _write_parquet(table: pl.DataFrame, file: io.BufferedIOBase) -> None:
    # Write to memory first, because polars hides the cause of a failed write, such as a full disk.
    buffer = io.BytesIO()
    table.write_parquet(buffer)
    file.write(buffer.getbuffer())


def _astropy_column(column: pl.Series, format: str) -> "Column":
    """Convert a column for one of astropy's formats, with a mask for its nulls and units for positions."""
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
        data = np.array(_lists_as_text(column).cast(pl.String).fill_null("").to_list(), dtype=str)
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
        table = table.rename(_as_printable_ascii)
    converted = Table([_astropy_column(column, format) for column in table], copy=False)
    buffer = io.StringIO() if format == "ascii.ecsv" else io.BytesIO()
    with warnings.catch_warnings(action="ignore", category=AstropyWarning):
        converted.write(buffer, format=format)
    content = buffer.getvalue()
    if isinstance(content, str):
        content = _quote_leading_hashes(content).encode()
    file.write(content)


def _as_printable_ascii(name: str) -> str:
    """Return a name with backslash escapes for all but printable ASCII, which is all a FITS header holds."""
    return re.sub(r"[^ -~]", lambda match: ascii(match[0])[1:-1], name)


def _quote_leading_hashes(ecsv: str) -> str:
    """Quote a row's first value if it starts with #. astropy does not, and then reads it as a comment."""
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
    """Drop each of `ra`, `dec` and the columns in `also` that holds only nulls."""
    return table.drop(name for name in ("ra", "dec", *also) if table[name].null_count() == len(table))


def check_out(out: Location | None) -> None:
    """Refuse, before any work is done, a file name that `write_table` could not use."""
    if out is None:
        return
    path = as_path(out)
    if path.suffix.lower() not in _WRITERS or path.is_dir():
        raise UserError(f"Cannot write a table to {path}. Give a file name ending in {list_names(_WRITERS)}.")


def check_not_catalog(out: Location | None, catalog: object) -> None:
    """Refuse an output file that is the user's `catalog`. A catalogue in memory is no obstacle."""
    if out is None or not isinstance(catalog, str | os.PathLike):
        return
    if os.path.realpath(absolute_location(out)) == os.path.realpath(absolute_location(catalog)):
        raise UserError(
            f"{out} is the catalogue that the objects or labels come from. Write to another file."
        )


def write_table(table: pl.DataFrame, out: Location) -> UPath:
    """Write a table atomically, so that a failure leaves the file as it was, and return the path."""
    check_out(out)
    path = as_path(out)
    with atomic_write(path) as file:
        _WRITERS[path.suffix.lower()](table, file)
    return path

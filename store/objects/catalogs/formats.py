"""Loading a table of any supported format into polars, with its columns as they were saved."""

import os
import warnings
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import fsspec
import numpy as np
import polars as pl
from upath import UPath

from store.disk.layout import as_path
from store.messages.errors import UserError, first_line
from store.objects.catalogs.columns import ColumnNames
from store.objects.catalogs.text import LINE, read_text

if TYPE_CHECKING:
    from astropy.table import Column, Table

__all__ = ["RawTable", "load_table"]

_MAX_BYTES = 20 * 10**9
_ASTROPY_FORMATS = {
    **dict.fromkeys((".fits", ".fit", ".fts"), "fits"),
    **dict.fromkeys((".vot", ".votable", ".xml"), "votable"),
    ".ecsv": "ascii.ecsv",
    ".tbl": "ascii.ipac",
}
_IN_MEMORY_NAME = "the table"


@dataclass(frozen=True)
class RawTable:
    """A table as it was saved, before its columns are identified or converted.

    Attributes
    ----------
    name : str
        What messages call the table, which is usually the name of its file.
    table : polars.DataFrame
        Its columns, and `LINE`, which has each row's line or row number.
    is_text : bool
        Whether it came from delimited text, in which case its columns are still strings.
    units : dict of str
        The unit of each column, where the format records one.
    """

    name: str
    table: pl.DataFrame
    is_text: bool = False
    units: dict[str, str] = field(default_factory=dict)

    def where(self, mask: pl.Series) -> str:
        """Describe the rows in `mask` for a message, as in "Line 7 (and 2 more) of objects.csv"."""
        lines = self.table[LINE].filter(mask)
        others = f" (and {len(lines) - 1:,} more)" if len(lines) > 1 else ""
        return f"{'Line' if self.is_text else 'Row'} {lines[0]}{others} of {self.name}"


def load_table(catalog: Any, requested: ColumnNames, *, bare: bool = False) -> RawTable:
    """Load a file, or a polars, pandas or astropy table. `read_text` explains `requested` and `bare`."""
    if isinstance(catalog, pl.DataFrame):
        return _with_row_numbers(_IN_MEMORY_NAME, catalog)
    if isinstance(catalog, str | os.PathLike):
        return _load_file(as_path(catalog), requested, bare)

    from astropy.table import Table

    is_pandas = hasattr(catalog, "to_records")
    return _from_astropy(_IN_MEMORY_NAME, Table.from_pandas(catalog) if is_pandas else Table(catalog))


def _load_file(path: UPath, requested: ColumnNames, bare: bool) -> RawTable:
    """Load a file in the format of its extension. An unknown extension means delimited text."""
    if not path.is_file():
        raise UserError(f"There is no catalogue {path}. Check its path, or give --catalog where it is now.")
    if path.stat().st_size > _MAX_BYTES:
        raise UserError(f"{path} is over the limit of {_MAX_BYTES // 10**9} GB. Keep fewer columns or rows.")
    uncompressed_name = path.name.lower().removesuffix(".gz").removesuffix(".bz2")
    suffix = os.path.splitext(uncompressed_name)[1]
    if suffix in (".xlsx", ".xls", ".ods", ".numbers"):
        raise UserError(f"{path.name} is a spreadsheet. Save it as CSV, with long ids formatted as text.")
    compression = fsspec.utils.infer_compression(path.name)
    try:
        if suffix in _ASTROPY_FORMATS:
            with path.open("rb") as file:
                return _from_astropy(path.name, _read_astropy(file, _ASTROPY_FORMATS[suffix]))
        if suffix in (".parquet", ".pq"):
            with path.open("rb") as file:
                return _with_row_numbers(path.name, pl.read_parquet(file))
        with path.fs.open(path.path, "r", compression=compression, encoding="utf-8-sig", newline="") as lines:
            return RawTable(path.name, read_text(lines, path.name, requested, bare=bare), is_text=True)
    except UnicodeDecodeError:
        raise UserError(f"{path.name} is not UTF-8 text. Save it as CSV in UTF-8.") from None
    except (OSError, EOFError, ValueError, TypeError, pl.exceptions.PolarsError) as error:
        raise UserError(
            f"Cannot read {path} as a table ({first_line(error)}). Check that it is one, and whole."
        ) from error


def _with_row_numbers(name: str, table: pl.DataFrame, units: dict[str, str] | None = None) -> RawTable:
    return RawTable(name, table.drop(LINE, strict=False).with_row_index(LINE, 1), units=units or {})


def _read_astropy(file: Any, format: str) -> "Table":
    """Read a file with astropy, without warnings, and without fetching anything that the file refers to."""
    from astropy.table import Table
    from astropy.utils.data import conf

    options = {"use_names_over_ids": True, "table_id": 0} if format == "votable" else {}
    with warnings.catch_warnings(action="ignore"), conf.set_temp("allow_internet", False):
        return Table.read(file, format=format, **options)


def _from_astropy(name: str, table: "Table") -> RawTable:
    """Convert an astropy table. A `SkyCoord` column becomes `ra` and `dec`, in ICRS degrees."""
    from astropy.coordinates import SkyCoord

    columns: dict[str, pl.Series] = {}
    units = {}
    for column_name, column in table.columns.items():
        if isinstance(column, SkyCoord):
            columns |= {"ra": pl.Series(column.icrs.ra.deg), "dec": pl.Series(column.icrs.dec.deg)}
            continue
        columns[column_name] = _as_series(column)
        if unit := getattr(column, "unit", None):
            units[column_name] = str(unit)
    return _with_row_numbers(name, pl.DataFrame(columns), units)


def _as_series(column: "Column") -> pl.Series:
    """Convert an astropy column. Masked values become null, and types that polars lacks become text."""
    values = np.asarray(getattr(column, "value", column))
    if values.dtype.kind == "S" and values.ndim == 1:
        series = pl.Series(np.strings.decode(values, "utf-8", "replace"))
    elif values.dtype.kind in "biuf" or (values.dtype.kind == "U" and values.ndim == 1):
        series = pl.Series(values.astype(values.dtype.newbyteorder("=")))  # FITS is big-endian.
    else:
        series = pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)
    missing = np.ma.getmask(column)
    return series.scatter(np.flatnonzero(missing), None) if np.ndim(missing) == 1 else series

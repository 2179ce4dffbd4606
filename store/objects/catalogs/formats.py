"""Loading a table of any format into polars."""

import os
import warnings
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import fsspec
import numpy as np
import polars as pl

from store.disk.layout import as_path
from store.messages.errors import UserError, first_line
from store.objects.catalogs.columns import ColumnNames
from store.objects.catalogs.text import LINE, read_text

if TYPE_CHECKING:
    from astropy.table import Column, Table

__all__ = ["Raw", "load"]

_MAX_BYTES = 20 * 10**9
_ASTROPY = {
    **dict.fromkeys((".fits", ".fit", ".fts"), "fits"),
    **dict.fromkeys((".vot", ".votable", ".xml"), "votable"),
    ".ecsv": "ascii.ecsv",
    ".tbl": "ascii.ipac",
}


@dataclass(frozen=True)
class Raw:
    """A table as it was saved, with `LINE`. If `is_text`, every column is still a string."""

    name: str
    table: pl.DataFrame
    is_text: bool = False
    units: dict[str, str] = field(default_factory=dict)

    def where(self, places: pl.Series) -> str:
        """Name the first row for which `places` is true, and count the others."""
        lines = self.table[LINE].filter(places)
        others = f" (and {len(lines) - 1:,} more)" if len(lines) > 1 else ""
        return f"{'Line' if self.is_text else 'Row'} {lines[0]}{others} of {self.name}"


def load(catalog: Any, wanted: ColumnNames, *, bare: bool = False) -> Raw:
    """Read a file by its extension, or take a polars, pandas or astropy table."""
    if isinstance(catalog, pl.DataFrame):
        return _numbered("the table", catalog)
    if not isinstance(catalog, str | os.PathLike):
        from astropy.table import Table

        return _from_astropy(
            "the table", Table.from_pandas(catalog) if hasattr(catalog, "to_records") else Table(catalog)
        )
    path = as_path(catalog)
    if not path.is_file():
        raise UserError(f"There is no catalogue {path}. Check its path, or give --catalog where it is now.")
    if path.stat().st_size > _MAX_BYTES:
        raise UserError(f"{path} is over the limit of {_MAX_BYTES // 10**9} GB. Keep fewer columns or rows.")
    suffix = os.path.splitext(path.name.lower().removesuffix(".gz").removesuffix(".bz2"))[1]
    if suffix in (".xlsx", ".xls", ".ods", ".numbers"):
        raise UserError(f"{path.name} is a spreadsheet. Save it as CSV, with long ids formatted as text.")
    compression = fsspec.utils.infer_compression(path.name)
    try:
        if suffix in _ASTROPY:
            with path.open("rb") as file:
                return _from_astropy(path.name, _read_astropy(file, _ASTROPY[suffix]))
        if suffix in (".parquet", ".pq"):
            with path.open("rb") as file:
                return _numbered(path.name, pl.read_parquet(file))
        with path.fs.open(path.path, "r", compression=compression, encoding="utf-8-sig", newline="") as lines:
            return Raw(path.name, read_text(lines, path.name, wanted, bare=bare), is_text=True)
    except UnicodeDecodeError:
        raise UserError(f"{path.name} is not UTF-8 text. Save it as CSV in UTF-8.") from None
    except (OSError, EOFError, ValueError, TypeError, pl.exceptions.PolarsError) as error:
        raise UserError(
            f"Cannot read {path} as a table ({first_line(error)}). Check that it is one, and whole."
        ) from error


def _numbered(name: str, table: pl.DataFrame, units: dict[str, str] | None = None) -> Raw:
    return Raw(name, table.drop(LINE, strict=False).with_row_index(LINE, 1), units=units or {})


def _read_astropy(file: Any, format: str) -> "Table":
    from astropy.table import Table
    from astropy.utils.data import conf

    options = {"use_names_over_ids": True, "table_id": 0} if format == "votable" else {}
    with warnings.catch_warnings(action="ignore"), conf.set_temp("allow_internet", False):
        return Table.read(file, format=format, **options)


def _from_astropy(name: str, table: "Table") -> Raw:
    from astropy.coordinates import SkyCoord

    columns: dict[str, pl.Series] = {}
    units = {}
    for title, column in table.columns.items():
        if isinstance(column, SkyCoord):
            columns |= {"ra": pl.Series(column.icrs.ra.deg), "dec": pl.Series(column.icrs.dec.deg)}
            continue
        columns[title] = _series(column)
        if unit := getattr(column, "unit", None):
            units[title] = str(unit)
    return _numbered(name, pl.DataFrame(columns), units)


def _series(column: "Column") -> pl.Series:
    values = np.asarray(getattr(column, "value", column))
    if values.dtype.kind == "S" and values.ndim == 1:
        series = pl.Series(np.strings.decode(values, "utf-8", "replace"))
    elif values.dtype.kind in "biuf" or (values.dtype.kind == "U" and values.ndim == 1):
        series = pl.Series(values.astype(values.dtype.newbyteorder("=")))
    else:
        series = pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)
    missing = np.ma.getmask(column)
    return series.scatter(np.flatnonzero(missing), None) if np.ndim(missing) == 1 else series

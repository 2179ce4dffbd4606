"""Reading the formats that astropy knows, and converting its tables with their masks and units."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
import polars as pl
from upath import UPath

from store.messages.errors import UserError
from store.messages.libraries import silent_astropy
from store.messages.log import log
from store.objects.catalogs.columns import ColumnNames, has_usual_position
from store.objects.catalogs.formats.text import read_rows
from store.objects.catalogs.raw_table import RawTable

if TYPE_CHECKING:
    from astropy.table import Column, Table

__all__ = [
    "from_astropy",
    "quiet_and_offline",
    "read_cds",
    "read_fits",
    "read_hdf5",
    "read_text_format",
    "read_votable",
    "text_format_of",
]

# What the top of a text file looks like in each of astropy's formats.
_TEXT_FORMATS = {
    "ecsv": r"\A# %ECSV",
    "cds": r"^Byte-by-byte Description of file",
    # The header's lines lie between bars and the rows do not, as they would in a table drawn with bars.
    "ipac": r"\A(?:\\.*\n|\s*\n)*(?:\|.*\|[ \t]*\n){1,4}[^|+]",
    "sextractor": r"\A#\s+1 [A-Z]\w*.*\n#\s+\d+ [A-Z]",
    "daophot": r"\A#K ",
    "rdb": r"\A(?:#.*\n)*.*\t.*\n\d*[NS](?:\t\d*[NS])+\n",
    "aastex": r"^\s*\\begin\{deluxetable",
    "latex": r"^\s*\\begin\{tabular",
    "html": r"(?is:\A\s*<.*<table\b)",
}
# These and HTML do not say their columns' types, and astropy would read the id 007 as the number 7.
_LATEX_FORMATS = ("aastex", "latex")
_LDAC_OBJECTS = "LDAC_OBJECTS"
# A CDS table may give each part of a sexagesimal position a column.
_CDS_POSITION_PARTS = ("RAh", "RAm", "RAs", "DE-", "DEd", "DEm", "DEs")


@contextmanager
def quiet_and_offline() -> Iterator[None]:
    """Keep astropy from warning of a file's small faults, and from fetching anything that it refers to."""
    from astropy.utils.data import conf

    with silent_astropy(), conf.set_temp("allow_internet", False):
        yield


def text_format_of(top: str) -> str | None:
    """Return astropy's name for the format of a text that starts with `top`, or None for delimited text."""
    top = re.sub(r"\r\n?", "\n", top)
    return next((name for name, look in _TEXT_FORMATS.items() if re.search(look, top, re.MULTILINE)), None)


def read_text_format(text: str, name: str, format: str, requested: ColumnNames) -> RawTable:
    """Read a table in one of the formats that `text_format_of` finds."""
    from astropy.io import ascii

    if format == "html":
        from bs4 import BeautifulSoup

        rows = BeautifulSoup(text, "html.parser").select("table")[0].select("tr")
        return read_rows(
            ([cell.get_text() for cell in row.select("th, td")] for row in rows), name, requested
        )

    lines = re.split(r"\r\n?|\n", text.rstrip("\r\n"))
    with quiet_and_offline():
        if format not in _LATEX_FORMATS:
            return from_astropy(name, ascii.read(lines, format=format, guess=False))
        table = ascii.read(lines, format=format, guess=False, converters={"*": str}, fill_values=[])
    cells = ([_without_markup(cell) for cell in row] for row in (table.colnames, *table.iterrows()))
    return read_rows(cells, name, requested)


def _without_markup(cell: str) -> str:
    """Return a LaTeX cell such as `$-$19.4` or `$\\mathrm{mJy}$` as plain text."""
    plain = re.sub(r"\\mathrm|\\nodata|[${}]", "", cell)
    return plain.replace("^\\circ", "°").replace("\\_", "_")


def read_cds(path: UPath, readme: UPath) -> RawTable:
    """Read a CDS data file whose columns are described in a separate ReadMe."""
    from astropy.io import ascii

    with quiet_and_offline():
        return from_astropy(path.name, ascii.read(path.path, format="cds", readme=readme.path, guess=False))


def read_hdf5(file: BinaryIO, name: str) -> RawTable:
    """Read the first table of an HDF5 file."""
    import h5py
    from astropy.table import Table

    with quiet_and_offline(), h5py.File(file) as content:
        return from_astropy(name, Table.read(content, format="hdf5"))


def read_votable(file: BinaryIO, name: str) -> RawTable:
    """Read the first table of a VOTable."""
    from astropy.io import votable

    with quiet_and_offline():
        tables = list(votable.parse(file, verify="ignore").iter_tables())
        _check_number_of_tables(name, len(tables), "the first")
        return from_astropy(name, tables[0].to_table(use_names_over_ids=True))


def read_fits(file: BinaryIO, name: str, requested: ColumnNames) -> RawTable:
    """Read the objects of a FITS_LDAC file, or else the first FITS table that has a column with a role."""
    from astropy.io import fits
    from astropy.table import Table, vstack

    with quiet_and_offline(), fits.open(file, memmap=False) as hdus:
        tables = [hdu for hdu in hdus if isinstance(hdu, fits.BinTableHDU | fits.TableHDU)]
        chosen = [hdu for hdu in tables if hdu.name == _LDAC_OBJECTS]  # A mosaic has one for each chip.
        if not chosen:
            chosen = ([hdu for hdu in tables if any(map(requested.recognises, hdu.columns.names))] or tables)[
                :1
            ]
            _check_number_of_tables(name, len(tables), f"extension {hdus.index(chosen[0])}" if chosen else "")
        table = vstack([Table.read(hdu, unit_parse_strict="silent") for hdu in chosen])
        for number, column in enumerate(chosen[0].columns.names, 1):
            if column in table.colnames and not table[column].info.description:
                table[column].info.description = chosen[0].header.get(f"TCOMM{number}")
            if column in table.colnames and (ucd := chosen[0].header.get(f"TUCD{number}")):
                table[column].info.meta = {"ucd": ucd}
        return from_astropy(name, table)


def _check_number_of_tables(name: str, count: int, chosen: str) -> None:
    if not count:
        raise UserError(f"{name} holds no table. If it holds images, give it as --dataset.")
    if count > 1:
        log.warning("%s holds %d tables, and only %s is read.", name, count, chosen)


def from_astropy(name: str, table: "Table") -> RawTable:
    """Convert an astropy table. A `SkyCoord` column becomes `ra` and `dec`, in ICRS degrees."""
    from astropy.coordinates import SkyCoord

    columns: dict[str, pl.Series] = {}
    units: dict[str, str] = {}
    descriptions = {}
    ucds = {}
    for column_name, column in table.columns.items():
        if isinstance(column, SkyCoord):
            columns |= {"ra": _as_series(column.icrs.ra.deg), "dec": _as_series(column.icrs.dec.deg)}
            units |= {"ra": "deg", "dec": "deg"}
            continue
        columns[column_name] = _as_series(column)
        if unit := str(getattr(column, "unit", None) or "").strip("- "):
            units[column_name] = unit
        if column.info.description:
            descriptions[column_name] = column.info.description
        if ucd := (column.info.meta or {}).get("ucd"):
            ucds[column_name] = str(ucd)
    for column_name in list(columns):
        # astropy saves a mask as a column of its own, and in HDF5 does not join them again.
        mask = columns.get(f"{column_name}.mask")
        if mask is not None and mask.dtype == pl.Boolean:
            columns[column_name] = columns[column_name].scatter(
                columns.pop(f"{column_name}.mask").arg_true(), None
            )
    return RawTable.of_rows(name, _with_cds_position(pl.DataFrame(columns)), units, descriptions, ucds)


def _as_series(column: "Column") -> pl.Series:
    """Convert an astropy column. Masked values become null, and types that polars lacks become text."""
    values = np.asarray(getattr(column, "value", column))
    if values.dtype.kind == "S" and values.ndim == 1:
        series = pl.Series(np.strings.decode(values, "utf-8", "replace"))
    elif values.dtype.kind in "biuf" or (values.dtype.kind == "U" and values.ndim == 1):
        series = pl.Series(values.astype(values.dtype.newbyteorder("=")))  # FITS is big-endian.
    else:
        series = pl.Series([_as_text(value) for value in values], dtype=pl.String)
    missing = np.ma.getmask(column)
    return series.scatter(np.flatnonzero(missing), None) if np.ndim(missing) == 1 else series


def _as_text(value: Any) -> str | None:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    is_nan = isinstance(value, float) and value != value
    return None if value is None or is_nan else str(value)


def _with_cds_position(table: pl.DataFrame) -> pl.DataFrame:
    """Add `ra` and `dec` in degrees to a table that has its positions only in sexagesimal parts."""
    has_parts = {"RAh", "RAm", "DE-", "DEd", "DEm"} <= set(table.columns)
    if not has_parts or has_usual_position(table.columns):
        return table
    hours, minutes, seconds, _, degrees, arcminutes, arcseconds = (
        pl.col(part).cast(pl.Float64) if part in table else pl.lit(None) for part in _CDS_POSITION_PARTS
    )
    sign = pl.when(pl.col("DE-") == "-").then(-1).otherwise(1)
    return table.with_columns(
        ra=15 * (hours + minutes / 60 + seconds.fill_null(0) / 3600),
        dec=sign * (degrees + arcminutes / 60 + arcseconds.fill_null(0) / 3600),
    )

"""Writing tables as FITS, ECSV and VOTable, with their masks, units and descriptions."""

import io
import re
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from store.disk.column_forms import Descriptions, lists_as_text
from store.disk.files import WRITTEN_BY
from store.messages.errors import UserError, list_names
from store.messages.libraries import silent_astropy
from store.messages.log import log

if TYPE_CHECKING:
    from astropy.table import Column, Table

__all__ = ["write_ecsv", "write_fits", "write_votable"]

_MOST_FITS_COLUMNS = 999
# A FITS header's value has room for this many characters, of which an apostrophe takes two.
_LONGEST_FITS_VALUE = 68
# FITS would take a signed byte for a logical value, and a VOTable has none of these types.
_WIDER_TYPES: dict[Any, Any] = {
    pl.Int8: pl.Int16,
    pl.UInt16: pl.Int32,
    pl.UInt32: pl.Int64,
    pl.UInt64: pl.Int64,
    pl.Int128: pl.Int64,
    pl.Float16: pl.Float32,
}


def write_ecsv(table: pl.DataFrame, file: io.BufferedIOBase, descriptions: Descriptions) -> None:
    """Write a table as ECSV."""
    buffer = io.StringIO()
    with silent_astropy():
        _as_astropy(table, "ecsv", descriptions).write(buffer, format="ascii.ecsv")
    file.write(_quote_leading_hashes(buffer.getvalue()).encode())


def write_votable(table: pl.DataFrame, file: io.BufferedIOBase, descriptions: Descriptions) -> None:
    """Write a table as a VOTable."""
    from astropy.io.votable.tree import Field, Resource, TableElement, VOTableFile

    buffer = io.BytesIO()
    with silent_astropy():
        converted = _as_astropy(table, "votable", descriptions)
        # `Table.write` adds the fields one by one, which takes a time that grows as the cube of their number.
        document = VOTableFile()
        element = TableElement(document)
        element.fields.extend(Field.from_table_column(document, column) for column in converted.itercols())
        element.array = np.ma.array(converted.as_array())
        document.resources.append(Resource())
        document.resources[0].tables.append(element)
        document.to_xml(buffer)
    file.write(buffer.getbuffer())


def write_fits(table: pl.DataFrame, file: io.BufferedIOBase, descriptions: Descriptions) -> None:
    """Write a table as FITS. A name that is too long for FITS is cut, and stands whole in its description."""
    from astropy.io import fits

    if table.width > _MOST_FITS_COLUMNS:
        raise UserError(
            f"A FITS table holds {_MOST_FITS_COLUMNS} columns, and this has {table.width:,}. "
            "Write a .parquet file."
        )
    names = _fits_names(table.columns)
    with silent_astropy():
        hdu = fits.table_to_hdu(_as_astropy(table.rename(names), "fits", {}))
        for number, (name, fits_name) in enumerate(names.items(), 1):
            described = descriptions.get(name, {})
            if "unit" in described:
                hdu.columns[number - 1].unit = _fits_unit(described["unit"])
            comments = [name] if fits_name != _as_printable_ascii(name) else []
            comments += [described["description"]] if "description" in described else []
            if comments:
                hdu.header[f"TCOMM{number}"] = _as_printable_ascii(": ".join(comments))
        primary = fits.PrimaryHDU(header=fits.Header({"COMMENT": f"This table was {WRITTEN_BY}."}))
        buffer = io.BytesIO()
        fits.HDUList([primary, hdu]).writeto(buffer)
    file.write(buffer.getbuffer())


def _fits_names(names: list[str]) -> dict[str, str]:
    """Return the name that each column has in a FITS file."""
    fits_names = {name: _as_printable_ascii(name) for name in names}
    too_long = [name for name in names if len(fits_names[name].replace("'", "''")) > _LONGEST_FITS_VALUE]
    for number, name in enumerate(too_long, 1):
        suffix = f"~{number}"
        fits_names[name] = fits_names[name].replace("'", "_")[: _LONGEST_FITS_VALUE - len(suffix)] + suffix
    if too_long:
        log.warning(
            "FITS has no room for some columns' names, so they were cut: %s.", list_names(too_long, 3)
        )
    return fits_names


def _fits_unit(unit: str) -> str:
    """Return a unit as FITS spells it, or as it is if FITS does not have it."""
    from astropy import units

    with suppress(ValueError):
        return units.Unit(unit).to_string("fits")
    return _as_printable_ascii(unit).replace("'", "")[:_LONGEST_FITS_VALUE]


def _as_astropy(table: pl.DataFrame, format: str, descriptions: Descriptions) -> "Table":
    from astropy import units
    from astropy.table import Table

    columns = []
    for series in table:
        column = _astropy_column(_in_portable_type(series), format)
        described = descriptions.get(series.name, {})
        column.description = described.get("description")
        if "unit" in described:
            column.unit = units.Unit(described["unit"], parse_strict="silent")
        if format == "votable" and series.name in ("ra", "dec"):
            column.meta["ucd"] = f"pos.eq.{series.name};meta.main"
        columns.append(column)
    return Table(columns, copy=False)


def _in_portable_type(column: pl.Series) -> pl.Series:
    """Return a column in a type that all three formats have. Integers that fit in none become text."""
    dtype = column.dtype
    if isinstance(dtype, pl.Array):
        if not (dtype.inner.is_numeric() or dtype.inner == pl.Boolean or isinstance(dtype.inner, pl.Array)):
            return lists_as_text(column)
        return column.cast(pl.Array(_WIDER_TYPES.get(dtype.inner.base_type(), dtype.inner), dtype.size))
    wider = column.cast(_WIDER_TYPES.get(dtype.base_type(), dtype), strict=False)
    return wider if wider.null_count() == column.null_count() else column.cast(pl.String)


def _astropy_column(column: pl.Series, format: str) -> "Column":
    """Convert a column for one of astropy's formats, with a mask for its nulls."""
    from astropy.table import Column, MaskedColumn

    missing = column.is_null().to_numpy()
    if format == "fits" and missing.any() and (column.dtype == pl.Boolean or column.dtype.is_integer()):
        # FITS marks a missing integer by a value that must not occur, and astropy has no missing logical.
        values = column.cast(pl.Int64).fill_null(0).to_numpy()
        return MaskedColumn(values, column.name, mask=missing, fill_value=np.iinfo(np.int64).min)
    if isinstance(column.dtype, pl.Array) or column.dtype.is_float():
        data = column.to_numpy()
    elif column.dtype.is_integer() or column.dtype == pl.Boolean:
        data = column.fill_null(strategy="zero").to_numpy()
    else:
        data = np.array(lists_as_text(column).cast(pl.String).fill_null("").to_list(), dtype=str)
        if format == "fits":
            data = np.strings.encode(data, "utf-8")
    if missing.any() and data.ndim == 1:
        return MaskedColumn(data, column.name, mask=missing)
    return Column(data, column.name)


def _as_printable_ascii(name: str) -> str:
    """Return a name with backslash escapes for all but printable ASCII, which is all a FITS header holds."""
    return re.sub(r"[^ -~]", lambda match: ascii(match[0])[1:-1], name)


def _quote_leading_hashes(ecsv: str) -> str:
    """Quote a row's first value if it starts with #. astropy does not, and then reads it as a comment."""
    header = re.split(r"^(?!#)", ecsv, maxsplit=1, flags=re.MULTILINE)[0]
    return header + re.sub(r"^#\S*", r'"\g<0>"', ecsv[len(header) :], flags=re.MULTILINE)

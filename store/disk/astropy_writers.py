"""Writing tables as FITS, ECSV and VOTable, with their masks, units and descriptions."""

import io
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from store.disk.column_forms import Descriptions, Provenance, as_printable_ascii, lists_as_text
from store.disk.files import WRITTEN_BY
from store.messages.errors import UserError, list_names
from store.messages.libraries import silent_astropy
from store.messages.log import log

if TYPE_CHECKING:
    from astropy.io.fits import Header
    from astropy.table import Column, Table

__all__ = ["write_ecsv", "write_fits", "write_votable"]

_MOST_FITS_COLUMNS = 999
# A FITS file is a whole number of records of this size.
_FITS_RECORD_BYTES = 2880
# Tables are written this many rows at a time, because astropy needs kilobytes of memory for each.
_ROWS_PER_BLOCK = 20_000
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


def write_ecsv(
    table: pl.DataFrame, file: io.BufferedIOBase, descriptions: Descriptions, provenance: Provenance
) -> None:
    """Write a table as ECSV."""
    for number, block in enumerate(_blocks(table)):
        buffer = io.StringIO()
        with silent_astropy():
            converted = _as_astropy(block, "ecsv", descriptions)
            converted.meta.update(provenance)
            converted.write(buffer, format="ascii.ecsv")
        text = buffer.getvalue()
        if number == 0:
            with silent_astropy():
                converted[:0].write(empty := io.StringIO(), format="ascii.ecsv")
            header = empty.getvalue()
            file.write(header.encode())
        # astropy does not quote a row's first value if it starts with #, and then reads it as a comment.
        file.write(re.sub(r"^#\S*", r'"\g<0>"', text[len(header) :], flags=re.MULTILINE).encode())


def write_votable(
    table: pl.DataFrame, file: io.BufferedIOBase, descriptions: Descriptions, provenance: Provenance
) -> None:
    """Write a table as a VOTable."""
    ending = b""
    for number, block in enumerate(_blocks(table)):
        document = _votable(block, descriptions, provenance)
        start = document.index(b"<TABLEDATA>") + len(b"<TABLEDATA>") if number else 0
        end = document.rindex(b"</TABLEDATA>") if len(block) else len(document)
        file.write(document[start:end])
        ending = document[end:]
    file.write(ending)


def _votable(table: pl.DataFrame, descriptions: Descriptions, provenance: Provenance) -> bytes:
    """Return a VOTable, in which text may have any length, so that its header suits further rows too."""
    from astropy.io.votable.tree import Field, Info, Resource, TableElement, VOTableFile

    buffer = io.BytesIO()
    with silent_astropy():
        converted = _as_astropy(table, "votable", descriptions)
        # `Table.write` adds the fields one by one, which takes a time that grows as the cube of their number.
        document = VOTableFile()
        element = TableElement(document)
        element.fields.extend(Field.from_table_column(document, column) for column in converted.itercols())
        for field in element.fields:
            if field.datatype in ("char", "unicodeChar"):
                field.arraysize = "*"
        element.array = np.ma.array(converted.as_array())
        element.infos.extend(Info(name=key, value=text) for key, text in provenance.items())
        document.resources.append(Resource())
        document.resources[0].tables.append(element)
        document.to_xml(buffer)
    return buffer.getvalue()


def _blocks(table: pl.DataFrame) -> Iterable[pl.DataFrame]:
    """Return a table's rows in blocks, whose columns all have the same types. An empty table is one block."""
    portable = pl.DataFrame([_in_portable_type(column) for column in table])
    return portable.iter_slices(_ROWS_PER_BLOCK) if len(table) else [portable]


def write_fits(
    table: pl.DataFrame, file: io.BufferedIOBase, descriptions: Descriptions, provenance: Provenance
) -> None:
    """Write a table as FITS. A name that is too long for FITS is cut, and stands whole in its description."""
    from astropy.io import fits

    if table.width > _MOST_FITS_COLUMNS:
        raise UserError(
            f"A FITS table holds {_MOST_FITS_COLUMNS} columns, and this has {table.width:,}. "
            "Write a .parquet file."
        )
    names = _fits_names(table.columns)
    portable = pl.DataFrame([_in_fits_type(column) for column in table.rename(names)])
    # These rows go before every block, so that astropy lays all blocks out alike. They are not written.
    leading = portable[_rows_that_set_the_layout(portable)]
    with silent_astropy():
        header, _ = _fits_bytes(leading)
        header["NAXIS2"] = len(table)
        _describe_in_fits(header, names, descriptions, provenance)
        primary = fits.PrimaryHDU(header=fits.Header({"COMMENT": f"This table was {WRITTEN_BY}."}))
        file.write((primary.header.tostring() + header.tostring()).encode())
        for block in portable.iter_slices(_ROWS_PER_BLOCK):
            _, data = _fits_bytes(pl.concat([leading, block]))
            file.write(data[len(leading) * header["NAXIS1"] :])
    file.write(bytes(-len(table) * header["NAXIS1"] % _FITS_RECORD_BYTES))


def _in_fits_type(column: pl.Series) -> pl.Series:
    """Return a column as numbers, truth values or arrays of them, or else as text."""
    column = _in_portable_type(column)
    dtype = column.dtype
    is_kept = isinstance(dtype, pl.Array) or dtype.is_float() or dtype.is_integer() or dtype == pl.Boolean
    return column if is_kept else lists_as_text(column).cast(pl.String)


def _rows_that_set_the_layout(table: pl.DataFrame) -> list[int]:
    """Return the rows with each column's longest text, and with its first missing value."""
    longest = [column.str.len_bytes().arg_max() for column in table if column.dtype == pl.String]
    missing = [column.is_null().arg_max() for column in table]
    return sorted({row for row in (*longest, *missing) if row is not None})


def _fits_bytes(table: pl.DataFrame) -> tuple["Header", bytes]:
    """Return the header of a table's FITS extension, and its rows without the padding after them."""
    from astropy.io import fits

    hdu = fits.table_to_hdu(_as_astropy(table, "fits", {}))
    hdu.writeto(buffer := io.BytesIO())
    size = len(table) * hdu.header["NAXIS1"]
    padding = -size % _FITS_RECORD_BYTES
    start = buffer.tell() - padding - size
    return hdu.header, buffer.getvalue()[start : start + size]


def _describe_in_fits(
    header: "Header", names: dict[str, str], descriptions: Descriptions, provenance: Provenance
) -> None:
    """Add the columns' units, descriptions and UCDs, and the provenance, to a table's header."""
    for number, (name, fits_name) in enumerate(names.items(), 1):
        described = descriptions.get(name, {})
        if "unit" in described:
            header[f"TUNIT{number}"] = _fits_unit(described["unit"])
        comments = [name] if fits_name != as_printable_ascii(name) else []
        comments += [described["description"]] if "description" in described else []
        if comments:
            header[f"TCOMM{number}"] = as_printable_ascii(": ".join(comments))
        if "ucd" in described:
            header[f"TUCD{number}"] = as_printable_ascii(described["ucd"])
    header.update({key.upper(): as_printable_ascii(text) for key, text in provenance.items()})


def _fits_names(names: list[str]) -> dict[str, str]:
    """Return the name that each column has in a FITS file."""
    fits_names = {name: as_printable_ascii(name) for name in names}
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
    return as_printable_ascii(unit).replace("'", "")[:_LONGEST_FITS_VALUE]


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
        if "ucd" in described:
            column.meta["ucd"] = described["ucd"]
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
        text = lists_as_text(column).cast(pl.String).fill_null("")
        data = (
            np.array(text.cast(pl.Binary).to_list(), bytes)
            if format == "fits"
            else np.array(text.to_list(), str)
        )
    if missing.any() and data.ndim == 1:
        return MaskedColumn(data, column.name, mask=missing)
    return Column(data, column.name)

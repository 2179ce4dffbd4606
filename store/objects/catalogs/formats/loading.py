"""Loading a table from memory or from a file. A file's format is known by its content."""

import io
import os
from typing import Any, BinaryIO

import polars as pl
from upath import UPath

from store.disk.files import is_local
from store.disk.layout import as_path
from store.messages.errors import UserError, first_line
from store.messages.log import log
from store.objects.catalogs.columns import ColumnNames
from store.objects.catalogs.formats import astropy_tables
from store.objects.catalogs.formats.hats import is_hats, read_hats
from store.objects.catalogs.formats.parquet import read_parquet_table
from store.objects.catalogs.formats.spreadsheets import read_spreadsheet
from store.objects.catalogs.formats.text import read_text
from store.objects.catalogs.raw_table import RawTable

__all__ = ["load_table"]

_MAX_BYTES = 20 * 10**9
_IN_MEMORY_NAME = "the table"
_SIGNATURE_BYTES = 2048
_CHARACTERS_SEARCHED_FOR_FORMAT = 1_000_000
# An .xlsx or .ods file is a zip archive, and an .xls file is an OLE container.
_SPREADSHEET_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def load_table(catalog: Any, requested: ColumnNames, *, bare: bool = False) -> RawTable:
    """Load a file, or a polars, pandas or astropy table. `read_text` explains `requested` and `bare`."""
    if isinstance(catalog, RawTable):
        return catalog
    if isinstance(catalog, pl.DataFrame):
        return RawTable.of_rows(_IN_MEMORY_NAME, catalog)
    if isinstance(catalog, str | os.PathLike | UPath):
        return _load_file(as_path(catalog), requested, bare)

    from astropy.table import Table

    if hasattr(catalog, "to_records"):  # It is from pandas, where the ids are often the index.
        has_named_index = catalog.index.name is not None and catalog.index.name not in catalog.columns
        catalog = Table.from_pandas(catalog.reset_index() if has_named_index else catalog)
    return astropy_tables.from_astropy(_IN_MEMORY_NAME, Table(catalog, copy=False))


def _load_file(path: UPath, requested: ColumnNames, bare: bool) -> RawTable:
    from astropy.utils.data import get_readable_fileobj

    if path.is_dir() and is_hats(path):
        return read_hats(path, _MAX_BYTES)
    if not path.is_file():
        raise UserError(f"There is no catalogue {path}. Check its path, or give --catalog where it is now.")
    if path.stat().st_size > _MAX_BYTES:
        raise UserError(f"{path} is over the limit of {_MAX_BYTES // 10**9} GB. Keep fewer columns or rows.")
    try:
        with path.open("rb") as stored, get_readable_fileobj(stored, encoding="binary") as decompressed:
            return _load_by_content(path, decompressed, requested, bare)
    except (UserError, MemoryError):
        raise
    except Exception as error:  # Each format's reader has its own errors for a file that is not whole.
        raise UserError(
            f"Cannot read {path} as a table ({first_line(error)}). Check that it is one, and whole."
        ) from error


def _load_by_content(path: UPath, file: BinaryIO, requested: ColumnNames, bare: bool) -> RawTable:
    start = file.read(_SIGNATURE_BYTES)
    file.seek(0)
    if start.startswith(b"SIMPLE  ="):
        return astropy_tables.read_fits(file, path.name, requested)
    if start.startswith(b"PAR1") and b"\0" in start:
        return read_parquet_table(file, path.name)
    if start.startswith(b"ARROW1\0"):
        return RawTable.of_rows(path.name, pl.read_ipc(file.read()))
    if start.startswith(b"\x89HDF"):
        return astropy_tables.read_hdf5(file, path.name)
    if start.startswith(_SPREADSHEET_SIGNATURES):
        return read_spreadsheet(file, path.name, requested, bare=bare)
    if b"<VOTABLE" in start:
        return astropy_tables.read_votable(file, path.name)
    return _load_text(path, _decoded(file, path.name), requested, bare)


def _decoded(file: BinaryIO, name: str) -> str:
    """Return a file's text. A byte-order mark says its encoding, which is else UTF-8 or Windows-1252."""
    from bs4 import UnicodeDammit

    decoded = UnicodeDammit(file.read(), user_encodings=["utf-8", "windows-1252"])
    if decoded.original_encoding not in ("utf-8", None):
        log.info("Reading %s as %s.", name, decoded.original_encoding)
    return decoded.unicode_markup or ""


def _load_text(path: UPath, text: str, requested: ColumnNames, bare: bool) -> RawTable:
    top = text[:_CHARACTERS_SEARCHED_FOR_FORMAT]
    if "\0" in top:
        raise UserError(f"{path.name} is not a table in a format that can be read. Save it as CSV in UTF-8.")
    if format := astropy_tables.text_format_of(top):
        return astropy_tables.read_text_format(text, path.name, format, requested)
    if (readme := _cds_readme_of(path)) is not None:
        return astropy_tables.read_cds(path, readme)
    # A `StringIO` would take four bytes for each character.
    lines = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="")
    return read_text(lines, path.name, requested, bare=bare)


def _cds_readme_of(path: UPath) -> UPath | None:
    """Return the ReadMe beside a data file from the CDS, if there is one that describes it."""
    readme = path.with_name("ReadMe")
    if ".dat" not in path.suffixes or not is_local(path) or not readme.is_file():
        return None
    return readme if path.name.removesuffix(".gz").encode() in readme.read_bytes() else None

"""Reading a HATS catalogue: the partitions of its main table, and none of its margins."""

from dataclasses import replace

import polars as pl
from upath import UPath

from store.disk.properties import read_properties
from store.messages.errors import UserError, first_line
from store.objects.catalogs.formats.parquet import read_parquet_table
from store.objects.catalogs.raw_table import LINE, RawTable

__all__ = ["is_hats", "read_hats"]

_COLLECTION = "collection.properties"
_PROPERTIES = ("hats.properties", "properties")
_PIXELS_PER_FOLDER = 10_000
_PARTITION_COLUMNS = ("_healpix_29", "Norder", "Dir", "Npix")


def is_hats(folder: UPath) -> bool:
    """Return whether a folder is that of a HATS catalogue or collection."""
    return any((folder / name).is_file() for name in (_COLLECTION, *_PROPERTIES))


def read_hats(folder: UPath, most_bytes: int) -> RawTable:
    """Read all rows of a catalogue, or of a collection's main one, without its nested columns."""
    if (folder / _COLLECTION).is_file():
        main = read_properties(folder / _COLLECTION).get("hats_primary_table_url", "")
        folder = folder / main.rstrip("/").rpartition("/")[2]
    stated = read_properties(
        next((folder / name for name in _PROPERTIES if (folder / name).is_file()), folder / _PROPERTIES[0])
    )
    if stated.get("dataproduct_type") in ("margin", "index"):
        raise UserError(
            f"{folder} is a {stated['dataproduct_type']} table. Give the main one, or their collection."
        )
    try:
        files = _partition_files(folder, stated.get("hats_npix_suffix", ".parquet"))
        if sum(file.stat().st_size for file in files) > most_bytes:
            raise UserError(
                f"{folder} is over the limit of {most_bytes // 10**9} GB. Select a part of it with lsdb."
            )
        parts = [_read_partition(file) for file in files]
        table = pl.concat((part.table.drop(LINE) for part in parts), how="diagonal_relaxed")
    except (OSError, ValueError, pl.exceptions.PolarsError) as error:
        raise UserError(
            f"Cannot read the HATS catalogue {folder} ({first_line(error)}). Check that it is whole."
        ) from error
    if stated.get("hats_nrows", str(len(table))) != str(len(table)):
        raise UserError(
            f"{folder} has {len(table):,} rows, and its hats_nrows says {stated['hats_nrows']}. "
            "Check that it is whole."
        )
    first = parts[0]
    raw = RawTable.of_rows(folder.name, table, first.units, first.descriptions, first.ucds)
    has_position = {stated.get("hats_col_ra"), stated.get("hats_col_dec")} <= set(table.columns)
    return replace(raw, position=(stated["hats_col_ra"], stated["hats_col_dec"])) if has_position else raw


def _partition_files(folder: UPath, suffix: str) -> list[UPath]:
    """Return the files of the partitions that the catalogue lists, each a file or a folder of them."""
    partitions = pl.read_csv((folder / "partition_info.csv").read_bytes(), columns=["Norder", "Npix"])
    files = []
    for order, pixel in partitions.select("Norder", "Npix").cast(pl.Int64).iter_rows():
        group = pixel // _PIXELS_PER_FOLDER * _PIXELS_PER_FOLDER
        path = folder / "dataset" / f"Norder={order}" / f"Dir={group}" / f"Npix={pixel}{suffix.rstrip('/')}"
        files += sorted(path.glob("[!._]*")) if path.is_dir() else [path]
    return files


def _read_partition(path: UPath) -> RawTable:
    import pyarrow.parquet

    with path.open("rb") as file:
        nested = [
            field.name for field in pyarrow.parquet.read_schema(file) if pyarrow.types.is_nested(field.type)
        ]
        return read_parquet_table(file, path.name, exclude=[*_PARTITION_COLUMNS, *nested])

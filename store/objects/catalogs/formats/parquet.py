"""Reading a Parquet table, with the units, descriptions and masks that its writer put into its metadata."""

import io
from collections.abc import Sequence
from typing import Any, BinaryIO

import polars as pl

from store.objects.catalogs.formats.astropy_tables import from_astropy, quiet_and_offline
from store.objects.catalogs.raw_table import RawTable

__all__ = ["read_parquet_table"]

_ASTROPY_HEADER = b"table_meta_yaml"
_VOTABLE_HEADER = b"IVOA.VOTable-Parquet.content"


def read_parquet_table(file: BinaryIO, name: str, exclude: Sequence[str] = ()) -> RawTable:
    """Read all the columns of a Parquet file but those to `exclude`."""
    import pyarrow.parquet

    schema = pyarrow.parquet.read_schema(file)
    file.seek(0)
    excluded = set(exclude)
    if b"__serialized_columns__" in (schema.metadata or {}).get(_ASTROPY_HEADER, b""):
        # astropy has taken some columns apart, such as a masked one into its values and its mask.
        from astropy.table import Table

        with quiet_and_offline():
            return from_astropy(name, Table.read(file, format="parquet", exclude_names=list(excluded)))

    table = pl.read_parquet(file, columns=[column for column in schema.names if column not in excluded])
    described = _described_columns(schema)
    units = {column["name"]: str(column["unit"]) for column in described if column.get("unit")}
    descriptions = {
        column["name"]: column["description"] for column in described if column.get("description")
    }
    ucds = {
        column["name"]: str(ucd) for column in described if (ucd := (column.get("meta") or {}).get("ucd"))
    }
    return RawTable.of_rows(name, table, units, descriptions, ucds)


def _described_columns(schema: Any) -> list[dict[str, Any]]:
    """Return the `name`, `unit`, `description` and `meta` of columns, from Arrow's fields and any header."""
    described = []
    for field in schema:
        entries = {
            key.decode(): value.decode(errors="replace") for key, value in (field.metadata or {}).items()
        }
        unit = entries.get("unit") or entries.get("units")
        described.append(
            {"name": field.name, "unit": unit, "description": entries.get("description"), "meta": entries}
        )
    metadata = schema.metadata or {}
    if _ASTROPY_HEADER in metadata:
        from astropy.table.meta import get_header_from_yaml

        described += get_header_from_yaml(metadata[_ASTROPY_HEADER].decode().splitlines())["datatype"]
    if _VOTABLE_HEADER in metadata:
        from astropy.io import votable

        with quiet_and_offline():
            fields = votable.parse(
                io.BytesIO(metadata[_VOTABLE_HEADER]), verify="ignore"
            ).iter_fields_and_params()
            described += [
                {
                    "name": item.name,
                    "unit": item.unit,
                    "description": item.description,
                    "meta": {"ucd": item.ucd},
                }
                for item in fields
            ]
    return described

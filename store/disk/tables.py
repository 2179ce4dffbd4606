"""Writing a table of results in the format that its file name asks for."""

import importlib.metadata
import io
import json
from collections.abc import Callable, Sequence
from typing import Any

import polars as pl
from upath import UPath

from store.disk.astropy_writers import write_ecsv, write_fits, write_votable
from store.disk.column_forms import Descriptions, Provenance, lists_as_text
from store.disk.files import atomic_write
from store.disk.layout import as_path
from store.disk.meanings import describe_all
from store.messages.errors import UserError, list_names
from store.options.types import Location

__all__ = ["FORMULA", "TABLE_FORMATS", "check_out", "creator", "csv_content", "tidy_positions", "write_table"]

# A spreadsheet runs text that starts like this as a formula, unless an apostrophe comes first. Text that
# already has apostrophes there gets one more, so that a reader can always take exactly one off.
FORMULA = r"'*[=+\-@\t\r]"
_NUMBER = r"^[+-]?\d+\.?\d*$"
_CSV_ROWS_PER_BLOCK = 20_000
_PARQUET_ROWS_PER_GROUP = 250_000


def _escape_formulas(column: pl.Series) -> pl.Series:
    """Put an apostrophe before any text that a spreadsheet would run as a formula."""
    if column.dtype != pl.String:
        return column
    is_formula = column.str.contains(f"^{FORMULA}") & ~column.str.contains(_NUMBER)
    return ("'" + column).zip_with(is_formula.fill_null(False), column).alias(column.name)


def _write_csv(
    table: pl.DataFrame, file: io.BufferedIOBase, descriptions: Descriptions, provenance: Provenance
) -> None:
    """Write a table as CSV, which has no place for the `descriptions` or the `provenance`."""
    header = _escape_formulas(pl.Series(table.columns)).to_list()
    # Unquoted, a row that starts with # would be read back as a comment.
    first_column = lists_as_text(table[:, 0]).cast(pl.String)
    quote_style: Any = "non_numeric" if first_column.str.starts_with("#").any() else None
    # An empty table still gets one block, for its header.
    for start in range(0, max(len(table), 1), _CSV_ROWS_PER_BLOCK):
        block = table.slice(start, _CSV_ROWS_PER_BLOCK)
        columns = [_escape_formulas(lists_as_text(column)) for column in block]
        escaped = pl.DataFrame(dict(zip(header, columns, strict=True)))
        file.write(escaped.write_csv(include_header=start == 0, quote_style=quote_style).encode())


def csv_content(table: pl.DataFrame) -> bytes:
    """Return a table as the content of a CSV file."""
    _write_csv(table, buffer := io.BytesIO(), {}, {})
    return buffer.getvalue()


def _write_parquet(
    table: pl.DataFrame, file: io.BufferedIOBase, descriptions: Descriptions, provenance: Provenance
) -> None:
    """Write a table as Parquet, and describe it both in Arrow's metadata and where astropy looks."""
    import pyarrow
    import pyarrow.parquet

    columns = []
    for name, entry in descriptions.items():
        meta = {"meta": {"ucd": entry["ucd"]}} if "ucd" in entry else {}
        columns.append({"name": name, **{key: entry[key] for key in entry if key != "ucd"}, **meta})
    header = json.dumps({"datatype": columns, "meta": provenance}, ensure_ascii=False)  # JSON is YAML.
    fields = [field.with_metadata(descriptions[field.name]) for field in table.head(1).to_arrow().schema]
    # astropy cannot read text that has nulls unless it is told the longest length.
    texts = (column for column in table if column.dtype == pl.String)
    lengths = {f"table::len::{text.name}": str(text.str.len_chars().max() or 1) for text in texts}
    schema = pyarrow.schema(fields, {"table_meta_yaml": header, **lengths, **provenance})
    with pyarrow.parquet.ParquetWriter(file, schema, compression="zstd") as writer:
        for block in table.iter_slices(_PARQUET_ROWS_PER_GROUP):
            writer.write_table(pyarrow.table(block.to_arrow().columns, schema=schema))


_WRITERS: dict[str, Callable[[pl.DataFrame, io.BufferedIOBase, Descriptions, Provenance], None]] = {
    ".csv": _write_csv,
    ".parquet": _write_parquet,
    ".fits": write_fits,
    ".ecsv": write_ecsv,
    ".vot": write_votable,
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


def creator() -> Provenance:
    """Return the provenance that every table has, which is skyembed's version."""
    return {"creator": f"skyembed {importlib.metadata.version('skyembed')}"}


def write_table(
    table: pl.DataFrame,
    out: Location,
    descriptions: Descriptions | None = None,
    provenance: Provenance | None = None,
) -> UPath:
    """Write a table atomically, so that a failure leaves the file as it was, and return the path.

    A column that `descriptions` leaves out gets its usual meaning, or else counts as one of the catalogue's.
    """
    check_out(out)
    path = as_path(out)
    described = describe_all(table.columns, descriptions or {})
    with atomic_write(path) as file:
        _WRITERS[path.suffix.lower()](table, file, described, creator() | (provenance or {}))
    return path

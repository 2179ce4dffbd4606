"""Writing a table of results in the format that its file name asks for."""

import io
import json
from collections.abc import Callable, Sequence
from typing import Any

import polars as pl
from upath import UPath

from store.disk.astropy_writers import write_ecsv, write_fits, write_votable
from store.disk.column_forms import Descriptions, lists_as_text
from store.disk.files import atomic_write
from store.disk.layout import as_path
from store.messages.errors import UserError, list_names
from store.options.types import Location

__all__ = ["FORMULA", "TABLE_FORMATS", "check_out", "tidy_positions", "write_table"]

# A spreadsheet runs text that starts like this as a formula, unless an apostrophe comes first. Text that
# already has apostrophes there gets one more, so that a reader can always take exactly one off.
FORMULA = r"'*[=+\-@\t\r]"
_NUMBER = r"^[+-]?\d+\.?\d*$"
_CSV_ROWS_PER_BLOCK = 20_000


def _escape_formulas(column: pl.Series) -> pl.Series:
    """Put an apostrophe before any text that a spreadsheet would run as a formula."""
    if column.dtype != pl.String:
        return column
    is_formula = column.str.contains(f"^{FORMULA}") & ~column.str.contains(_NUMBER)
    return ("'" + column).zip_with(is_formula.fill_null(False), column).alias(column.name)


def _write_csv(table: pl.DataFrame, file: io.BufferedIOBase, descriptions: Descriptions) -> None:
    """Write a table as CSV, which has no place for the `descriptions`."""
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


def _write_parquet(table: pl.DataFrame, file: io.BufferedIOBase, descriptions: Descriptions) -> None:
    """Write a table as Parquet, with the `descriptions` where astropy looks for them."""
    # Write to memory first, because polars hides the cause of a failed write, such as a full disk.
    buffer = io.BytesIO()
    if descriptions:
        import pyarrow.parquet

        columns = [{"name": name, **descriptions.get(name, {})} for name in table.columns]
        header = {"table_meta_yaml": json.dumps({"datatype": columns}, ensure_ascii=False)}  # JSON is YAML.
        pyarrow.parquet.write_table(
            table.to_arrow().replace_schema_metadata(header), buffer, compression="zstd"
        )
    else:
        table.write_parquet(buffer)
    file.write(buffer.getbuffer())


_WRITERS: dict[str, Callable[[pl.DataFrame, io.BufferedIOBase, Descriptions], None]] = {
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


def write_table(table: pl.DataFrame, out: Location, descriptions: Descriptions | None = None) -> UPath:
    """Write a table atomically, so that a failure leaves the file as it was, and return the path.

    The columns `ra` and `dec` are always in degrees. `descriptions` may give others a unit or a description.
    """
    descriptions = descriptions or {}
    described = {name: descriptions[name] for name in table.columns if name in descriptions}
    for name in ("ra", "dec"):
        if name in table:
            described[name] = described.get(name, {}) | {"unit": "deg"}
    check_out(out)
    path = as_path(out)
    with atomic_write(path) as file:
        _WRITERS[path.suffix.lower()](table, file, described)
    return path

"""Reading .npy and Parquet files of vectors that were made elsewhere, a few rows at a time."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from store.messages.errors import UserError, first_line, list_names
from store.objects.catalogs.formats.parquet import read_parquet_table
from store.objects.catalogs.raw_table import RawTable

__all__ = ["VectorFile", "open_vectors"]

MAX_WIDTH = 65_536
_NUMBERS_PER_BATCH = 4_000_000
_ROWS_TO_FIND_WIDTH = 1000
# Fewer numbered columns than this, such as mag_1 and mag_2, are a vector only if nothing else could be.
_MIN_NUMBERED_COLUMNS = 4


@dataclass(frozen=True)
class VectorFile:
    """A matrix of vectors in a .npy file.

    Attributes
    ----------
    path : Path
        The .npy file.
    shape : tuple of int
        The number of vectors, and their width.
    other_columns : RawTable or None
        If the vectors came from a Parquet file, the columns that it had beside them.
    """

    path: Path
    shape: tuple[int, int]
    other_columns: RawTable | None = None

    def take(self, rows: np.ndarray) -> np.ndarray:
        """Return some rows. The file is memory-mapped anew each time, which frees the pages read before."""
        return np.load(self.path, mmap_mode="r")[rows]


def open_vectors(path: Path, column: str | None, scratch: Path) -> VectorFile:
    """Open a .npy or Parquet file of vectors. `column` says which column of a Parquet file holds them.

    A Parquet file is first streamed into a .npy file in the folder `scratch`, because its rows will be read
    in the store's order and not in its own.
    """
    if not path.is_file():
        raise UserError(f"There is no file {path}. Give a .npy or .parquet file of vectors.")
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            return _from_parquet(path, column, scratch / "vectors.npy")
        if path.suffix.lower() != ".npy":
            raise UserError(f"Cannot import {path.name}. Save the vectors as .npy or .parquet.")
        matrix = np.load(path, mmap_mode="r")
    except (ValueError, EOFError, pl.exceptions.PolarsError) as error:
        cause = first_line(error)
        raise UserError(f"Cannot read {path.name} as vectors ({cause}). Check that it is whole.") from error
    if matrix.ndim != 2 or matrix.dtype.kind not in "fiu":
        raise UserError(
            f"{path.name} has shape {matrix.shape} and type {matrix.dtype}, and vectors are a matrix of "
            "numbers with a row for each object. A stack of images goes to `embed run --dataset`."
        )
    _check_shape(path, *matrix.shape)
    return VectorFile(path, matrix.shape)


def _check_shape(path: Path, rows: int, width: int) -> None:
    if not rows or not 2 <= width <= MAX_WIDTH:
        raise UserError(
            f"{path.name} has {rows:,} vectors of {width:,} numbers. Give 2 to {MAX_WIDTH:,} each."
        )


def _vector_columns(schema: pl.Schema, wanted: str | None) -> dict[str, list[str]]:
    """Return the columns that could hold vectors, under the names by which --vector-column chooses them.

    These are the list columns. If there are none, they are the runs of numbered columns such as feat_0,
    feat_1, …, each under its prefix. A short run, or one of integers, counts only if it is `wanted`, or if
    there is no other.
    """
    lists = {name: [name] for name, dtype in schema.items() if isinstance(dtype, pl.List | pl.Array)}
    if lists:
        return lists
    by_prefix = defaultdict(list)
    for name, dtype in schema.items():
        numbered = re.fullmatch(r"(.*?)\d+", name)
        if numbered and dtype.is_numeric():
            by_prefix[numbered[1]].append(name)
    runs = {prefix: names for prefix, names in by_prefix.items() if len(names) > 1}
    likely = {
        prefix: names
        for prefix, names in runs.items()
        if prefix == wanted or sum(schema[name].is_float() for name in names) >= _MIN_NUMBERED_COLUMNS
    }
    return likely or runs


def _choose_columns(path: Path, choices: dict[str, list[str]], column: str | None) -> list[str]:
    """Return the columns that `column` means. By default it is `embedding`, or the only choice."""
    if not choices:
        raise UserError(
            f"{path.name} has no vectors. It needs a column of lists, or ones like feat_0, feat_1, …"
        )
    if column is None:
        column = next(iter(choices)) if len(choices) == 1 else "embedding"
    if column not in choices:
        raise UserError(
            f"{path.name} has vectors in: {list_names(choices)}. Choose one with --vector-column."
        )
    return choices[column]


def _from_parquet(path: Path, column: str | None, npy_path: Path) -> VectorFile:
    """Stream the vectors of a Parquet file into a .npy file, and read its other columns."""
    scan = pl.scan_parquet(path, glob=False)
    schema = scan.collect_schema()
    choices = _vector_columns(schema, column)
    names = _choose_columns(path, choices, column)
    rows = scan.select(pl.len()).collect().item()
    if len(names) > 1:
        width = len(names)
        vector = pl.concat_arr(pl.col(names).cast(pl.Float32))
    else:
        lists = pl.col(names[0]).cast(pl.List(pl.Float32))
        width = scan.head(_ROWS_TO_FIND_WIDTH).select(lists.list.len().max()).collect().item() or 0
        vector = lists.list.to_array(width)
    _check_shape(path, rows, width)

    with npy_path.open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (rows, width)}
        )
        for batch in scan.select(vector).collect_batches(chunk_size=max(1, _NUMBERS_PER_BATCH // width)):
            file.write(batch.to_series().to_numpy().astype("<f4").tobytes())
    vector_columns = [name for group in choices.values() for name in group]
    if len(vector_columns) == len(schema):
        return VectorFile(npy_path, (rows, width))
    with path.open("rb") as file:
        return VectorFile(npy_path, (rows, width), read_parquet_table(file, path.name, vector_columns))

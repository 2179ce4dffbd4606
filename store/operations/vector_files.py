"""Files of vectors made elsewhere, read a few rows at a time."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from store.messages.errors import UserError, first_line, list_names

__all__ = ["VectorFile", "open_vectors"]

MAX_WIDTH = 65_536
_NUMBERS_PER_BATCH = 4_000_000


@dataclass(frozen=True)
class VectorFile:
    """A `.npy` matrix, and the `others` columns that a Parquet file had beside its vectors."""

    path: Path
    shape: tuple[int, int]
    others: pl.DataFrame | None = None

    def take(self, rows: np.ndarray) -> np.ndarray:
        """Mapped anew each time, so that the pages read before are let go."""
        return np.load(self.path, mmap_mode="r")[rows]


def open_vectors(path: Path, column: str | None, scratch: Path) -> VectorFile:
    """Parquet is first streamed into a matrix in `scratch`, since rows are needed in the store's order."""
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
            "numbers "
            "with a row for each object. A stack of images goes to `embed run --dataset`."
        )
    _check_shape(path, *matrix.shape)
    return VectorFile(path, matrix.shape)


def _check_shape(path: Path, rows: int, width: int) -> None:
    if not rows or not 2 <= width <= MAX_WIDTH:
        raise UserError(
            f"{path.name} has {rows:,} vectors of {width:,} numbers. Give 2 to {MAX_WIDTH:,} each."
        )


def _choices(schema: pl.Schema) -> dict[str, list[str]]:
    """Each list column, and each run of numbered columns such as feat_0, feat_1, … under its prefix."""
    runs = defaultdict(list)
    for name, kind in schema.items():
        if (match := re.fullmatch(r"(.*?)\d+", name)) and kind.is_float():
            runs[match[1]].append(name)
    lists = {name: [name] for name, kind in schema.items() if isinstance(kind, pl.List | pl.Array)}
    return lists or {prefix: names for prefix, names in runs.items() if len(names) >= 4}


def _from_parquet(path: Path, column: str | None, copy: Path) -> VectorFile:
    scan = pl.scan_parquet(path, glob=False)
    choices = _choices(scan.collect_schema())
    if not choices:
        raise UserError(
            f"{path.name} has no vectors. It needs a column of lists, or ones like feat_0, feat_1, …"
        )
    if column is None and (len(choices) == 1 or "embedding" in choices):
        column = "embedding" if "embedding" in choices else next(iter(choices))
    if column not in choices:
        raise UserError(
            f"{path.name} has vectors in: {list_names(choices)}. Choose one with --vector-column."
        )
    names = choices[column]
    rows = scan.select(pl.len()).collect().item()
    if len(names) > 1:
        width, vector = len(names), pl.concat_arr(pl.col(names).cast(pl.Float32))
    else:
        lists = pl.col(column).cast(pl.List(pl.Float32))
        width = scan.head(1000).select(lists.list.len().max()).collect().item() or 0
        vector = lists.list.to_array(width)
    _check_shape(path, rows, width)
    with copy.open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (rows, width)}
        )
        for batch in scan.select(vector).collect_batches(chunk_size=max(1, _NUMBERS_PER_BATCH // width)):
            file.write(batch.to_series().to_numpy().astype("<f4").tobytes())
    others = scan.drop(name for group in choices.values() for name in group).collect()
    return VectorFile(copy, (rows, width), others if others.width else None)

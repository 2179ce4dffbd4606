"""One shard of a feature set: a stretch of rows in each array, and the record that vouches for them.

The record holds a checksum per row and column. A rewrite copies the rows that it keeps bit for bit,
so they pass under the old record and the new, at whatever moment the writer dies or a reader looks.
"""

import zlib
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Protocol

import numpy as np
import polars as pl
import zarr
from upath import UPath

from store.disk.files import is_local, locked, read_parquet, write_parquet
from store.messages.errors import DamageError

__all__ = ["DONE", "FAILED", "PENDING", "RECORD", "STAMP", "Shard"]

PENDING, DONE, FAILED = "pending", "done", "failed"

RECORD = pl.Schema(
    {
        "row": pl.Int64,
        "state": pl.String,
        "reason": pl.String,
        "size": pl.Int64,
        "mtime": pl.Int64,
        "place": pl.Int64,
        "pixel_hash": pl.UInt64,
        "phash": pl.UInt64,
        "bands": pl.String,
        "ra": pl.Float64,
        "dec": pl.Float64,
        "padded": pl.Boolean,
        "device": pl.String,
        "precision": pl.String,
    }
)

STAMP = ("size", "mtime", "place")
"""The columns of a record that show, without reading its pixels, whether a source may have changed."""

_LOCKS = 64


def _checksums(vectors: np.ndarray) -> np.ndarray:
    return np.fromiter(map(zlib.crc32, np.ascontiguousarray(vectors, "<f2")), np.uint32, len(vectors))


def _done(record: pl.DataFrame) -> np.ndarray:
    return (record["state"] == DONE).to_numpy(writable=True)


def _set_pending(record: pl.DataFrame, where: np.ndarray) -> pl.DataFrame:
    return record.with_columns(state=pl.when(pl.Series(where)).then(pl.lit(PENDING)).otherwise("state"))


class ShardedArrays(Protocol):
    """What a shard needs to know of the feature set that it belongs to. `FeatureSet` explains each member."""

    root: UPath
    name: str
    rows: int
    shard_rows: int
    widths: dict[str, int]

    def array(self, column: str, rows: int = 0) -> zarr.Array: ...

    def shard_file(self, column: str, number: int) -> UPath: ...

    def resume_command(self) -> str: ...


class Shard:
    """Reads and writes the rows `start` to `stop` of a feature set."""

    def __init__(self, features: ShardedArrays, number: int) -> None:
        self.features, self.number = features, number
        self.start = number * features.shard_rows
        self.stop = min(self.start + features.shard_rows, features.rows)
        self._path = features.root / "records" / features.name / f"{number:08d}.parquet"

    def record(self) -> pl.DataFrame:
        """Every row's state. Rows that were never written are pending."""
        return self._whole_record().head(self.stop - self.start)

    def read(self, columns: Sequence[str]) -> tuple[np.ndarray, list[np.ndarray]]:
        """The numbers of the rows that are done, and their checked vectors in each column."""
        record = self.record()
        while True:
            done = _done(record)
            loaded = [self._load(name, record) for name in columns]
            broken = [name for name, (_, good) in zip(columns, loaded, strict=True) if (done & ~good).any()]
            if not broken:
                return self.start + np.flatnonzero(done), [vectors[done] for vectors, _ in loaded]
            # A writer may have replaced rows since the record was read.
            record, before = self.record(), record
            if record.equals(before):
                raise self._damage(f"column {broken[0]}")

    def sound_record(self) -> pl.DataFrame:
        """The record, with every damaged row set back to pending."""
        record = self._record_or_blank().head(self.stop - self.start)
        broken = np.zeros(len(record), bool)
        for name in self.features.widths:
            broken |= ~self._load(name, record)[1]
        return _set_pending(record, broken & _done(record))

    def write(self, outcomes: pl.DataFrame, rows: np.ndarray, vectors: Mapping[str, np.ndarray]) -> None:
        """Record `outcomes` (columns of `RECORD`, by `row`), and store new `vectors` for `rows`."""
        root = self.features.root
        # A lease would cost more requests than the shard. Without one, checksums still catch a clash.
        with locked(root, f"shard-{self.number % _LOCKS}") if is_local(root) else nullcontext():
            record = self._record_or_blank()
            if len(rows):
                record = self._write_arrays(record, rows - self.start, vectors)
            write_parquet(self._path, record.update(outcomes, on="row", include_nulls=True).sort("row"))

    def _write_arrays(
        self, record: pl.DataFrame, places: np.ndarray, vectors: Mapping[str, np.ndarray]
    ) -> pl.DataFrame:
        replaced = np.zeros(len(record), bool)
        replaced[places] = True
        if (replaced & _done(record)).any():
            record = _set_pending(record, replaced)
            write_parquet(self._path, record)
        kept = _done(record)
        lost = np.zeros(len(record), bool)
        for name in self.features.widths:
            block, good = self._load(name, record)
            lost |= kept & ~good
            if not (kept & good).any():
                # Zarr reads a shard's file before it rewrites it, and would trip over a corrupt one.
                self.features.shard_file(name, self.number).unlink(missing_ok=True)
            block[~(kept & good)] = np.nan
            block[places] = vectors[name]
            stop = self.start + len(record)
            self.features.array(name, stop)[self.start : stop] = block
            record = record.with_columns(pl.Series(f"crc32:{name}", _checksums(block)))
        return _set_pending(record, lost)

    def _load(self, column: str, record: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """A column's vectors, and which of them are done and match the record."""
        done, stop = _done(record), self.start + len(record)
        if done.any():
            array = self.features.array(column, stop)
            try:
                block = np.asarray(array[self.start : stop])
            except (ValueError, RuntimeError):
                pass  # Zarr's codecs raise these on a corrupt file.
            else:
                return block, done & (_checksums(block) == record[f"crc32:{column}"].fill_null(0).to_numpy())
        return np.full((len(record), self.features.widths[column]), np.nan, np.float16), np.zeros_like(done)

    def _whole_record(self) -> pl.DataFrame:
        """The record, longer than the shard if another run has appended rows meanwhile."""
        try:
            saved = read_parquet(self._path)
        except FileNotFoundError:
            return self._padded(RECORD.to_frame())
        except DamageError as error:
            raise self._damage("its record") from error
        if saved["row"][0] != self.start:
            raise self._damage("its record")
        return self._padded(saved)

    def _record_or_blank(self) -> pl.DataFrame:
        try:
            return self._whole_record()
        except DamageError:
            return self._padded(RECORD.to_frame())

    def _padded(self, record: pl.DataFrame) -> pl.DataFrame:
        rows = pl.DataFrame({"row": np.arange(self.start + len(record), self.stop, dtype=np.int64)})
        return pl.concat([record, rows.with_columns(state=pl.lit(PENDING))], how="diagonal")

    def _damage(self, part: str) -> DamageError:
        return DamageError(
            f"Shard {self.number} of {self.features.name} in {self.features.root} is damaged ({part}). "
            f"Mend it with `{self.features.resume_command()}`."
        )

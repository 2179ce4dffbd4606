"""One shard of a feature set: a run of rows in each array, and the record of their states and checksums.

The record holds a checksum for each row and column. A rewrite copies the rows that it keeps bit for bit, so
they match both the old record and the new one, at whatever moment the writer dies or a reader looks.
"""

import zlib
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol

import numpy as np
import polars as pl
import zarr
from upath import UPath

from store.disk.files import is_local, locked, read_parquet, write_parquet
from store.features.measuring import dtype_of
from store.messages.errors import DamageError

__all__ = ["DONE", "FAILED", "PENDING", "RECORD", "STAMP", "Shard"]

# The states that a row can be in.
PENDING = "pending"
DONE = "done"
FAILED = "failed"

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
        "version": pl.Int16,
        "outdated": pl.Boolean,
        "doubts": pl.String,
    }
)
"""The columns of a shard's record, apart from the checksums. docs/store-format.md explains each."""

STAMP = ("size", "mtime", "place")
"""The columns of a record that show, without reading its pixels, whether a source may have changed."""

# Shards share this many lock files between them.
_LOCK_FILES = 64


def _checksums(vectors: np.ndarray) -> np.ndarray:
    """Return the CRC-32 of each row, in little-endian bytes."""
    rows = np.ascontiguousarray(vectors, vectors.dtype.newbyteorder("<"))
    return np.fromiter(map(zlib.crc32, rows), np.uint32, len(vectors))


def _is_done(record: pl.DataFrame) -> np.ndarray:
    """Return a mask of the rows that are done."""
    return (record["state"] == DONE).to_numpy(writable=True)


def _set_pending(record: pl.DataFrame, mask: np.ndarray) -> pl.DataFrame:
    """Return the record with the rows in `mask` set back to pending."""
    return record.with_columns(state=pl.when(pl.Series(mask)).then(pl.lit(PENDING)).otherwise("state"))


class ShardedArrays(Protocol):
    """What a shard needs to know of the feature set that it belongs to. `FeatureSet` explains each member."""

    root: UPath
    name: str
    rows: int
    shard_rows: int
    array_widths: dict[str, int]

    def array(self, column: str, rows: int = 0) -> zarr.Array: ...

    def shard_file(self, column: str, number: int) -> UPath: ...

    def resume_command(self) -> str: ...


class Shard:
    """Reads and writes the rows `start` to `stop` of a feature set."""

    def __init__(self, features: ShardedArrays, number: int) -> None:
        self.features = features
        self.number = number
        self.start = number * features.shard_rows
        self.stop = min(self.start + features.shard_rows, features.rows)
        self._record_path = features.root / "records" / features.name / f"{number:08d}.parquet"

    def record(self) -> pl.DataFrame:
        """Return the record of every row. Rows that were never written are pending."""
        return self._whole_record().head(self.stop - self.start)

    def read(self, columns: Sequence[str]) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the numbers of the rows that are done, and their verified vectors in each column."""
        record = self.record()
        while True:
            done = _is_done(record)
            blocks = []
            damaged_columns = []
            for name in columns:
                block, intact = self._load(name, record)
                blocks.append(block)
                if (done & ~intact).any():
                    damaged_columns.append(name)
            if not damaged_columns:
                return self.start + np.flatnonzero(done), [block[done] for block in blocks]
            # A writer may have replaced rows since the record was read. If so, try again.
            latest = self.record()
            if latest.equals(record):
                raise self._damage_error(f"column {damaged_columns[0]}")
            record = latest

    def verified_record(self) -> pl.DataFrame:
        """Return the record after verifying every vector, with the damaged rows set back to pending."""
        record = self.record_or_blank().head(self.stop - self.start)
        damaged = np.zeros(len(record), bool)
        for name in self.features.array_widths:
            _, intact = self._load(name, record)
            damaged |= ~intact
        return _set_pending(record, damaged & _is_done(record))

    def lock(self) -> AbstractContextManager[None]:
        """Return the lock under which the shard's files are rewritten."""
        root = self.features.root
        # In an object store, a lease would cost more requests than the shard. Checksums still catch a clash.
        return locked(root, f"shard-{self.number % _LOCK_FILES}") if is_local(root) else nullcontext()

    def write(self, outcomes: pl.DataFrame, rows: np.ndarray, vectors: Mapping[str, np.ndarray]) -> None:
        """Store new `vectors` for `rows`, and then update the record with `outcomes`.

        `outcomes` has `row` and any other columns of `RECORD`. `vectors` has a matrix for every column of
        the feature set, unless `rows` is empty.
        """
        with self.lock():
            record = self.record_or_blank()
            if len(rows):
                record = self._write_arrays(record, rows - self.start, vectors)
            record = record.update(outcomes, on="row", include_nulls=True)
            write_parquet(self._record_path, record.sort("row"))

    def _write_arrays(
        self, record: pl.DataFrame, offsets: np.ndarray, vectors: Mapping[str, np.ndarray]
    ) -> pl.DataFrame:
        """Rewrite every column with new vectors at `offsets` into the shard.

        Return the record with the new checksums, and with any rows that proved damaged set back to pending.
        """
        replaced = np.zeros(len(record), bool)
        replaced[offsets] = True
        if (replaced & _is_done(record)).any():
            # Withdraw the old vectors first, so that a crash leaves these rows pending and not damaged.
            record = _set_pending(record, replaced)
            write_parquet(self._record_path, record)
        kept = _is_done(record)
        damaged = np.zeros(len(record), bool)
        stop = self.start + len(record)
        for name in self.features.array_widths:
            block, intact = self._load(name, record)
            damaged |= kept & ~intact
            if not (kept & intact).any():
                # Zarr reads a shard's file before it rewrites it, and would fail on a corrupt one.
                self.features.shard_file(name, self.number).unlink(missing_ok=True)
            block[~(kept & intact)] = np.nan
            block[offsets] = vectors[name]
            self.features.array(name, stop)[self.start : stop] = block
            record = record.with_columns(pl.Series(f"crc32:{name}", _checksums(block)))
        return _set_pending(record, damaged)

    def _load(self, column: str, record: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Return a column's vectors, and a mask of the rows that are done and match their checksums."""
        done = _is_done(record)
        stop = self.start + len(record)
        if done.any():
            array = self.features.array(column, stop)
            try:
                block = np.asarray(array[self.start : stop])
            except (ValueError, RuntimeError):
                pass  # Zarr's codecs raise these on a corrupt file.
            else:
                recorded = record[f"crc32:{column}"].fill_null(0).to_numpy()
                return block, done & (_checksums(block) == recorded)
        blank = np.full((len(record), self.features.array_widths[column]), np.nan, dtype_of(column))
        return blank, np.zeros_like(done)

    def _whole_record(self) -> pl.DataFrame:
        """Return the saved record, which is longer than the shard if another run has appended rows since."""
        try:
            saved = read_parquet(self._record_path)
        except FileNotFoundError:
            return self._padded(RECORD.to_frame())
        except DamageError as error:
            raise self._damage_error("its record") from error
        if saved["row"][0] != self.start:
            raise self._damage_error("its record")
        return self._padded(saved)

    def record_or_blank(self) -> pl.DataFrame:
        """Return the saved record, or one with every row pending if that is damaged."""
        try:
            return self._whole_record()
        except DamageError:
            return self._padded(RECORD.to_frame())

    def _padded(self, record: pl.DataFrame) -> pl.DataFrame:
        """Return a record extended with pending rows to the end of the shard."""
        rows = pl.DataFrame({"row": np.arange(self.start + len(record), self.stop, dtype=np.int64)})
        # An older store lacks some columns, which the empty frame supplies.
        return pl.concat(
            [RECORD.to_frame(), record, rows.with_columns(state=pl.lit(PENDING))], how="diagonal"
        )

    def _damage_error(self, part: str) -> DamageError:
        return DamageError(
            f"Shard {self.number} of {self.features.name} in {self.features.root} is damaged ({part}). "
            f"Mend it with `{self.features.resume_command()}`."
        )

"""Whole-or-nothing writes, self-checking Parquet files, and locks."""

import io
import json
import os
import uuid
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl
from filelock import FileLock, Timeout
from upath import UPath

from store.disk.leases import leased
from store.messages.errors import DamageError, UserError

__all__ = [
    "append_part",
    "atomic_write",
    "is_local",
    "list_parts",
    "locked",
    "part_path",
    "read_bytes",
    "read_json",
    "read_parquet",
    "write_bytes",
    "write_json",
    "write_parquet",
]

# A Parquet file carries the CRC-32 of its own bytes, taken with these eight digits at zero.
_SEAL = b"skyembed-crc32:"
_BLANK = b"00000000"


def is_local(path: UPath) -> bool:
    """Whether the path is on a mounted file system, and not a URL."""
    return path.protocol in ("", "file", "local")


@contextmanager
def atomic_write(path: UPath) -> Iterator[io.BufferedIOBase]:
    """Open a file for writing that appears at `path` whole, or not at all."""
    if not is_local(path):
        # An object store shows an upload only when it is complete.
        buffer = io.BytesIO()
        yield buffer
        path.write_bytes(buffer.getvalue())
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(path.path).with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path.path)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def write_bytes(path: UPath, data: bytes) -> None:
    """Replace a file in one step."""
    with atomic_write(path) as file:
        file.write(data)


def write_json(path: UPath, content: dict[str, Any]) -> None:
    """Replace a JSON file in one step."""
    write_bytes(path, json.dumps(content, indent=2).encode())


def read_bytes(path: UPath) -> bytes:
    """A whole file. It is one request to an object store, so a file that is being replaced still reads."""
    return path.fs.cat_file(path.path)


def read_json(path: UPath) -> dict[str, Any]:
    """Read a JSON file that `write_json` wrote."""
    try:
        return {**json.loads(read_bytes(path))}
    except (ValueError, TypeError) as error:
        raise DamageError(f"{path} is damaged ({error}). Restore it from a backup.") from error


def write_parquet(path: UPath, table: pl.DataFrame) -> None:
    """Replace a Parquet file in one step, with a checksum in its footer."""
    write_bytes(path, _sealed(table))


def _sealed(table: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    table.write_parquet(buffer, metadata={"skyembed": (_SEAL + _BLANK).decode()})
    data = buffer.getvalue()
    before, _, after = data.rpartition(_SEAL + _BLANK)
    return before + _SEAL + b"%08x" % zlib.crc32(data) + after


def read_parquet(path: UPath, columns: Sequence[str] | None = None, rows: int | None = None) -> pl.DataFrame:
    """Read a file that `write_parquet` wrote: those of `columns` that it has, or all, in its first `rows`."""
    data = read_bytes(path)
    digits = data.rfind(_SEAL) + len(_SEAL)
    end = digits + len(_BLANK)
    view = memoryview(data)
    if data[digits:end] != b"%08x" % zlib.crc32(view[end:], zlib.crc32(_BLANK, zlib.crc32(view[:digits]))):
        raise DamageError(f"{path} is damaged: its checksum is wrong. Restore it from a backup.")
    if columns is not None:
        present = pl.read_parquet_schema(io.BytesIO(data))
        columns = [name for name in columns if name in present]
    return pl.read_parquet(data, columns=columns, n_rows=rows)


def part_path(folder: UPath, number: int) -> UPath:
    """Where one of a folder's numbered files lies."""
    return folder / f"{number:08d}.parquet"


def list_parts(folder: UPath) -> list[UPath]:
    """A folder's numbered Parquet files, in order. A gap in the numbers is damage."""
    found = {int(path.stem): path for path in folder.glob("[0-9]*.parquet") if path.stem.isdigit()}
    for number in range(len(found)):
        if number not in found:
            raise DamageError(f"{part_path(folder, number)} is missing. Restore it from a backup.")
    return [found[number] for number in range(len(found))]


def append_part(folder: UPath, table: pl.DataFrame, number: int | None = None) -> None:
    """Write a folder's next numbered file, whose `number` may be known. Hold a lock."""
    path = part_path(folder, len(list_parts(folder)) if number is None else number)
    if is_local(path):
        write_parquet(path, table)
    else:  # A holder whose lease has lapsed must fail, and not write over its successor's part.
        path.fs.pipe_file(path.path, _sealed(table), mode="create")


@contextmanager
def locked(root: UPath, name: str, *, busy: str | None = None) -> Iterator[None]:
    """Wait for, and hold, one of a store's locks. The system frees it when its holder dies.

    With `busy`, a lock that is held is refused with that message. In an object store the lock is a lease,
    which lapses within a minute of its holder's death.
    """
    if not is_local(root):
        with leased(root / "locks" / name):
            yield
        return
    try:
        held = FileLock(Path(root.path, "locks", name), fallback_to_soft=False).acquire(0 if busy else -1)
    except Timeout:
        raise UserError(busy) from None
    except NotImplementedError:
        raise UserError(
            f"The file system of {root} has no locks (flock). Choose a --store on another, or on S3."
        ) from None
    with held:
        yield

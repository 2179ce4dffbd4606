"""Atomic writes, Parquet files that carry their own checksum, and locks."""

import errno
import io
import json
import os
import uuid
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import polars as pl
from filelock import AcquireReturnProxy, FileLock, Timeout
from upath import UPath

from store.disk.leases import leased
from store.messages.errors import DamageError, UserError

__all__ = [
    "WRITTEN_BY",
    "append_part",
    "atomic_write",
    "file_lock",
    "is_local",
    "list_parts",
    "locked",
    "part_path",
    "read_bytes",
    "read_json",
    "read_parquet",
    "remove_tree",
    "size_of",
    "write_bytes",
    "write_json",
    "write_parquet",
]

WRITTEN_BY = "written by skyembed"
"""The signature that tells the pictures and FITS tables which commands write from a user's own images."""

_FILES_REMEMBERED = 1024
_MOST_BYTES_REMEMBERED = 16_000

# A Parquet file's footer holds this tag, and then the CRC-32 of the whole file as eight hexadecimal digits.
# The checksum is computed with those digits set to zero.
_CHECKSUM_TAG = b"skyembed-crc32:"
_ZERO_DIGITS = b"00000000"
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def is_local(path: UPath) -> bool:
    """Return whether a path is on a mounted file system, rather than at a URL."""
    return path.protocol in ("", "file", "local")


@contextmanager
def atomic_write(path: UPath) -> Iterator[io.BufferedIOBase]:
    """Open a file for writing. It appears at `path` only once it is complete, and not at all on an error."""
    if not is_local(path):
        # An object store shows an upload only when it is complete.
        buffer = io.BytesIO()
        yield buffer
        path.write_bytes(buffer.getvalue())
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = Path(path.path).with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path.path)
    except OSError as error:
        if error.errno is None:
            raise
        # Name the file that the user knows, rather than the temporary one.
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        temporary.unlink(missing_ok=True)


def write_bytes(path: UPath, data: bytes) -> None:
    """Write or replace a file atomically."""
    with atomic_write(path) as file:
        file.write(data)


def write_json(path: UPath, content: dict[str, Any]) -> None:
    """Write or replace a JSON file atomically."""
    write_bytes(path, json.dumps(content, indent=2).encode())


def read_bytes(path: UPath) -> bytes:
    """Return the content of a file.

    An object store gets a single request, so the read succeeds even while the file is being replaced.
    """
    return path.fs.cat_file(path.path)


def read_json(path: UPath) -> dict[str, Any]:
    """Read a JSON file that `write_json` wrote."""
    try:
        return {**json.loads(read_bytes(path))}
    except (ValueError, TypeError) as error:
        raise DamageError(f"{path} is damaged ({error}). Restore it from a backup.") from error


def write_parquet(path: UPath, table: pl.DataFrame) -> None:
    """Write or replace a Parquet file atomically, with a checksum in its footer."""
    write_bytes(path, _parquet_with_checksum(table))


def _parquet_with_checksum(table: pl.DataFrame) -> bytes:
    """Return the bytes of a Parquet file that holds a table and its own checksum."""
    placeholder = _CHECKSUM_TAG + _ZERO_DIGITS
    buffer = io.BytesIO()
    table.write_parquet(buffer, metadata={"skyembed": placeholder.decode()})
    data = buffer.getvalue()
    before, _, after = data.rpartition(placeholder)
    return before + _CHECKSUM_TAG + b"%08x" % zlib.crc32(data) + after


def _checksum_matches(data: bytes) -> bool:
    """Return whether the bytes of a Parquet file have the checksum that its footer states."""
    start = data.rfind(_CHECKSUM_TAG) + len(_CHECKSUM_TAG)
    end = start + len(_ZERO_DIGITS)
    view = memoryview(data)  # Slices of a view are not copied.
    crc = zlib.crc32(view[:start])
    crc = zlib.crc32(_ZERO_DIGITS, crc)
    crc = zlib.crc32(view[end:], crc)
    return data[start:end] == b"%08x" % crc


def read_parquet(path: UPath, columns: Sequence[str] | None = None, rows: int | None = None) -> pl.DataFrame:
    """Read a file that `write_parquet` wrote, after verifying its checksum.

    With `columns`, only those are read, and any that the file lacks are ignored. With `rows`, only that many
    are read from the top.
    """
    data = read_bytes(path)
    if not _checksum_matches(data):
        raise DamageError(f"{path} is damaged: its checksum is wrong. Restore it from a backup.")
    if columns is not None:
        present = pl.read_parquet_schema(io.BytesIO(data))
        columns = [name for name in columns if name in present]
    if columns is None and rows is None and len(data) <= _MOST_BYTES_REMEMBERED:
        return _parsed_parquet(data).clone()
    return pl.read_parquet(data, columns=columns, n_rows=rows)


@lru_cache(_FILES_REMEMBERED)
def _parsed_parquet(data: bytes) -> pl.DataFrame:
    """Parse a small file once. One command may pass over the records of hundreds of shards many times."""
    return pl.read_parquet(data)


def remove_tree(path: UPath) -> None:
    """Delete a file, or a folder with all that is in it. It need not exist."""
    with suppress(FileNotFoundError):
        path.fs.rm(path.path, recursive=True)


def size_of(path: UPath) -> int:
    """Return the number of bytes in a file, or in all the files of a folder. It is 0 if there is neither."""
    return sum(entry["size"] for entry in path.fs.find(path.path, detail=True).values())


def part_path(folder: UPath, number: int) -> UPath:
    """Return the path of a part, which is one of the numbered Parquet files that make up a table."""
    return folder / f"{number:08d}.parquet"


def list_parts(folder: UPath) -> list[UPath]:
    """Return a folder's numbered Parquet files, in order. A gap in the numbers raises `DamageError`."""
    parts = {int(path.stem): path for path in folder.glob("[0-9]*.parquet") if path.stem.isdigit()}
    for number in range(len(parts)):
        if number not in parts:
            raise DamageError(f"{part_path(folder, number)} is missing. Restore it from a backup.")
    return [parts[number] for number in range(len(parts))]


def append_part(folder: UPath, table: pl.DataFrame, number: int | None = None) -> None:
    """Write a table as a folder's next numbered file. The caller must hold a lock.

    A caller that knows the next `number` can give it, which saves listing the folder.
    """
    if number is None:
        number = len(list_parts(folder))
    path = part_path(folder, number)
    if is_local(path):
        write_parquet(path, table)
    else:
        # A writer whose lease has expired must fail, rather than overwrite the next holder's part.
        path.fs.pipe_file(path.path, _parquet_with_checksum(table), mode="create")


@contextmanager
def locked(root: UPath, name: str, *, busy: str | None = None) -> Iterator[None]:
    """Wait for one of a store's locks, and hold it while the block runs.

    On a file system, the operating system releases the lock if its holder dies. With `busy`, a lock that is
    taken there raises `UserError` with that message, instead of being waited for. In an object store the
    lock is a lease, which expires within a minute of its holder's death.
    """
    if not is_local(root):
        with leased(root / "locks" / name):
            yield
        return
    try:
        held = file_lock(Path(root.path, "locks", name), wait=not busy)
    except Timeout:
        raise UserError(busy) from None
    with held:
        yield


def file_lock(path: Path, *, wait: bool = True) -> AcquireReturnProxy:
    """Take the operating system's lock on a file, and return the context manager that releases it.

    Without `wait`, a lock that is taken raises filelock's `Timeout`.
    """
    try:
        # A soft lock would outlive a holder that dies.
        return FileLock(path, fallback_to_soft=False).acquire(blocking=wait)
    except Timeout:
        raise
    except (NotImplementedError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in _NO_LOCKS:
            raise
        raise UserError(
            f"The file system of {path.parent} has no locks (flock). Put the --store and SKYEMBED_CACHE on "
            "another, or have Lustre mounted with -o flock. A store can also be on S3."
        ) from None

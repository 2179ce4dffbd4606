"""Listing the members of zip and tar archives, and reading any one of them without the others."""

import gzip
import io
import lzma
import os
import shutil
import tarfile
import threading
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

import fsspec.compression
import polars as pl
from cachetools import LRUCache, cached

from embedder.images.pixels import BadImage
from embedder.sources.cache import derived_file
from embedder.sources.storage import ZIP_HEADER_BYTES, Root, is_ignored, open_file, zip_header_length
from store.messages.errors import UserError, first_line
from store.messages.log import log

__all__ = ["PLACE", "Members", "list_members"]

PLACE = ("_archive", "_offset", "_bytes", "_packed_bytes", "_method", "_crc")
"""The columns that say where a member lies, and for a zip file how it is packed."""

_SCHEMA = {"member": pl.String, **dict.fromkeys(PLACE[1:], pl.Int64), "text": pl.String}
_SIDECARS = (".cls", ".json")  # The listing keeps the text of these, which describe a WebDataset's samples.
_MOST_SIDECAR_BYTES = 100_000
_MOST_MEMBER_BYTES = 2_000_000_000
_MEMBERS_PER_FRAME = 50_000
_ENCRYPTED = -1
_REMOTE_BLOCK_BYTES = 4 << 20
_REMOTE_BLOCKS_CACHED = 8
_CODECS = {".gz": "gzip", ".tgz": "gzip", ".bz2": "bz2", ".xz": "xz"}
_END_OF_TAR = bytes(tarfile.BLOCKSIZE)


def list_members(root: Root, archive: str) -> pl.DataFrame:
    """Return the name and the `PLACE` of each file in an archive, with the `text` of any sidecar.

    Listing a tar file means reading all through it, so the result is kept in the cache.
    """

    def write(file: IO[bytes]) -> None:
        with open_file(_seekable(root, archive)) as opened:
            rows = _zip_members(opened) if archive.lower().endswith(".zip") else _tar_members(opened)
            frames = [pl.DataFrame(schema=_SCHEMA)]
            while batch := list(islice(rows, _MEMBERS_PER_FRAME)):
                frames.append(pl.DataFrame(batch, _SCHEMA, orient="row"))
        pl.concat(frames).write_parquet(file)

    try:
        members = pl.read_parquet(derived_file(root, archive, "members", write), glob=False)
    except (
        tarfile.TarError,
        zipfile.BadZipFile,
        EOFError,
        zlib.error,
        lzma.LZMAError,
        gzip.BadGzipFile,
    ) as error:
        raise UserError(
            f"Cannot read {root / archive} ({first_line(error)}). If it is a download, it may be incomplete."
        ) from error
    return members.with_columns(_archive=pl.lit(archive))


def _clean_name(name: str) -> str | None:
    """Return a member's path with plain slashes, or None if it is hidden. It is never used as a path here."""
    printable = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    parts = [part for part in printable.split("/") if part not in ("", ".", "..")]
    return None if not parts or any(map(is_ignored, parts)) else "/".join(parts)


def _tar_members(file: IO[bytes]) -> Iterator[tuple[Any, ...]]:
    with tarfile.open(fileobj=file, mode="r:") as archive:
        place_by_name: dict[str, tuple[int, int]] = {}
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # It would keep every header.
            if member.isreg():
                place = place_by_name[member.name] = member.offset_data, member.size
            elif member.islnk() and member.linkname in place_by_name:
                place = place_by_name[member.linkname]
            elif member.isdir():
                continue
            else:
                place = -1, 0
            if name := _clean_name(member.name):
                text = None
                if name.endswith(_SIDECARS) and 0 < place[1] <= _MOST_SIDECAR_BYTES:
                    file.seek(place[0])
                    text = file.read(place[1]).decode(errors="replace")
                yield name, *place, None, None, None, text
        # At a damaged header, or where a download has stopped, tarfile ends without a word.
        file.seek(archive.offset)
        if file.read(tarfile.BLOCKSIZE) != _END_OF_TAR:
            raise tarfile.ReadError("it is damaged or cut short")


def _zip_members(file: IO[bytes]) -> Iterator[tuple[Any, ...]]:
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            if not member.is_dir() and (name := _clean_name(member.filename.replace("\\", "/"))):
                method = _ENCRYPTED if member.flag_bits & 1 else member.compress_type
                yield (
                    name,
                    member.header_offset,
                    member.file_size,
                    member.compress_size,
                    method,
                    member.CRC,
                    None,
                )


def _seekable(root: Root, archive: str) -> Root:
    """Return an archive's path. A compressed tar cannot be read from the middle, so it is unpacked once."""
    codec = _CODECS.get(Path(archive).suffix.lower())
    if codec is None:
        return root / archive
    return derived_file(root, archive, "unpacked", partial(_decompress, root / archive, codec))


def _decompress(path: Root, codec: str, destination: IO[bytes]) -> None:
    log.info("Unpacking %s into the cache, once.", path.name)
    with open_file(path) as packed, fsspec.compression.compr[codec](packed, mode="rb") as stream:
        shutil.copyfileobj(stream, destination)


class Members:
    """Reads the members of the archives under `root`. A remote archive is fetched a block at a time."""

    def __init__(self, root: Root) -> None:
        self._root = root
        self._paths: dict[str, Root] = {}
        self._block = cached(LRUCache(_REMOTE_BLOCKS_CACHED), condition=threading.Condition())(_fetch_block)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle it without its caches."""
        return Members, (self._root,)

    def content(self, location: dict[str, Any]) -> bytes:
        """Return the content of the member whose `PLACE` is in `location`."""
        archive, offset, size, packed_size, method, crc = (location[name] for name in PLACE)
        if offset < 0:
            raise BadImage("is only a link in its archive. Pack the files themselves, with tar -h")
        if size > _MOST_MEMBER_BYTES:
            raise BadImage(f"is over the limit of {_MOST_MEMBER_BYTES:,} bytes for a file in an archive")
        if method is None:
            return self._read(archive, offset, size)
        if method == _ENCRYPTED:
            raise BadImage("is encrypted. Unpack the archive first")
        offset += zip_header_length(self._read(archive, offset, ZIP_HEADER_BYTES))
        member = zipfile.ZipInfo(location["file"])
        member.compress_type, member.compress_size, member.file_size, member.CRC = (
            method,
            packed_size,
            size,
            crc,
        )
        packed: Any = io.BytesIO(self._read(archive, offset, packed_size))
        return zipfile.ZipExtFile(packed, "r", member).read(size + 1)

    def _read(self, archive: str, start: int, count: int) -> bytes:
        if archive not in self._paths:
            self._paths[archive] = _seekable(self._root, archive)
        path = self._paths[archive]
        if isinstance(path, Path):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                return os.pread(descriptor, count, start)
            finally:
                os.close(descriptor)
        first, skipped = divmod(start, _REMOTE_BLOCK_BYTES)
        numbers = range(first, (start + max(count, 1) - 1) // _REMOTE_BLOCK_BYTES + 1)
        return b"".join(self._block(path, number) for number in numbers)[skipped : skipped + count]


def _fetch_block(path: Any, number: int) -> bytes:
    return path.fs.cat_file(
        path.path, start=number * _REMOTE_BLOCK_BYTES, end=(number + 1) * _REMOTE_BLOCK_BYTES
    )

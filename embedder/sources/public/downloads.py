"""Fetching a dataset's files once, into the cache."""

import errno
import gzip
import os
import shutil
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from upath import UPath

from store.disk.files import atomic_write
from store.messages.errors import UserError
from store.messages.log import log
from store.messages.progress import progress

__all__ = ["Download", "fetch_file"]

_MEGABYTE = 10**6
_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS)


@dataclass(frozen=True)
class Download:
    """A file's `url`, and its `checksum`, which is written `sha256:…` or `md5:…`."""

    url: str
    checksum: str


class _ProgressBar:
    """Our progress display, with the interface that pooch expects. pooch sets `total`, in bytes.

    The display opens at the first update, when the total is known, and closes with the given `stack`.
    """

    def __init__(self, stack: ExitStack) -> None:
        self.total = 0
        self._stack = stack
        self._received = 0

    def update(self, amount: int) -> None:
        """Count `amount` more bytes as received."""
        if not self._received:
            self._advance = self._stack.enter_context(progress("Megabytes", self.total // _MEGABYTE + 1))
        before = self._received
        self._received = min(before + amount, self.total or 1)
        self._advance(self._received // _MEGABYTE - before // _MEGABYTE)

    def reset(self) -> None:
        """Do nothing. pooch calls this and `close` at the end."""

    close = reset


def fetch_file(download: Download, folder: Path) -> Path:
    """Return the path of a verified file, which is decompressed if it was gzipped.

    The file is downloaded unless it is already in `folder`.
    """
    path = folder / download.url.rpartition("/")[2]
    decompressed = path.with_name(path.name.removesuffix(".gz"))
    # The marker says that this very file has been verified, which spares hashing gigabytes on every run.
    marker = path.with_name(f".{path.name}.checked")
    if (
        decompressed.exists()
        and marker.exists()
        and marker.read_text() == _marker_text(download, decompressed)
    ):
        return decompressed
    _download_and_verify(download, path)
    if decompressed != path:
        with gzip.open(path) as stream, atomic_write(UPath(decompressed)) as file:
            shutil.copyfileobj(stream, file)
    if os.access(folder, os.W_OK):
        marker.write_text(_marker_text(download, decompressed))
    return decompressed


def _marker_text(download: Download, path: Path) -> str:
    """Return a text that changes if the expected checksum or the file at `path` does."""
    stat = path.stat()
    return f"{download.checksum} {stat.st_size} {stat.st_mtime_ns}"


def _download_and_verify(download: Download, path: Path) -> None:
    """Download a file to `path`, unless a file with the right checksum is there already."""
    import pooch

    if path.exists():
        log.info("Checking %s.", path)
    else:
        log.info("Downloading %s to %s, once.", download.url, path)
    pooch.get_logger().setLevel("ERROR")
    try:
        with ExitStack() as stack:
            downloader = pooch.HTTPDownloader(progressbar=_ProgressBar(stack), chunk_size=_MEGABYTE)
            pooch.retrieve(download.url, download.checksum, path.name, path.parent, downloader=downloader)
    except (OSError, ValueError) as error:
        if getattr(error, "errno", None) in _CANNOT_WRITE:
            raise UserError(
                f"Cannot write to {path.parent} ({error}). Set SKYEMBED_CACHE to another folder."
            ) from error
        cause = "what arrived has the wrong checksum" if "hash" in str(error) else type(error).__name__
        damaged = f"{path} has the wrong checksum. " if path.exists() else ""
        raise UserError(
            f"{damaged}Cannot download {download.url} ({cause}). Try again, or fetch it elsewhere and put it "
            f"at {path}"
        ) from error

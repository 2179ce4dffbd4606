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

__all__ = ["Download", "cache_folder", "fetch_file"]

_MEGABYTE = 10**6


@dataclass(frozen=True)
class Download:
    """A file and its checksum, written `sha256:…` or `md5:…`."""

    url: str
    checksum: str


def cache_folder() -> Path:
    """Where named datasets are kept: `SKYEMBED_CACHE`, or the system's place for caches."""
    import pooch

    return Path(os.environ.get("SKYEMBED_CACHE") or pooch.os_cache("skyembed")).expanduser().absolute()


class _Bar:
    """Our progress display, in the shape that pooch drives."""

    def __init__(self, stack: ExitStack) -> None:
        self.total, self._stack, self._bytes = 0, stack, 0

    def update(self, amount: int) -> None:
        if not self._bytes:
            self._advance = self._stack.enter_context(progress("Megabytes", self.total // _MEGABYTE + 1))
        before, self._bytes = self._bytes, min(self._bytes + amount, self.total or 1)
        self._advance(self._bytes // _MEGABYTE - before // _MEGABYTE)

    def reset(self) -> None:
        """pooch calls this and `close` at the end."""

    close = reset


def fetch_file(download: Download, folder: Path) -> Path:
    """The checked file, unpacked if it is gzipped. It is downloaded unless it is already in `folder`."""
    import pooch

    path = folder / download.url.rpartition("/")[2]
    # The marker says that this very file passed, which spares hashing gigabytes on every run.
    marker, unpacked = path.with_name(f".{path.name}.checked"), path.with_name(path.name.removesuffix(".gz"))

    def stamp() -> str:
        return f"{download.checksum} {unpacked.stat().st_size} {unpacked.stat().st_mtime_ns}"

    if unpacked.exists() and marker.exists() and marker.read_text() == stamp():
        return unpacked
    log.info("Checking %s." if path.exists() else f"Downloading {download.url} to %s, once.", path)
    pooch.get_logger().setLevel("ERROR")
    try:
        with ExitStack() as stack:
            downloader = pooch.HTTPDownloader(progressbar=_Bar(stack), chunk_size=_MEGABYTE)
            pooch.retrieve(download.url, download.checksum, path.name, folder, downloader=downloader)
    except (OSError, ValueError) as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS):
            raise UserError(
                f"Cannot write to {folder} ({error}). Set SKYEMBED_CACHE to another folder."
            ) from error
        cause = "what arrived has the wrong checksum" if "hash" in str(error) else type(error).__name__
        damaged = f"{path} has the wrong checksum. " * path.exists()
        raise UserError(
            f"{damaged}Cannot download {download.url} ({cause}). Try again, or fetch it elsewhere and put it "
            f"at {path}"
        ) from error
    if unpacked != path:
        with gzip.open(path) as packed, atomic_write(UPath(unpacked)) as file:
            shutil.copyfileobj(packed, file)
    if os.access(folder, os.W_OK):
        marker.write_text(stamp())
    return unpacked

"""A dataset's files, on this machine or in an object store such as S3."""

import glob
import os
import re
import struct
import tempfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from upath import UPath

from store.disk.files import is_local
from store.disk.layout import as_path
from store.messages.errors import UserError
from store.messages.log import log

__all__ = [
    "ZIP_HEADER_BYTES",
    "FileState",
    "RemoteArray",
    "Root",
    "all_names",
    "file_states",
    "folder_state",
    "glob_names",
    "is_ignored",
    "local_file",
    "natural_sort_key",
    "open_file",
    "parse_location",
    "split_root_and_pattern",
    "zip_header_length",
]

Root = Path | UPath
"""A location among a dataset's files. It is a plain `Path` on this machine, and a `UPath` only for a URL."""

FileState = tuple[int, int]
"""A file's size in bytes and its modification time. For a remote file, the time is a hash of its version."""

ZIP_HEADER_BYTES = 30

# For more remote files than this, the whole folder is listed instead of asking about each file.
_MOST_SINGLE_REQUESTS = 32
# The fields of a remote file's metadata that change when the file does. The first that is present is used.
_VERSION_FIELDS = ("ETag", "etag", "blob_id", "mtime", "created")
_PADDED_DIGITS = 24  # Numbers in names are padded to this length, so that they sort by value.
_REMOTE_BUFFER_BYTES = 1 << 20


def parse_location(dataset: str) -> Root:
    """Return the path or URL of a folder, a file or a pattern, as a `Root`."""
    if dataset.startswith("hf://"):
        _check_hub_repository(dataset)
    if "://" in dataset:
        path = as_path(dataset)
        if not is_local(path):
            return path
    return Path(dataset)


def _check_hub_repository(url: str) -> None:
    """Refuse an address on the Hugging Face Hub that lies in no repository. The Hub has no outer folders."""
    repository = re.match(r"hf://(datasets/)?(?!datasets/)[\w.-]+/[\w.@%-]+(?=/|$)", url)
    if repository is None or not as_path(repository[0]).is_dir():
        raise UserError(
            f"The Hub has no {url}. Write it as hf://datasets/OWNER/NAME. A gated one needs HF_TOKEN."
        )


def split_root_and_pattern(path: Root) -> tuple[Root, str]:
    """Split a path into the innermost folder that exists, and the rest."""
    root = next((parent for parent in path.parents if parent.is_dir()), None)
    if root is None:
        raise UserError(f"There is no bucket for {path}, or the keys may not list it.")
    return root, "/".join(path.parts[len(root.parts) :])


def glob_names(root: Root, pattern: str) -> Iterator[str]:
    """Return the names under `root` that match a glob, except for hidden files and those inside stores."""
    names: Iterable[str]
    if isinstance(root, Path):
        names = glob.iglob(pattern, root_dir=root, recursive=True)
    else:
        names = _remote_glob(root, pattern)
    return (name for name in names if not any(map(is_ignored, name.split("/"))))


def all_names(root: Root) -> Iterator[str]:
    """Return the name of every file under a folder, except for hidden files and those inside stores."""
    return _walk(str(root), "", frozenset()) if isinstance(root, Path) else glob_names(root, "**")


def _walk(folder: str, prefix: str, ancestors: frozenset[str]) -> Iterator[str]:
    """Yield the name of every file under a folder, with `prefix` before it.

    Symbolic links are followed, unless they lead to one of the `ancestors`: the real paths of the folders
    that are being walked.
    """
    real_path = os.path.realpath(folder)
    if real_path in ancestors:
        return
    try:
        entries = list(os.scandir(folder))
    except PermissionError as error:
        if not ancestors:
            raise UserError(f"You may not read {folder}. Check its permissions.") from error
        log.warning("Leaving out %s, which you may not read.", folder)
        return
    for entry in entries:
        if is_ignored(entry.name):
            continue
        if entry.is_dir():
            yield from _walk(entry.path, f"{prefix}{entry.name}/", ancestors | {real_path})
        else:
            yield prefix + entry.name


def natural_sort_key(name: str) -> tuple[str, str]:
    """Return a key that sorts `img2` before `img10`."""
    padded = re.sub(r"\d+", lambda digits: digits[0].rjust(_PADDED_DIGITS, "0"), name)
    return padded, name


def is_ignored(name: str) -> bool:
    """Return whether a file or folder is no part of a dataset: hidden, left by macOS, or a store."""
    return name.startswith(".") or name == "__MACOSX" or name.endswith(".store")


def _remote_prefix(root: UPath) -> str:
    return root.path.rstrip("/") + "/"


def _remote_glob(root: UPath, pattern: str) -> list[str]:
    """Return the names of the files under a remote `root` that match a glob."""
    prefix = _remote_prefix(root)
    if pattern == "**":
        entries = root.fs.find(prefix, detail=True)
    else:
        entries = root.fs.glob(prefix + pattern, detail=True)
    return [key.removeprefix(prefix) for key, metadata in entries.items() if metadata["type"] == "file"]


def file_states(root: Root, names: Collection[str]) -> dict[str, FileState]:
    """Return the state of each of the named files under `root`. Files that do not exist are left out."""
    if isinstance(root, Path):
        states = {}
        for name in names:
            with suppress(OSError, ValueError):
                stat = os.stat(os.path.join(root, name))
                states[name] = stat.st_size, stat.st_mtime_ns
        return states
    prefix = _remote_prefix(root)
    keys = {name: prefix + name for name in names}
    if len(names) > _MOST_SINGLE_REQUESTS:
        entries = root.fs.find(prefix, detail=True)
    else:
        entries = {key: root.fs.info(key) for key in keys.values() if root.fs.isfile(key)}
    return {name: _remote_state(entries[key]) for name, key in keys.items() if key in entries}


def folder_state(folder: Root) -> FileState | None:
    """Return a state that changes with any file in a folder, such as a Zarr array, or None if it has none."""
    states = file_states(folder, list(all_names(folder))) if folder.is_dir() else {}
    if not states:
        return None
    return sum(size for size, _ in states.values()), zlib.crc32(repr(sorted(states.items())).encode())


def _remote_state(metadata: dict[str, Any]) -> FileState:
    version = next((metadata[field] for field in _VERSION_FIELDS if field in metadata), "")
    return metadata["size"], zlib.crc32(str(version).encode())


def open_file(path: Root) -> IO[bytes]:
    """Open a file for reading. Of a remote file, only the parts that are read are fetched."""
    return path.open("rb") if isinstance(path, Path) else path.open("rb", block_size=_REMOTE_BUFFER_BYTES)


@contextmanager
def local_file(root: Root, name: str) -> Iterator[str]:
    """Yield a file's path on this machine. A remote file gets a temporary copy with the same extension.

    The copy is deleted on exit, but whatever has opened or memory-mapped it can go on reading.
    """
    if isinstance(root, Path):
        path = os.path.join(root, name)
        if not os.path.isfile(path):
            raise FileNotFoundError(name)
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="skyembed-") as folder:
        copy = f"{folder}/image{Path(name).suffix}"
        root.fs.get_file(_remote_prefix(root) + name, copy)
        yield copy


def zip_header_length(start: bytes) -> int:
    """Return the bytes between the start of a zip member and its data, from its first `ZIP_HEADER_BYTES`."""
    name_bytes, extra_bytes = struct.unpack_from("<HH", start, ZIP_HEADER_BYTES - 4)
    return ZIP_HEADER_BYTES + name_bytes + extra_bytes


class RemoteArray:
    """A `.npy` file that cannot be mapped into memory, of which only the rows that are sliced are read."""

    def __init__(self, file: IO[bytes]) -> None:
        if np.lib.format.read_magic(file) == (1, 0):
            header = np.lib.format.read_array_header_1_0(file)
        else:
            header = np.lib.format.read_array_header_2_0(file)
        self.shape, is_fortran_order, self.dtype = header
        self.ndim = len(self.shape)
        if is_fortran_order or self.dtype.hasobject:
            raise ValueError("it must hold numbers, in C order")
        self._file = file
        self._data_offset = file.tell()

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(len(self))
        row_bytes = int(np.prod(self.shape[1:])) * self.dtype.itemsize
        self._file.seek(self._data_offset + start * row_bytes)
        data = self._file.read((stop - start) * row_bytes)
        return np.frombuffer(data, self.dtype).reshape(-1, *self.shape[1:])

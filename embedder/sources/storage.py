"""A dataset's files, on this machine or in an object store such as S3."""

import glob
import os
import tempfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from upath import UPath

from store.disk.files import is_local
from store.disk.layout import as_path
from store.messages.errors import UserError

__all__ = [
    "RemoteArray",
    "Root",
    "is_ignored",
    "located",
    "matching",
    "on_disk",
    "remote_names",
    "root_and_pattern",
    "states_of",
]

Root = Path | UPath
"""A `UPath` only for a URL."""

_MOST_ASKED_SINGLY = 32
_SIGNS_OF_CHANGE = ("ETag", "etag", "mtime", "created")


def located(dataset: str) -> Root:
    """The path of a folder, a file or a pattern."""
    return path if "://" in dataset and not is_local(path := as_path(dataset)) else Path(dataset)


def remote_names(root: UPath, pattern: str = "**") -> list[str]:
    """The files under `root` that match a glob."""
    top = root.path.rstrip("/") + "/"
    found = root.fs.find(top, detail=True) if pattern == "**" else root.fs.glob(top + pattern, detail=True)
    return [name.removeprefix(top) for name, about in found.items() if about["type"] == "file"]


def states_of(root: Root, names: Collection[str]) -> dict[str, tuple[int, int]]:
    """The size of each file that is there, and its time, or another number that changes when it does."""
    if isinstance(root, Path):
        states = {}
        for name in names:
            with suppress(OSError, ValueError):
                state = os.stat(os.path.join(root, name))
                states[name] = state.st_size, state.st_mtime_ns
        return states
    top = root.path.rstrip("/") + "/"
    if len(names) > _MOST_ASKED_SINGLY:
        found = root.fs.find(top, detail=True)
    else:
        found = {top + name: root.fs.info(top + name) for name in names if root.fs.isfile(top + name)}
    return {name: _state(found[top + name]) for name in names if top + name in found}


def _state(about: dict[str, Any]) -> tuple[int, int]:
    sign = next((about[key] for key in _SIGNS_OF_CHANGE if key in about), "")
    return about["size"], zlib.crc32(str(sign).encode())


@contextmanager
def on_disk(root: Root, name: str) -> Iterator[str]:
    """A file's path, or that of a passing copy with its extension. What is open or mapped outlives it."""
    if isinstance(root, Path):
        if not os.path.isfile(path := os.path.join(root, name)):
            raise FileNotFoundError(name)
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="skyembed-") as folder:
        copy = f"{folder}/image{Path(name).suffix}"
        root.fs.get_file(f"{root.path.rstrip('/')}/{name}", copy)
        yield copy


class RemoteArray:
    """A `.npy` file, of which only the rows that are sliced are fetched."""

    def __init__(self, file: IO[bytes]) -> None:
        old = np.lib.format.read_magic(file) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        self.shape, fortran, self.dtype = read(file)
        if fortran or self.dtype.hasobject:
            raise ValueError("it must hold numbers, in C order")
        self._file, self._start = file, file.tell()

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        (start, stop, _), each = rows.indices(len(self)), int(np.prod(self.shape[1:])) * self.dtype.itemsize
        self._file.seek(self._start + start * each)
        return np.frombuffer(self._file.read((stop - start) * each), self.dtype).reshape(-1, *self.shape[1:])


def root_and_pattern(path: Root) -> tuple[Root, str]:
    """The innermost folder of a path that exists, and the rest of it."""
    root = next((parent for parent in path.parents if parent.is_dir()), None)
    if root is None:
        raise UserError(f"There is no bucket for {path}, or the keys may not list it.")
    return root, "/".join(path.parts[len(root.parts) :])


def matching(root: Root, pattern: str) -> Iterator[str]:
    """What a glob finds under `root`, but for hidden files and stores."""
    found = (
        glob.iglob(pattern, root_dir=root, recursive=True)
        if isinstance(root, Path)
        else remote_names(root, pattern)
    )
    return (name for name in found if not any(map(is_ignored, name.split("/"))))


def is_ignored(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX" or name.endswith(".store")

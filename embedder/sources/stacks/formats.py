"""Opening the files that hold stacks: HDF5, Zarr, `.npy` and `.npz`. Nothing is ever unpickled."""

import shutil
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from embedder.sources.cache import derived_file
from embedder.sources.storage import ZIP_HEADER_BYTES, RemoteArray, Root, open_file, zip_header_length

__all__ = ["array_names", "is_zarr", "open_arrays"]

_ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")


def is_zarr(path: Root) -> bool:
    """Return whether a path is the folder of a Zarr array or group."""
    return any((path / name).is_file() for name in _ZARR_MARKERS)


@contextmanager
def open_arrays(path: Root) -> Iterator[Any]:
    """Yield a file's arrays by name, each of which is read as it is sliced. A lone array has the name ""."""
    suffix = path.suffix.lower()
    with ExitStack() as stack:
        if path.is_dir():
            import zarr

            opened = zarr.open(str(path), mode="r")
            yield {"": opened} if isinstance(opened, zarr.Array) else opened
        elif suffix == ".npz":
            yield _NpzArrays(path, stack)
        elif suffix == ".npy":
            is_local = isinstance(path, Path)
            yield {
                "": np.load(str(path), mmap_mode="r")
                if is_local
                else RemoteArray(stack.enter_context(open_file(path)))
            }
        else:
            import h5py

            source = path if isinstance(path, Path) else stack.enter_context(open_file(path))
            yield stack.enter_context(h5py.File(source, "r", locking=False))


def array_names(arrays: Any) -> list[str]:
    """Return the names of all that is in what `open_arrays` has yielded, in any group."""
    if hasattr(arrays, "visit"):
        names: list[str] = []
        arrays.visit(names.append)
        return names
    if hasattr(arrays, "members"):
        return sorted(name for name, _ in arrays.members(max_depth=None))
    return list(arrays)


class _NpzArrays(Mapping[str, Any]):
    """The arrays of a `.npz` file. One that holds Python objects is None."""

    def __init__(self, path: Root, stack: ExitStack) -> None:
        self._path = path
        self._stack = stack
        self._archive = stack.enter_context(zipfile.ZipFile(stack.enter_context(open_file(path))))

    def __iter__(self) -> Iterator[str]:
        return (name.removesuffix(".npy") for name in self._archive.namelist() if name.endswith(".npy"))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, name: str) -> Any:
        member = self._archive.getinfo(f"{name}.npy")
        file = self._stack.enter_context(open_file(self._path))
        if member.compress_type == zipfile.ZIP_STORED:
            file.seek(member.header_offset)
            file.seek(member.header_offset + zip_header_length(file.read(ZIP_HEADER_BYTES)))
        else:  # A compressed stream cannot be read from the middle, so it is unpacked once.
            unpacked = derived_file(self._path.parent, self._path.name, name, partial(self._unpack, member))
            file = self._stack.enter_context(unpacked.open("rb"))
        try:
            return RemoteArray(file)
        except ValueError:
            return None

    def _unpack(self, member: zipfile.ZipInfo, destination: IO[bytes]) -> None:
        with self._archive.open(member) as packed:
            shutil.copyfileobj(packed, destination)

"""Stacks of images in HDF5 and `.npy` files."""

import math
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from cachetools import LRUCache

from embedder.images.pixels import Pixels, check_size
from embedder.sources.stacks.arrays import INDEX, Unstacker
from embedder.sources.storage import RemoteArray, Root, states_of
from store.messages.errors import UserError, list_names
from store.messages.log import log

__all__ = ["STACK_SUFFIX", "StackReader", "describe_stack", "is_stack"]

STACK_SUFFIX = re.compile(r"(?i)\.(h5|hdf5?|npy)$")

_USUAL_NAMES = ("images", "image", "data", "x")
_LEAST_BLOCK_BYTES, _MOST_BLOCK_BYTES = 8 << 20, 1 << 30
# A worker's two shards may each straddle a boundary between blocks.
_BLOCKS_KEPT = 3


@contextmanager
def _opened(path: Root) -> Iterator[Any]:
    """An HDF5 file, or an array that is read as it is sliced. Nothing is ever unpickled."""
    with nullcontext(path) if isinstance(path, Path) else path.open("rb", block_size=1 << 20) as source:
        if path.suffix.lower() == ".npy":
            yield np.load(source, mmap_mode="r") if isinstance(source, Path) else RemoteArray(source)
            return
        import h5py

        with h5py.File(source, "r", locking=False) as file:
            yield file


def is_stack(path: Root, *, alone: bool) -> bool:
    """Whether a file holds many images.

    A 3-D `.npy` is one cube, unless it is `alone` and has over 5 planes.
    """
    if path.suffix.lower() != ".npy":
        return bool(STACK_SUFFIX.search(path.name))
    try:
        with _opened(path) as array:
            shape = array.shape
    except (OSError, ValueError, EOFError):
        return False
    return len(shape) > 3 or (alone and len(shape) == 3 and min(shape[0], shape[2]) > 5)


def describe_stack(path: Root, wanted: str | None) -> tuple[str, int, pl.DataFrame]:
    """The name of a file's stack, its length, and the arrays beside it that have one value for each image."""
    try:
        with _opened(path) as file:
            if isinstance(file, np.ndarray | RemoteArray):
                return "", len(file), pl.DataFrame()
            paths: list[str] = []
            file.visit(paths.append)
            arrays = {name: file[name] for name in paths if getattr(file[name], "shape", None)}
            name = _choose(path, arrays, wanted)
            count, group = len(arrays[name]), os.path.dirname(name)
            columns = {
                os.path.basename(key): _column(array)
                for key, array in arrays.items()
                if os.path.dirname(key) == group
                and array.shape in ((count,), (count, 1))
                and array.dtype.kind in "biufSO"
            }
            for key in {"label", "labels"} & arrays.keys() - columns.keys():
                log.warning("Leaving out %s, which is not one value for each image. Use `store label`.", key)
            return name, count, pl.DataFrame(columns)
    except (OSError, ValueError) as error:
        raise UserError(
            f"Cannot read {path} ({error}). If it is a download, it may be incomplete."
        ) from error


def _choose(path: Root, arrays: dict[str, Any], wanted: str | None) -> str:
    stacks = [name for name, array in arrays.items() if array.ndim in (3, 4) and array.dtype.kind in "uif"]
    if not stacks:
        raise UserError(f"{path.name} holds no stack of images. It has: {list_names(arrays) or 'nothing'}.")
    usual = [name for name in stacks if name.lower() in _USUAL_NAMES]
    found = (usual or stacks) if wanted is None else [name for name in stacks if name == wanted.strip("/")]
    if len(found) != 1:
        raise UserError(f"{path.name} has the stacks {list_names(stacks)}. Choose one with --hdu NAME.")
    return found[0]


def _column(array: Any) -> pl.Series:
    if array.dtype.kind in "SO":
        return pl.Series(array.asstr("utf-8", "replace")[:].ravel().tolist(), dtype=pl.String)
    return pl.Series(array[:].ravel().astype(array.dtype.newbyteorder("=")))


@dataclass
class StackReader:
    """Reads image `index` of the stack `key` in `file`, a block at a time.

    A compressed chunk may span hundreds of images, and all of it is unpacked to get at one. So blocks
    follow the chunks, and the last few are kept.
    """

    root: Root
    key: str
    unstack: Unstacker
    # One thread fetches a whole block, so more would not help.
    columns, is_remote = ("file", INDEX), False
    _blocks: LRUCache[tuple[str, int, int], np.ndarray] = field(
        default_factory=lambda: LRUCache(_BLOCKS_KEPT), init=False
    )
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return StackReader, (self.root, self.key, self.unstack)

    def stamps(self, objects: pl.DataFrame) -> pl.DataFrame:
        states = states_of(self.root, objects["file"].unique().to_list())
        size, mtime = ({file: state[part] for file, state in states.items()} for part in (0, 1))
        return objects.select(
            size=pl.col("file").replace_strict(size, default=None, return_dtype=pl.Int64),
            mtime=pl.col("file").replace_strict(mtime, default=None, return_dtype=pl.Int64),
            place=pl.col(INDEX).cast(pl.Int64),
        )

    def read(self, where: dict[str, Any]) -> Pixels:
        return self.unstack(self.image(where["file"], where[INDEX]))

    def image(self, file: str, index: int) -> np.ndarray:
        """One image as it is stored."""
        with self._lock:
            held = next((key for key in self._blocks if key[0] == file and key[1] <= index < key[2]), None)
            held = held or self._load(file, index)
            return self._blocks[held][index - held[1]]

    def _load(self, file: str, index: int) -> tuple[str, int, int]:
        if len(self._blocks) == _BLOCKS_KEPT:
            self._blocks.popitem()  # A block can be a gigabyte, so the oldest goes before the next is read.
        with _opened(self.root / file) as opened:
            stack = opened[self.key] if self.key else opened
            check_size(*sorted(stack.shape[1:])[-2:])
            each = math.prod(stack.shape[1:]) * stack.dtype.itemsize
            chunk = (getattr(stack, "chunks", None) or (1,))[0]
            rows = max(
                1, min(chunk * max(1, _LEAST_BLOCK_BYTES // (chunk * each)), _MOST_BLOCK_BYTES // each)
            )
            start = index // rows * rows
            self._blocks[file, start, start + rows] = np.array(stack[start : start + rows])
        return file, start, start + rows

"""Reading stacks of images from HDF5 and `.npy` files."""

import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from cachetools import LRUCache

from embedder.images.pixels import MAX_BANDS, MAX_PIXELS, BadImage, Pixels, check_size
from embedder.sources.stacks.arrays import INDEX
from embedder.sources.stacks.decoding import ArrayDecoder
from embedder.sources.storage import RemoteArray, Root, file_states
from store.messages.errors import UserError, list_names
from store.messages.log import log
from store.objects.file_names import STACK_SUFFIX

__all__ = ["StackReader", "describe_stack", "is_stack"]


# Of several stacks in one HDF5 file, that with one of these names is taken by default.
_USUAL_NAMES = ("images", "image", "data", "x")
# A lone 3-D `.npy` file with no more planes than this is one multi-band image.
_MOST_BANDS_OF_ONE_IMAGE = 5

_REMOTE_BUFFER_BYTES = 1 << 20
_USUAL_BLOCK_BYTES = 8 << 20
_MOST_BLOCK_BYTES = 1 << 30
# A worker's two shards may each straddle a boundary between blocks.
_BLOCKS_CACHED = 3


@contextmanager
def _open_stack_file(path: Root) -> Iterator[Any]:
    """Yield an HDF5 file, or a `.npy` array that is read as it is sliced. Nothing is ever unpickled."""
    opened = nullcontext(path) if isinstance(path, Path) else path.open("rb", block_size=_REMOTE_BUFFER_BYTES)
    with opened as source:
        if path.suffix.lower() == ".npy":
            yield np.load(source, mmap_mode="r") if isinstance(source, Path) else RemoteArray(source)
            return
        import h5py

        with h5py.File(source, "r", locking=False) as file:
            yield file


def is_stack(path: Root, *, alone: bool) -> bool:
    """Return whether a file holds many images.

    A 3-D `.npy` file is one multi-band image, unless it was given `alone` and has more than five planes.
    """
    if path.suffix.lower() != ".npy":
        return bool(STACK_SUFFIX.search(path.name))
    try:
        with _open_stack_file(path) as array:
            shape = array.shape
    except (OSError, ValueError, EOFError):
        return False
    if len(shape) == 3:
        return alone and min(shape[0], shape[2]) > _MOST_BANDS_OF_ONE_IMAGE
    return len(shape) > 3


def describe_stack(path: Root, wanted: str | None) -> tuple[str, int, pl.DataFrame]:
    """Return the name of a file's stack, its number of images, and the columns that are stored beside it.

    `wanted` is the name that the user gave with `--hdu`. A `.npy` file has an empty name and no columns.
    """
    try:
        with _open_stack_file(path) as file:
            if isinstance(file, np.ndarray | RemoteArray):
                return "", len(file), pl.DataFrame()
            names: list[str] = []
            file.visit(names.append)
            arrays = {name: file[name] for name in names if getattr(file[name], "shape", None)}
            stack_name = _choose_stack(path, arrays, wanted)
            return stack_name, len(arrays[stack_name]), _columns_beside(stack_name, arrays)
    except (OSError, ValueError) as error:
        raise UserError(
            f"Cannot read {path} ({error}). If it is a download, it may be incomplete."
        ) from error


def _choose_stack(path: Root, arrays: dict[str, Any], wanted: str | None) -> str:
    """Return the name of the HDF5 array that holds the images, and refuse to guess between several."""
    stacks = [name for name, array in arrays.items() if array.ndim in (3, 4) and array.dtype.kind in "uif"]
    if not stacks:
        raise UserError(f"{path.name} holds no stack of images. It has: {list_names(arrays) or 'nothing'}.")
    if wanted is None:
        candidates = [name for name in stacks if name.lower() in _USUAL_NAMES] or stacks
    else:
        candidates = [name for name in stacks if name == wanted.strip("/")]
    if len(candidates) != 1:
        raise UserError(f"{path.name} has the stacks {list_names(stacks)}. Choose one with --hdu NAME.")
    return candidates[0]


def _columns_beside(stack_name: str, arrays: dict[str, Any]) -> pl.DataFrame:
    """Return the arrays in the stack's HDF5 group that have one number or text for each image."""
    count = len(arrays[stack_name])
    group = os.path.dirname(stack_name)
    columns = {}
    for name, array in arrays.items():
        has_value_per_image = array.shape in ((count,), (count, 1))
        if os.path.dirname(name) == group and has_value_per_image and array.dtype.kind in "biufSO":
            columns[os.path.basename(name)] = _read_column(array)
    for name in {"label", "labels"} & (arrays.keys() - columns.keys()):
        log.warning("Leaving out %s, which is not one value for each image. Use `store label`.", name)
    return pl.DataFrame(columns)


def _read_column(array: Any) -> pl.Series:
    """Return an HDF5 array as text, or as numbers in this machine's byte order."""
    if array.dtype.kind in "SO":
        return pl.Series(array.asstr("utf-8", "replace")[:].ravel().tolist(), dtype=pl.String)
    return pl.Series(array[:].ravel().astype(array.dtype.newbyteorder("=")))


class _Block(NamedTuple):
    """The images of a `file` from index `start` up to `stop`."""

    file: str
    start: int
    stop: int


@dataclass
class StackReader:
    """Reads each object from its `file` and its `index` in the stack, a block of images at a time.

    A compressed HDF5 chunk may span hundreds of images, and all of it is decompressed to get at one. So
    blocks are made of whole chunks, and the last few are cached.

    Attributes
    ----------
    root : path
        The folder to which the files' names are relative.
    stack_name : str
        The name of the stack in every HDF5 file. It is empty for `.npy` files.
    decoder : ArrayDecoder
        Makes `Pixels` of an image's array.
    """

    root: Root
    stack_name: str
    decoder: ArrayDecoder
    columns = ("file", INDEX)
    is_remote = False  # Even for a URL: one thread fetches a whole block, so more threads would not help.
    _cache: LRUCache[_Block, np.ndarray] = field(default_factory=lambda: LRUCache(_BLOCKS_CACHED), init=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the reader without its cache and its lock."""
        return StackReader, (self.root, self.stack_name, self.decoder)

    def stamps(self, objects: pl.DataFrame) -> pl.DataFrame:
        states = file_states(self.root, objects["file"].unique().to_list())
        sizes = {file: size for file, (size, _) in states.items()}
        times = {file: time for file, (_, time) in states.items()}
        return objects.select(
            size=pl.col("file").replace_strict(sizes, default=None, return_dtype=pl.Int64),
            mtime=pl.col("file").replace_strict(times, default=None, return_dtype=pl.Int64),
            place=pl.col(INDEX).cast(pl.Int64),
        )

    def read(self, location: dict[str, Any]) -> Pixels:
        return self.decoder.decode(self.read_array(location["file"], location[INDEX]))

    def read_array(self, file: str, index: int) -> np.ndarray:
        """Return one image as it is stored."""
        with self._lock:
            block = self._cached_block(file, index) or self._load_block(file, index)
            return self._cache[block][index - block.start]

    def _cached_block(self, file: str, index: int) -> _Block | None:
        for block in self._cache:
            if block.file == file and block.start <= index < block.stop:
                return block
        return None

    def _load_block(self, file: str, index: int) -> _Block:
        """Read the block that holds an image into the cache, and return its key."""
        if len(self._cache) == _BLOCKS_CACHED:
            self._cache.popitem()  # A block can be a gigabyte, so the oldest goes before the next is read.
        with _open_stack_file(self.root / file) as opened:
            stack = opened[self.stack_name] if self.stack_name else opened
            # The channels may come first or last, so the two longest axes are taken for the image's sides.
            check_size(*sorted(stack.shape[1:])[-2:])
            if math.prod(stack.shape[1:]) > MAX_BANDS * MAX_PIXELS:
                raise BadImage(f"an image of shape {stack.shape[1:]} is over the limit")
            length = _images_per_block(stack)
            start = index // length * length
            block = _Block(file, start, start + length)
            self._cache[block] = np.array(stack[block.start : block.stop])
        return block


def _images_per_block(stack: Any) -> int:
    """Return how many images to read at once: a whole number of chunks, unless one chunk is too large."""
    image_bytes = math.prod(stack.shape[1:]) * stack.dtype.itemsize
    chunk_shape = getattr(stack, "chunks", None)
    images_per_chunk = chunk_shape[0] if chunk_shape else 1
    chunks_per_block = max(1, _USUAL_BLOCK_BYTES // (images_per_chunk * image_bytes))
    most_images = _MOST_BLOCK_BYTES // image_bytes
    return max(1, min(images_per_chunk * chunks_per_block, most_images))

"""Reading stacks of images from HDF5, Zarr, `.npy` and `.npz` files."""

import math
import os
import threading
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
import polars as pl
from cachetools import LRUCache

from embedder.images.pixels import MAX_BANDS, MAX_PIXELS, BadImage, Pixels, check_size
from embedder.sources.container_files import container_stamps
from embedder.sources.stacks.arrays import INDEX
from embedder.sources.stacks.decoding import ArrayDecoder
from embedder.sources.stacks.formats import array_names, open_arrays
from embedder.sources.storage import Root
from store.messages.errors import UserError, list_names
from store.messages.log import log

__all__ = ["StackReader", "describe_stack", "is_stack"]


# Of several stacks in one file, that with one of these names is taken by default.
_USUAL_NAMES = ("images", "image", "data", "x", "arr_0")
# A lone 3-D `.npy` file with no more planes than this is one multi-band image.
_MOST_BANDS_OF_ONE_IMAGE = 5

_USUAL_BLOCK_BYTES = 8 << 20
_MOST_BLOCK_BYTES = 1 << 30
# A worker's two shards may each straddle a boundary between blocks.
_BLOCKS_CACHED = 3


def is_stack(path: Root, *, alone: bool) -> bool:
    """Return whether a file with the suffix of a stack holds many images.

    A 3-D `.npy` file is one multi-band image, unless it was given `alone` and has more than five planes.
    """
    if path.suffix.lower() != ".npy":
        return True
    try:
        with open_arrays(path) as arrays:
            shape = arrays[""].shape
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
        with open_arrays(path) as file:
            everything = {name: file[name] for name in array_names(file)}
            arrays = {name: array for name, array in everything.items() if getattr(array, "shape", None)}
            stack_name = _choose_stack(path, arrays, wanted)
            return stack_name, arrays[stack_name].shape[0], _columns_beside(stack_name, arrays)
    except (OSError, ValueError, BadZipFile) as error:
        raise UserError(
            f"Cannot read {path} ({error}). If it is a download, it may be incomplete."
        ) from error


def _choose_stack(path: Root, arrays: dict[str, Any], wanted: str | None) -> str:
    """Return the name of the array that holds the images, and refuse to guess between several."""
    stacks = [name for name, array in arrays.items() if array.ndim in (3, 4) and array.dtype.kind in "uif"]
    if not stacks:
        raise UserError(f"{path.name} holds no stack of images. It has: {list_names(arrays) or 'nothing'}.")
    if wanted is None or stacks == [""]:
        candidates = [name for name in stacks if name.lower() in _USUAL_NAMES] or stacks
    else:
        candidates = [name for name in stacks if name == wanted.strip("/")]
    if len(candidates) != 1:
        raise UserError(f"{path.name} has the stacks {list_names(stacks)}. Choose one with --hdu NAME.")
    return candidates[0]


def _columns_beside(stack_name: str, arrays: dict[str, Any]) -> pl.DataFrame:
    """Return the arrays in the stack's group that have one number or text for each image."""
    count = arrays[stack_name].shape[0]
    group = os.path.dirname(stack_name)
    columns = {}
    for name, array in arrays.items():
        has_value_per_image = array.shape in ((count,), (count, 1))
        if os.path.dirname(name) == group and has_value_per_image and array.dtype.kind in "biufSOUT":
            columns[os.path.basename(name)] = _read_column(array)
    for name in {"label", "labels"} & (arrays.keys() - columns.keys()):
        log.warning("Leaving out %s, which is not one value for each image. Use `store label`.", name)
    return pl.DataFrame(columns)


def _read_column(array: Any) -> pl.Series:
    """Return an array as text, or as numbers in this machine's byte order."""
    values = array[:].ravel()
    if values.dtype.kind in "SOUT":
        texts = (
            text.decode(errors="replace") if isinstance(text, bytes) else str(text)
            for text in values.tolist()
        )
        return pl.Series(texts, dtype=pl.String)
    return pl.Series(values.astype(values.dtype.newbyteorder("=")))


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
        The name of the stack in every file. It is empty for a file that is one array.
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
        return container_stamps(self.root, objects["file"], objects[INDEX])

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
        with open_arrays(self.root / file) as arrays:
            stack = arrays[self.stack_name]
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

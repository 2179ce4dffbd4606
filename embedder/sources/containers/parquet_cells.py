"""The kinds of Parquet column that hold images, and decoding a cell of each."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from embedder.images.pixels import BadImage, Pixels
from embedder.sources.containers.band_cubes import CubeDecoder
from embedder.sources.cutout_sizes import CutoutSizes
from embedder.sources.files.decoding import FileDecoder
from embedder.sources.options import SourceOptions
from embedder.sources.stacks.decoding import ArrayDecoder
from embedder.sources.storage import Root
from store.messages.errors import UserError

__all__ = ["Cells", "cells_of", "holds_images", "is_list"]

_NO_IMAGE = "its row has no image"
_FLUX_FIELDS = ("flux", "array")


class Cells(Protocol):
    """One kind of image column."""

    @property
    def fields(self) -> tuple[str, ...]:
        """The fields that are read, if the column has any."""

    def decode(self, cell: Any, file: Root) -> Pixels:
        """Return the pixels of Arrow's scalar for a cell of a `file`."""


@dataclass(frozen=True)
class _EncodedFiles:
    """The bytes of an image file, alone or in Hugging Face's struct, which may have only the file's path."""

    decoder: FileDecoder
    sizes: CutoutSizes
    root: Root
    fields = ("bytes", "path")

    def decode(self, cell: Any, file: Root) -> Pixels:
        value = cell.as_py()
        if isinstance(value, dict):
            value = value["bytes"] or (value.get("path") and self._content_at(value["path"], file))
        if not value:
            raise BadImage(_NO_IMAGE)
        return self.decoder.decode(value, self.sizes.sides({}))

    def _content_at(self, name: str, file: Root) -> bytes:
        """Return the file that a row names. A remote dataset may name only files under its own folder."""
        leaves_folder = os.path.isabs(name) or ".." in name.split("/")
        if "://" not in name and (isinstance(file, Path) or not leaves_folder):
            for folder in (file.parent, self.root):
                if (folder / name).is_file():
                    return (folder / name).read_bytes()
        raise BadImage(f"its row has no bytes, and there is no file {name} beside the table")


@dataclass(frozen=True)
class _BandCubes:
    """The Multimodal Universe's struct of lists with an entry for each band, or a list of such structs."""

    decoder: CubeDecoder
    fields = ("band", *_FLUX_FIELDS, "mask", "scale")

    def decode(self, cell: Any, file: Root) -> Pixels:
        if not cell.is_valid:
            raise BadImage(_NO_IMAGE)
        if is_list(cell.type):
            parts = dict(zip((field.name for field in cell.values.type), cell.values.flatten(), strict=True))
        else:
            parts = {name: part.values for name, part in cell.items() if part.is_valid}
        flux = next((_as_array(parts[name]) for name in _FLUX_FIELDS if name in parts), None)
        if flux is None or "band" not in parts:
            raise BadImage(_NO_IMAGE)
        is_good = _as_array(parts["mask"]) if "mask" in parts else None
        scale = parts["scale"][0].as_py() if "scale" in parts else None
        return self.decoder.decode(flux, parts["band"].to_pylist(), is_good, scale)


@dataclass(frozen=True)
class _Arrays:
    """Lists of lists of numbers, as Hugging Face's `Array2D` and `Array3D` are saved."""

    decoder: ArrayDecoder
    fields = ()

    def decode(self, cell: Any, file: Root) -> Pixels:
        if not cell.is_valid:
            raise BadImage(_NO_IMAGE)
        return self.decoder.decode(_as_array(getattr(cell, "value", cell).values))


def is_list(kind: Any) -> bool:
    """Return whether an Arrow type is a list of any kind."""
    from pyarrow import types

    return types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)


def _as_array(values: Any) -> np.ndarray:
    """Return an Arrow array of nested lists as one NumPy array."""
    shape = [len(values)]
    while is_list((values := getattr(values, "storage", values)).type):
        lengths = set(values.value_lengths().to_pylist())
        if len(lengths) != 1 or None in lengths:
            raise BadImage("its rows or its bands differ in length")
        shape.append(lengths.pop())
        values = values.flatten()
    return values.to_numpy(zero_copy_only=False).reshape(shape)


def _kind_of(kind: Any) -> type | None:
    """Return the class of cells that an Arrow type stands for, or None if it cannot hold images."""
    from pyarrow import types

    kind = getattr(kind, "storage_type", kind)
    depth = 0
    while is_list(kind):
        kind = kind.value_type
        depth += 1
    names = {field.name for field in kind} if types.is_struct(kind) else set()
    if depth == 0 and ("bytes" in names or types.is_binary(kind) or types.is_large_binary(kind)):
        return _EncodedFiles
    if depth <= 1 and "band" in names and names & set(_FLUX_FIELDS):
        return _BandCubes
    return _Arrays if depth in (2, 3) and (types.is_integer(kind) or types.is_floating(kind)) else None


def holds_images(kind: Any) -> bool:
    """Return whether a column of an Arrow type may hold images."""
    return _kind_of(kind) is not None


def cells_of(kind: Any, root: Root, options: SourceOptions) -> Cells:
    """Return the decoder for a column of an Arrow type that `holds_images`."""
    if _kind_of(kind) is _BandCubes:
        return _BandCubes(CubeDecoder.from_options(options))
    if _kind_of(kind) is _Arrays:
        return _Arrays(ArrayDecoder.from_options(options))
    sizes = CutoutSizes.from_options(options)
    if sizes.columns:
        raise UserError("For images in a table, --cutout takes one size, and no column.")
    return _EncodedFiles(FileDecoder.from_options(options | {"hdu": None}), sizes, root)

"""Datasets of images in memory: one array, or a list of arrays or Pillow images."""

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from PIL import Image

from embedder.images.picture_files import picture_pixels, picture_values
from embedder.images.pixels import Pixels
from embedder.sources.base import Source, SourceKind
from embedder.sources.options import SourceOptions, column_names
from embedder.sources.stacks.catalogued import join_catalog
from embedder.sources.stacks.decoding import ArrayDecoder
from store.messages.errors import UserError, list_names
from store.objects.catalogs.catalog import read_catalog
from store.objects.catalogs.values import name_from_python

__all__ = ["ARRAYS", "INDEX"]

INDEX = "index"
"""The column that holds an image's index in its stack."""

_MOST_COLOUR_CHANNELS = 4  # RGBA.


@dataclass(frozen=True)
class _ArrayReader:
    """Reads images from memory. There is no file, so an image's stamp is its size and its checksum."""

    images: Any
    decoder: ArrayDecoder
    columns = (INDEX,)
    is_remote = False

    def stamps(self, objects: pl.DataFrame) -> pl.DataFrame:
        images = (_as_array(self.images[index]) for index in objects[INDEX])
        stamps = [(image.nbytes, 0, zlib.crc32(image.tobytes())) for image in images]
        return pl.DataFrame(stamps, {"size": pl.Int64, "mtime": pl.Int64, "place": pl.Int64}, orient="row")

    def read(self, location: dict[str, Any]) -> Pixels:
        image = self.images[location[INDEX]]
        values = _as_array(image)
        if isinstance(image, Image.Image) and values.dtype != np.uint8:
            return picture_pixels(values, self.decoder.side)
        return self.decoder.decode(values)


def open_arrays(images: Any, options: SourceOptions) -> Source | None:
    """List images in memory, or return None if the dataset is a name or a path."""
    if isinstance(images, str):
        return None
    if _is_single_image(images):
        images = [images]
    if not hasattr(images, "__len__") or not len(images) or np.ndim(images[0]) < 2:
        raise UserError("A dataset is one path or glob, or a stack or list of images as arrays.")
    objects = _list_objects(len(images), options)
    decoder = ArrayDecoder.from_options(options)
    if options["stretch"] is None and not isinstance(images[0], Image.Image):
        decoder.warn_if_flux_looks_stretched(lambda: _as_array(images[0]))
    numbered = options["ids"] is None
    notes: list[str] = []
    catalog = None
    if options["catalog"] is not None:
        catalog = read_catalog(options["catalog"], column_names(options))
        objects, numbered = join_catalog(objects, catalog, numbered=numbered, match_by_id=not numbered)
        notes = [catalog.note]
    return Source(
        None, objects, _ArrayReader(images, decoder), numbered=numbered, notes=notes, catalog=catalog
    )


def _is_single_image(images: Any) -> bool:
    """Return whether a dataset is one Pillow image, one plane, or one array of height × width × colour."""
    shape: tuple[int, ...] = getattr(images, "shape", ())
    is_colour_image = len(shape) == 3 and shape[-1] <= _MOST_COLOUR_CHANNELS
    return isinstance(images, Image.Image) or len(shape) == 2 or is_colour_image


def _list_objects(count: int, options: SourceOptions) -> pl.DataFrame:
    """Return the id, the label if any are given, and the index of each of `count` images."""
    ids = _text_column("ids", range(count) if options["ids"] is None else options["ids"], count)
    is_unusable = ids.is_duplicated() | ids.is_null()
    if is_unusable.any():
        unusable = ids.filter(is_unusable).unique()
        raise UserError(f"Every image needs an id of its own, and these are not: {list_names(unusable)}.")
    objects = pl.DataFrame({"id": ids})
    if options["labels"] is not None:
        objects = objects.with_columns(label=_text_column("labels", options["labels"], count))
    return objects.with_columns(pl.int_range(count).alias(INDEX))


def _as_array(image: Any) -> np.ndarray:
    """Return an image's values, with any mask. A Pillow image is converted, as it may have a palette."""
    if isinstance(image, Image.Image):
        return picture_values(image)
    if np.any(getattr(image, "mask", False)):  # numpy's masked arrays have one, and so do astropy's.
        return np.ma.array(np.asarray(image), mask=image.mask)
    return np.asarray(image)


def _text_column(option: str, values: Any, count: int) -> pl.Series:
    """Return the values of an option as text, and check that each of the `count` images has one."""
    if len(values) != count:
        raise UserError(f"There are {count:,} images and {len(values):,} {option}. Give one for each image.")
    if hasattr(values, "__array__") and not isinstance(values, np.ndarray | pl.Series):
        values = np.asarray(values)  # Unlike a list, an array keeps the precision that the numbers had.
    elif isinstance(values, pl.Series) and values.dtype.is_float():
        values = values.to_numpy()
    return pl.Series([name_from_python(value) for value in values], dtype=pl.String)


ARRAYS = SourceKind(open_arrays)

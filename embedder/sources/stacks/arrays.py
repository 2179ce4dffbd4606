"""Stacks of images in one array, channels first or last."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from PIL import Image

from embedder.images.picture_files import picture_values
from embedder.images.pixels import DISPLAY, FLUX, BadImage, Pixels, centre_square, check_size
from embedder.sources.base import Source, SourceKind
from embedder.sources.options import (
    SourceOptions,
    column_names,
)
from store.messages.errors import UserError, list_names
from store.messages.log import log
from store.objects.catalogs.catalog import position_names, read_catalog
from store.objects.catalogs.columns import ColumnNames
from store.options.lengths import parse_size
from store.options.values import split_commas

__all__ = ["ARRAYS", "INDEX", "Unstacker", "with_catalog"]

INDEX = "index"
_MOST_BANDS = 12


@dataclass(frozen=True)
class Unstacker:
    """Makes `Pixels` of one image of a stack.

    uint8 is a picture: grey or RGB, top row first. So are other numbers under `--stretch none`. Otherwise
    they are flux as FITS holds it: bands from blue to red, bottom row first.
    """

    bands: tuple[str, ...]
    side: int | None
    stretched: bool

    @classmethod
    def by(cls, options: SourceOptions) -> Self:
        """Follow the source flags."""
        size = parse_size(options["cutout"]) if options["cutout"] else None
        if size and (size.length.angular or size.column):
            raise UserError("A stack of images has no WCS. Give --cutout in pixels, or use --crop.")
        side = round(size.length.value) if size else None
        return cls(tuple(split_commas(options["bands"]) or ()), side, options["stretch"] == "none")

    def __call__(self, image: np.ndarray) -> Pixels:
        if image.ndim not in (2, 3) or image.dtype.kind not in "uif":
            raise BadImage(f"an array of shape {image.shape} and type {image.dtype} is not an image")
        image = np.atleast_3d(image)
        if image.shape[0] < image.shape[2]:
            image = np.moveaxis(image, 0, 2)
        check_size(*image.shape[:2])
        image, names = self._chosen(image)
        channels = (1, 3) if self.bands else (1, 3, 4)
        if not (image.dtype == np.uint8 or self.stretched) or image.shape[2] not in channels:
            return Pixels(centre_square(image, self.side)[::-1].astype(np.float32), FLUX, names)
        if self.bands:
            image = image[..., ::-1]  # Bands run from blue, and a picture's channels from red.
        elif image.shape[2] == 4:
            opacity = image[..., 3:] / (np.iinfo(image.dtype).max if image.dtype.kind == "u" else 1)
            image = (image[..., :3] * opacity).astype(image.dtype)
        return Pixels(centre_square(image, self.side), DISPLAY)

    def _chosen(self, image: np.ndarray) -> tuple[np.ndarray, tuple[str, ...] | None]:
        count = image.shape[2]
        if self.bands and all(band.isdigit() and 1 <= int(band) <= count for band in self.bands):
            return image[..., [int(band) - 1 for band in self.bands]], None
        if len(self.bands) not in (0, count) or count > _MOST_BANDS:
            raise BadImage(f"has {count} bands. Name them all, or choose by number, as in --bands 1,2,3")
        return image, self.bands or None

    def check(self, first: Callable[[], np.ndarray]) -> None:
        """Warn if what will be taken for flux looks like a finished picture."""
        try:
            image = first()
            low, high = image.min(), image.max()
        except Exception:  # It will be a failed row, with its reason.
            return
        like_a_picture = low >= 0 and (high <= 1 or (high <= 255 and (image == np.rint(image)).all()))
        if like_a_picture and image.dtype != np.uint8 and not self.bands:
            log.warning(
                "Taking these numbers as flux, with bands from blue to red. If they are finished RGB "
                "pictures, give --stretch none."
            )


@dataclass(frozen=True)
class _ArrayReader:
    images: Any
    unstack: Unstacker
    columns, is_remote = (INDEX,), False

    def stamps(self, objects: pl.DataFrame) -> pl.DataFrame:
        images = (_as_array(self.images[index]) for index in objects[INDEX])
        stamps = [(image.nbytes, 0, zlib.crc32(image.tobytes())) for image in images]
        return pl.DataFrame(stamps, dict.fromkeys(("size", "mtime", "place"), pl.Int64), orient="row")

    def read(self, where: dict[str, Any]) -> Pixels:
        return self.unstack(_as_array(self.images[where[INDEX]]))


def open_arrays(images: Any, options: SourceOptions) -> Source | None:
    """List images in memory: an array, or a list of arrays or Pillow images."""
    if isinstance(images, str):
        return None
    shape: tuple[int, ...] = getattr(images, "shape", ())
    if isinstance(images, Image.Image) or len(shape) == 2 or (len(shape) == 3 and shape[-1] <= 4):
        images = [images]  # One plane, or height × width × colour.
    if not hasattr(images, "__len__") or not len(images) or np.ndim(images[0]) < 2:
        raise UserError("A dataset is one path or glob, or a stack or list of images as arrays.")
    count = len(images)
    objects = pl.DataFrame(
        {"id": _texts("ids", range(count) if options["ids"] is None else options["ids"], count)}
    )
    if objects["id"].null_count() or objects["id"].is_duplicated().any():
        clashing = objects["id"].filter(objects["id"].is_duplicated() | objects["id"].is_null())
        raise UserError(
            f"Every image needs an id of its own, and these are not: {list_names(clashing.unique())}."
        )
    if options["labels"] is not None:
        objects = objects.with_columns(label=_texts("labels", options["labels"], count))
    unstack = Unstacker.by(options)
    if options["stretch"] is None:
        unstack.check(lambda: _as_array(images[0]))
    objects, numbered = objects.with_columns(pl.int_range(count).alias(INDEX)), options["ids"] is None
    notes: list[str] = []
    if options["catalog"] is not None:
        objects, numbered, notes = with_catalog(
            objects, options["catalog"], column_names(options), numbered, not numbered
        )
    return Source(None, objects, _ArrayReader(images, unstack), None, numbered, notes)


def with_catalog(
    objects: pl.DataFrame, table: Any, wanted: ColumnNames, numbered: bool, named: bool
) -> tuple[pl.DataFrame, bool, list[str]]:
    """Add a catalogue that has a row for each image. Also says if ids are still row numbers.

    If the images are `named` already, its rows are matched to them by id.
    """
    catalog = read_catalog(table, wanted)
    table = catalog.for_rows(len(objects), objects["id"] if named else None, "images")
    table = table.rename({"file": "file_catalog"}, strict=False)
    if numbered and "id" not in table and "ra" in table:
        names = position_names(table)
        table = table.with_columns(names) if not names.has_nulls() and names.is_unique().all() else table
    return objects.with_columns(table), numbered and "id" not in table, [catalog.note]


def _as_array(image: Any) -> np.ndarray:
    """A Pillow image's own numbers may be palette entries, or inks."""
    return picture_values(image) if isinstance(image, Image.Image) else np.asarray(image)


def _texts(name: str, values: Any, count: int) -> pl.Series:
    if len(values) != count:
        raise UserError(f"There are {count:,} images and {len(values):,} {name}. Give one for each image.")
    values = values.tolist() if hasattr(values, "tolist") else values
    values = [int(value) if isinstance(value, float) and value.is_integer() else value for value in values]
    return pl.Series([None if v is None or v != v else str(v) for v in values], dtype=pl.String)


ARRAYS = SourceKind(open_arrays)

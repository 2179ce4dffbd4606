"""The thumbnails that a store keeps of arrays: making them, and reading them as a dataset."""

import io
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
import polars as pl
from PIL import Image
from upath import UPath

from embedder.images.pixels import DISPLAY, BadImage, Pixels
from embedder.images.render import VERSION, jpeg, resize
from embedder.sources.base import Source
from embedder.sources.dataset import Dataset
from store.features.recipe import Rendering
from store.messages.progress import progress
from store.objects.kept_pictures import ROWS_PER_PART, keep_pictures, read_pictures
from store.objects.table import indices_of, read_objects

__all__ = ["keep_thumbnails", "kept_dataset"]

_LONGEST_SIDE = 256
_PARTS_CACHED = 64


def keep_thumbnails(root: UPath, data: Dataset) -> None:
    """Save a small picture of each of a dataset's objects, all of which the store must have."""

    def thumbnail(location: dict[str, Any]) -> bytes | None:
        try:
            image = data.picture(location).image()
        except BadImage:
            return None
        return jpeg(resize(image, min(image.width, _LONGEST_SIDE), 1))

    rows = indices_of(data.source.objects["id"], read_objects(root, [])["id"])
    in_order = data.source.locations.with_columns(_row=rows).sort("_row")
    with progress("Keeping thumbnails", len(rows)) as advance:
        for block in in_order.iter_slices(ROWS_PER_PART):
            encoded = pl.Series(map(thumbnail, block.to_dicts()), dtype=pl.Binary)
            keep_pictures(root, block.select(row="_row", jpeg=encoded))
            advance(len(block))


def kept_dataset(root: UPath) -> Dataset:
    """Return a store's thumbnails as a dataset. They are for looking at, and not for a backbone."""
    objects = read_objects(root, []).select("id").with_row_index("row")
    return Dataset(Source(None, objects, _ThumbnailReader(root)), Rendering(DISPLAY, "none", VERSION))


class _ThumbnailReader:
    columns = ("row",)
    is_remote = False

    def __init__(self, root: UPath) -> None:
        self._read_part: Callable[[int], pl.DataFrame] = lru_cache(_PARTS_CACHED)(
            partial(read_pictures, root)
        )

    def stamps(self, objects: pl.DataFrame) -> pl.DataFrame:
        constant = pl.lit(0, pl.Int64)
        return objects.select(size=constant, mtime=constant, place=pl.col("row").cast(pl.Int64))

    def read(self, location: dict[str, Any]) -> Pixels:
        found = self._read_part(location["row"] // ROWS_PER_PART).filter(row=location["row"])
        if found.is_empty():
            raise BadImage("the store has no thumbnail of it")
        return Pixels(np.asarray(Image.open(io.BytesIO(found["jpeg"].item()))), DISPLAY)

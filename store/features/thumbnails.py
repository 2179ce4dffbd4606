"""The small grey pictures by which copies of an image are found, kept in a file for each shard.

They can be made again from the images, so a file that is missing or damaged is no error.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl
from upath import UPath

from store.disk.files import part_path, read_parquet, write_parquet
from store.features.shards import DONE, Shard
from store.features.stored import FeatureSet
from store.messages.errors import DamageError

__all__ = ["THUMBNAILS", "THUMBNAIL_SIDE", "as_pictures", "save_thumbnails", "stored_thumbnails"]

THUMBNAIL_SIDE = 32

THUMBNAILS = pl.Schema({"row": pl.Int64, "pixel_hash": pl.UInt64, "thumbnail": pl.Binary})
"""A `thumbnail` is the grey levels, line by line. It counts only while its row has the same `pixel_hash`."""


def save_thumbnails(features: FeatureSet, shard: int, thumbnails: pl.DataFrame) -> None:
    """Add the thumbnails of some rows of one shard, in place of any that those rows had."""
    new = thumbnails.select(THUMBNAILS.names()).drop_nulls()
    if new.is_empty():
        return
    with Shard(features, shard).lock():
        both = pl.concat([_read(features, shard), new])
        write_parquet(_path(features, shard), both.unique("row", keep="last").sort("row"))


def stored_thumbnails(features: FeatureSet, rows: np.ndarray) -> Iterator[tuple[int, pl.DataFrame]]:
    """Yield the number of each shard that has any of the `rows`, with a table of those that are done.

    The table has the columns of `THUMBNAILS`, and a `thumbnail` is null if the store lacks it.
    """
    rows = np.sort(rows[rows < features.rows])
    numbers, starts = np.unique(rows // features.shard_rows, return_index=True)
    for number, wanted in zip(numbers.tolist(), np.split(rows, starts[1:]), strict=False):
        shard = Shard(features, number)
        done = shard.record()[wanted - shard.start].filter(state=DONE).select("row", "pixel_hash")
        yield number, done.join(_read(features, number), on=done.columns, how="left", maintain_order="left")


def as_pictures(thumbnails: pl.Series) -> np.ndarray:
    """Return a column of thumbnails that has no nulls as an array of (objects, lines, columns)."""
    return np.frombuffer(b"".join(thumbnails), np.uint8).reshape(-1, THUMBNAIL_SIDE, THUMBNAIL_SIDE)


def _path(features: FeatureSet, shard: int) -> UPath:
    return part_path(features.root / "thumbnails" / features.name, shard)


def _read(features: FeatureSet, shard: int) -> pl.DataFrame:
    try:
        return read_parquet(_path(features, shard))
    except (FileNotFoundError, DamageError):
        return THUMBNAILS.to_frame()

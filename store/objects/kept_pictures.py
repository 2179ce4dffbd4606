"""The pictures that a store keeps of images which it cannot read again, such as arrays in memory."""

import polars as pl
from upath import UPath

from store.disk.files import locked, part_path, read_parquet, write_parquet
from store.objects.table import indices_of, read_objects

__all__ = ["ROWS_PER_PART", "copy_pictures", "keep_pictures", "keeps_pictures", "read_pictures"]

ROWS_PER_PART = 128

_PICTURES = pl.Schema({"row": pl.Int64, "jpeg": pl.Binary})


def keeps_pictures(root: UPath) -> bool:
    """Return whether a store keeps any pictures."""
    return (root / "pictures").exists()


def read_pictures(root: UPath, part: int) -> pl.DataFrame:
    """Return the `row` and `jpeg` of the pictures in one part, which covers `ROWS_PER_PART` rows."""
    try:
        return read_parquet(part_path(root / "pictures", part))
    except FileNotFoundError:
        return _PICTURES.to_frame()


def keep_pictures(root: UPath, pictures: pl.DataFrame) -> None:
    """Save each `row`'s `jpeg`, in place of any that it had. A null removes its picture."""
    for (part,), new in pictures.cast(_PICTURES).group_by(pl.col("row") // ROWS_PER_PART):
        with locked(root, "pictures"):
            both = pl.concat([read_pictures(root, part), new]).unique("row", keep="last")
            write_parquet(part_path(root / "pictures", part), both.drop_nulls().sort("row"))


def copy_pictures(root: UPath, other: UPath, prefix: str) -> None:
    """Take the pictures of another store, whose objects this one has with a `prefix` before their ids."""
    if not keeps_pictures(other):
        return
    rows = indices_of(prefix + read_objects(other, [])["id"], read_objects(root, [])["id"])
    for start in range(0, len(rows), ROWS_PER_PART):
        theirs = read_pictures(other, start // ROWS_PER_PART)
        keep_pictures(root, theirs.with_columns(row=rows.gather(theirs["row"])))

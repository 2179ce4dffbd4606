"""The saved record of which side each object is on, in each of a store's splits."""

import hashlib

import polars as pl
from upath import UPath

from store.disk.files import list_parts, read_parquet

__all__ = [
    "FIXED_SPLIT",
    "SIDES",
    "SIDE_ENTRIES",
    "as_sides",
    "read_side_entries",
    "read_sides",
    "splits_folder",
]

SIDES = ("train", "val", "test")

FIXED_SPLIT = "fixed_split"
"""The column of the objects table that holds a side which the dataset itself gave."""

SIDE_ENTRIES = pl.Schema({"id": pl.String, "split": pl.Int32, "side": pl.String})

_SIDE_BY_WORD = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def as_sides(words: pl.Series) -> pl.Series:
    """Return the one of `SIDES` that each word means, such as "val" for "Validation", or null."""
    lower_case = words.cast(pl.String).str.strip_chars().str.to_lowercase()
    return lower_case.replace_strict(_SIDE_BY_WORD, default=None, return_dtype=pl.String)


def splits_folder(root: UPath, group_column: str | None = None) -> UPath:
    """Return the folder of a store's usual splits, or of those that keep a column's groups together."""
    if not group_column:
        return root / "splits" / "default"
    return root / "splits" / f"by-{hashlib.sha256(group_column.encode()).hexdigest()[:12]}"


def read_sides(folder: UPath) -> pl.DataFrame:
    """Return the `id`, `split` and `side` of every assignment in a folder of splits."""
    return read_side_entries(folder).select(SIDE_ENTRIES.names())


def read_side_entries(folder: UPath) -> pl.DataFrame:
    """Return what `read_sides` does, and whether each side is known to be `unpicked`.

    That means that it was drawn at random or given by the user. It is false if the side was forced by a
    model's picking the object, and also in the first release's entries, which do not say. An object's first
    entry in a split counts, unless a later one was forced, which has `replaces`.
    """
    empty = pl.DataFrame(schema={**SIDE_ENTRIES, "replaces": pl.Boolean, "unpicked": pl.Boolean})
    entries = pl.concat([empty, *map(read_parquet, list_parts(folder))], how="diagonal")
    entries = pl.concat([entries.filter("replaces").reverse(), entries]).drop("replaces")
    entries = entries.unique(["id", "split"], keep="first", maintain_order=True)
    return entries.with_columns(pl.col("unpicked").fill_null(False))

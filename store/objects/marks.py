"""Marks: a user's yes or no to one question, as a log in which the latest word on an object wins."""

from datetime import UTC, datetime

import polars as pl
from upath import UPath

from store.disk.files import append_part, list_parts, locked, read_parquet
from store.disk.layout import check_name

__all__ = ["MARKS", "mark_names", "mark_rows", "read_marks", "write_marks"]

MARKS = pl.Schema({"id": pl.String, "mark": pl.Boolean})


def mark_names(root: UPath) -> list[str]:
    """The questions that have marks."""
    return sorted(path.name for path in (root / "marks").glob("*"))


def read_marks(root: UPath, name: str) -> pl.DataFrame:
    """`id` and `mark` of every marked object."""
    saved = (
        read_parquet(path, MARKS.names())
        for path in list_parts(root / "marks" / check_name(name, "--question"))
    )
    return pl.concat([MARKS.to_frame(), *saved]).unique("id", keep="last", maintain_order=True).drop_nulls()


def write_marks(root: UPath, name: str, marks: pl.DataFrame) -> None:
    """Record those that are news. A null takes a mark away."""
    with locked(root, "tables"):
        both = marks.join(read_marks(root, name), on="id", how="left", suffix="_before")
        if len(news := both.filter(pl.col("mark").ne_missing(pl.col("mark_before")))):
            append_part(root / "marks" / name, mark_rows(news))


def mark_rows(marks: pl.DataFrame) -> pl.DataFrame:
    """As they are saved."""
    return marks.select(*MARKS, time=pl.lit(datetime.now(UTC)))
